//! Numbers of variable length, and reading that never passes the end.

use std::ops::RangeInclusive;

use super::CodecError;

const CUT_SHORT: CodecError = CodecError("cut short");

/// Interleaves the signs, so that a number near zero has few bits.
pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

pub fn bit_width(number: u64) -> usize {
    (u64::BITS - number.leading_zeros()) as usize
}

pub fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn put_signed(number: i64, out: &mut Vec<u8>) {
    put_varint(zigzag(number), out);
}

/// The bytes not yet read.
pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn byte(&mut self) -> Result<u8, CodecError> {
        self.0.split_off_first().copied().ok_or(CUT_SHORT)
    }

    pub fn skip(&mut self, length: usize) -> Result<(), CodecError> {
        self.0 = self.0.get(length..).ok_or(CUT_SHORT)?;
        Ok(())
    }

    fn varint(&mut self) -> Result<u64, CodecError> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            if shift == 63 && byte > 1 {
                break;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(CodecError("a number is too long"))
    }

    pub fn signed(&mut self) -> Result<i64, CodecError> {
        self.varint().map(unzigzag)
    }

    /// A varint that sizes or indexes something, so it has to be within `allowed`.
    pub fn count(
        &mut self,
        allowed: RangeInclusive<usize>,
        otherwise: &'static str,
    ) -> Result<usize, CodecError> {
        let count = usize::try_from(self.varint()?).ok();
        count.filter(|count| allowed.contains(count)).ok_or(CodecError(otherwise))
    }
}
