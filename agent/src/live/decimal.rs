//! Scaling in decimal, so that 2301 × 0.1 is 230.1 and not 230.10000000000002.

use std::fmt::{self, LowerExp};
use std::io::Write;

/// `digits` × 10^`exponent`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    pub const fn new(digits: i128, exponent: i32) -> Decimal {
        Decimal { digits, exponent }
    }

    pub fn parse(text: &str) -> Option<Decimal> {
        let (number, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (sign, number) = number.strip_prefix('-').map_or((1, number), |number| (-1, number));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let append = |sum: i128, digit: char| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
        let digits = whole.chars().chain(fraction.chars()).try_fold(0, append)?;
        let exponent =
            i32::from(exponent.parse::<i16>().ok()?) - i32::from(u8::try_from(fraction.len()).ok()?);
        (!whole.is_empty()).then_some(Decimal::new(sign * digits, exponent))
    }

    /// The shortest decimal that reads back as this float, at the float's own width.
    pub fn of_float(value: impl LowerExp) -> Option<Decimal> {
        with_text(format_args!("{value:e}"), Decimal::parse)
    }

    pub fn plus(self, other: Decimal) -> Option<Decimal> {
        let exponent = self.exponent.min(other.exponent);
        let aligned =
            |term: Decimal| term.digits.checked_mul(10_i128.checked_pow(term.exponent.abs_diff(exponent))?);
        Some(Decimal::new(aligned(self)?.checked_add(aligned(other)?)?, exponent))
    }

    pub fn times(self, other: Decimal) -> Option<Decimal> {
        Some(Decimal::new(self.digits.checked_mul(other.digits)?, self.exponent + other.exponent))
    }

    /// Rounds once. `None` if it is too large.
    pub fn value(self) -> Option<f64> {
        let nearest = with_text(format_args!("{}e{}", self.digits, self.exponent), |text| text.parse().ok());
        nearest.filter(|value: &f64| value.is_finite())
    }
}

/// Prints on the stack: nothing is allocated for a reading.
fn with_text<T>(text: fmt::Arguments<'_>, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = std::io::Cursor::new([0; 64]);
    buffer.write_fmt(text).ok()?;
    read(str::from_utf8(&buffer.get_ref()[..buffer.position() as usize]).ok()?)
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_finite_float_comes_back_as_itself() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..5000 {
            let (narrow, wide) = (f32::from_bits(random.random()), f64::from_bits(random.random()));
            let back = Decimal::of_float(narrow).and_then(Decimal::value);
            assert_eq!(back.map(|value| value as f32), narrow.is_finite().then_some(narrow));
            assert_eq!(Decimal::of_float(wide).and_then(Decimal::value), wide.is_finite().then_some(wide));
        }
    }

    #[test]
    fn a_scaled_integer_prints_with_the_digits_that_it_had() {
        let tenth = Decimal::of_float(0.1).unwrap();
        for raw in (1..20_000).filter(|raw| raw % 10 != 0) {
            let value = Decimal::new(raw, 0).times(tenth).unwrap().value().unwrap();
            assert_eq!(value.to_string(), format!("{}.{}", raw / 10, raw % 10));
        }
    }

    #[test]
    fn what_is_no_number_is_refused() {
        for text in ["", "-", ".", "--1", "1.2.3", "1e", "1e99999", "NaN", "inf", "0x10", &"9".repeat(40)] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
    }
}
