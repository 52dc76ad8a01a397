//! A sequence of integers as bit-packed differences. Times, values and flags all end up here.

use super::CodecError;
use super::varint::{Input, bit_width, put_signed, put_varint, unzigzag, zigzag};

/// Residuals that share a width: few, so that one jump widens little.
const GROUP: usize = 16;
/// A shorter stretch of zeros is cheaper inside a group.
const MIN_ZEROS: usize = 8;
/// The widest residual that one word holds at any bit offset. Wider ones take a whole word.
const MAX_UNALIGNED: usize = 56;
const ZEROS: u8 = 0;
const THOUSANDS: u8 = 0x80;

/// Appends one or more integers. The first is stored as its distance from `origin`.
pub fn encode(integers: &[i64], origin: i64, out: &mut Vec<u8>) {
    put_signed(integers[0].wrapping_sub(origin), out);
    if integers.len() == 1 {
        return;
    }
    let step = usual_step(integers);
    put_signed(step, out);
    // Always starts with the last integer written.
    let mut rest = integers;
    while rest.len() > 1 {
        let residuals = rest.iter().zip(&rest[1..]).map(|(a, b)| b.wrapping_sub(*a).wrapping_sub(step));
        let zeros = residuals.clone().take_while(|&residual| residual == 0).count();
        if zeros >= MIN_ZEROS.min(residuals.len()) {
            out.push(ZEROS);
            put_varint(zeros as u64, out);
            rest = &rest[zeros..];
        } else {
            let mut group = [0; GROUP];
            let count = residuals.len().min(GROUP);
            group.iter_mut().zip(residuals).for_each(|(slot, residual)| *slot = residual);
            pack(&mut group[..count], out);
            rest = &rest[count..];
        }
    }
}

/// The step of a clock or a counter, whatever its gaps; zero for a level that only wanders.
fn usual_step(integers: &[i64]) -> i64 {
    let last = integers.len() - 1;
    let [a, b, c] = [0, last / 2, last - 1].map(|at| integers[at + 1].wrapping_sub(integers[at]));
    let median = c.clamp(a.min(b), a.max(b));
    let implied_travel = median.unsigned_abs().saturating_mul(last as u64);
    if implied_travel / 2 <= integers[last].abs_diff(integers[0]) { median } else { 0 }
}

/// Appends one group, whose residuals are not all zero.
fn pack(residuals: &mut [i64], out: &mut Vec<u8>) {
    let mut unit = 0;
    if residuals.iter().all(|residual| residual % 1000 == 0) {
        residuals.iter_mut().for_each(|residual| *residual /= 1000);
        unit = THOUSANDS;
    }
    let width = bit_width(residuals.iter().fold(0, |all, &residual| all | zigzag(residual)));
    let width = if width > MAX_UNALIGNED { 64 } else { width };
    out.push(width as u8 | unit);

    let (mut word, mut filled) = (0, 0);
    for &residual in &*residuals {
        let bits = zigzag(residual);
        word |= bits << filled;
        filled += width;
        if filled >= 64 {
            out.extend_from_slice(&word.to_le_bytes());
            filled -= 64;
            word = bits.unbounded_shr((width - filled) as u32);
        }
    }
    // Writing a whole word and taking some back is faster than a copy of unknown length.
    let end = out.len() + filled.div_ceil(8);
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

/// Appends `length` integers, which is at least one, to `out`.
pub fn decode(
    input: &mut Input<'_>,
    length: usize,
    origin: i64,
    out: &mut Vec<i64>,
) -> Result<(), CodecError> {
    let end = out.len() + length;
    let mut last = origin.wrapping_add(input.signed()?);
    out.push(last);
    let step = if length > 1 { input.signed()? } else { 0 };
    while out.len() < end {
        let missing = end - out.len();
        let header = input.byte()?;
        if header == ZEROS {
            let zeros = input.count(1..=missing, "a stretch of zeros does not fit its run")?;
            let before = last;
            out.extend((1..zeros as i64 + 1).map(|steps| before.wrapping_add(step.wrapping_mul(steps))));
            last = out[out.len() - 1];
            continue;
        }
        let width = usize::from(header & !THOUSANDS);
        if !matches!(width, 1..=MAX_UNALIGNED | 64) {
            return Err(CodecError("unknown bit width"));
        }
        let unit = if header & THOUSANDS == 0 { 1 } else { 1000 };
        let (bytes, count) = (input.0, missing.min(GROUP));
        input.skip((count * width).div_ceil(8))?;
        let residuals = (0..count).map(|index| unzigzag(bits_at(bytes, index * width, width)));
        out.extend(residuals.map(move |residual| {
            last = last.wrapping_add(step.wrapping_add(residual.wrapping_mul(unit)));
            last
        }));
        last = out[out.len() - 1];
    }
    Ok(())
}

fn bits_at(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let rest = &bytes[offset / 8..];
    let word = match rest.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    (word >> (offset % 8)) & (u64::MAX >> (64 - width))
}
