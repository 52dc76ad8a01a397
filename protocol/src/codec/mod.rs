//! The lossless column codec. Its bytes are stored for years: any change needs a new version.
//!
//! A `varint` is an unsigned LEB128 number of up to 64 bits, and a `signed` is a zigzag `varint`.
//! Integer arithmetic wraps, so every `i64` and every `f64` bit pattern survives.
//!
//! ```text
//! block       = version:u8  runs:varint  run*
//! run         = tag:u8  [length:varint  times:integers]  values:integers  [corrections]  [flags:integers]
//! integers    = first:signed  [step:signed  group*]      the rest only if there are two or more
//! group       = 0:u8  count:varint                       that many residuals of zero
//!             | width:u8  bits                           16 residuals, or all that remain
//! corrections = count:varint  (skip:varint  amount:signed)*
//! ```
//!
//! | Bits of `tag` | Meaning |
//! |---|---|
//! | 0 to 3 | The form that turns integers into values: see the table in `form.rs`. |
//! | 4 | The run has the previous run's times, so `length` and `times` are left out. |
//! | 5 | All values are the same, so `values` and `corrections` describe only the first. |
//! | 6 | `corrections` is present. |
//! | 7 | `flags` is present; otherwise no flag is set. |
//!
//! Each integer after the first is the one before it, plus `step`, plus its residual. Residuals are
//! zigzag numbers of `width` bits (1 to 56, or 64), packed from the lowest bit and padded to a byte.
//! If the top bit of `width` is set they count thousands, which suits times in whole seconds.
//! The `first` of `times` counts from the previous run's first time, and any other from zero.
//!
//! A correction passes over `skip` values and adds `amount` to the bit pattern of the next, which
//! its form could not give exactly. Flags have room for 64 bits; this release refuses more than 8.

mod form;
mod integers;
mod values;
mod varint;

use std::ops::Range;

use crate::{Columns, Flags, Millis, Run, SeriesId};
use varint::Input;
pub use varint::{bit_width, put_signed, put_varint};

/// The most readings that one block may hold.
pub const MAX_READINGS: usize = 1 << 16;

const VERSION: u8 = 1;

const FORM: u8 = 0x0f;
const SAME_TIMES: u8 = 1 << 4;
const CONSTANT: u8 = 1 << 5;
const CORRECTED: u8 = 1 << 6;
const FLAGGED: u8 = 1 << 7;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed columns: {0}")]
pub struct CodecError(pub &'static str);

/// Appends the runs to `out`. Their series are not stored: the batch's catalog names them in order.
///
/// The caller keeps to [`MAX_READINGS`]; [`decode`] refuses more.
pub fn encode(columns: &Columns, out: &mut Vec<u8>) {
    out.reserve(2 * columns.len());
    out.push(VERSION);
    put_varint(columns.runs().len() as u64, out);
    let mut scratch = Vec::new();
    let mut previous_times: &[Millis] = &[];
    for run in columns.runs() {
        encode_run(run, previous_times, &mut scratch, out);
        previous_times = run.times;
    }
}

fn encode_run(run: Run<'_>, previous_times: &[Millis], scratch: &mut Vec<i64>, out: &mut Vec<u8>) {
    let tag = out.len();
    out.push(0);
    if run.times == previous_times {
        out[tag] |= SAME_TIMES;
    } else {
        put_varint(run.times.len() as u64, out);
        integers::encode(run.times, previous_times.first().copied().unwrap_or(0), out);
    }
    let value_bits = values::encode(run.values, scratch, out);
    out[tag] |= value_bits;
    if !run.flags.iter().fold(Flags::empty(), |all, &flags| all | flags).is_empty() {
        out[tag] |= FLAGGED;
        scratch.clear();
        scratch.extend(run.flags.iter().map(|flags| i64::from(flags.bits())));
        integers::encode(scratch, 0, out);
    }
}

/// Replaces `columns` with the runs in `bytes`, numbered from zero. An error leaves it empty.
pub fn decode(bytes: &[u8], columns: &mut Columns) -> Result<(), CodecError> {
    columns.clear();
    decode_block(&mut Input(bytes), columns).inspect_err(|_| columns.clear())
}

fn decode_block(input: &mut Input<'_>, columns: &mut Columns) -> Result<(), CodecError> {
    if input.byte()? != VERSION {
        return Err(CodecError("unknown version"));
    }
    let mut scratch = Vec::new();
    let mut previous = 0..0;
    for series in 0..input.count(0..=MAX_READINGS, "too many runs")? {
        let start = columns.len();
        decode_run(input, previous, &mut scratch, columns)?;
        columns.end_run(SeriesId(series as u32));
        previous = start..columns.len();
    }
    if input.0.is_empty() { Ok(()) } else { Err(CodecError("trailing bytes")) }
}

fn decode_run(
    input: &mut Input<'_>,
    previous: Range<usize>,
    scratch: &mut Vec<i64>,
    columns: &mut Columns,
) -> Result<(), CodecError> {
    const BAD_LENGTH: &str = "an empty run, or too many readings";
    let tag = input.byte()?;
    let start = columns.len();
    let allowed = 1..=MAX_READINGS - start;
    if tag & SAME_TIMES == 0 {
        let length = input.count(allowed, BAD_LENGTH)?;
        let origin = columns.times[previous].first().copied().unwrap_or(0);
        integers::decode(input, length, origin, &mut columns.times)?;
    } else if allowed.contains(&previous.len()) {
        columns.times.extend_from_within(previous);
    } else {
        return Err(CodecError(BAD_LENGTH));
    }
    let length = columns.len() - start;
    values::decode(input, tag, length, scratch, &mut columns.values)?;
    if tag & FLAGGED == 0 {
        columns.flags.resize(start + length, Flags::empty());
        return Ok(());
    }
    scratch.clear();
    integers::decode(input, length, 0, scratch)?;
    if scratch.iter().any(|&bits| u8::try_from(bits).is_err()) {
        return Err(CodecError("flags wider than this release knows"));
    }
    columns.flags.extend(scratch.iter().map(|&bits| Flags::from_bits_retain(bits as u8)));
    Ok(())
}
