//! The ways in which an integer can stand for a value, and the choice between them.

use super::varint::{bit_width, zigzag};

#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// The integer, at most 2⁵¹ in size, divided by this power of ten: a number that was text.
    Decimal(f64),
    /// The same, then rounded to an `f32`: a rounded number that came through a float register.
    SingleDecimal(f64),
    /// The bits of an `f32`.
    Single,
    /// The bits of the `f64`.
    Double,
}

/// A run's tag holds an index into this table. The encoder tries them in this order.
pub const FORMS: [Form; 16] = [
    Form::Decimal(1e0),
    Form::Decimal(1e1),
    Form::Decimal(1e2),
    Form::Decimal(1e3),
    Form::SingleDecimal(1e1),
    Form::SingleDecimal(1e2),
    Form::SingleDecimal(1e3),
    Form::Single,
    Form::Decimal(1e4),
    Form::Decimal(1e5),
    Form::Decimal(1e6),
    Form::Decimal(1e7),
    Form::Decimal(1e8),
    Form::Decimal(1e9),
    Form::Decimal(1e12),
    Form::Double,
];

/// Adding this rounds a number and leaves the integer in the low bits. Unlike `round` and `as`,
/// it vectorises on every processor.
const ROUNDER: f64 = (3_u64 << 51) as f64;
const MAX_DECIMAL: f64 = (1_u64 << 51) as f64;

impl Form {
    /// The integer nearest to the value. Only `Double` ever stands for a NaN, because processors
    /// disagree on what arithmetic does to its payload.
    #[inline]
    pub fn integer(self, value: f64) -> i64 {
        match self {
            Form::Decimal(scale) | Form::SingleDecimal(scale) => {
                let scaled = value * scale;
                let scaled = if scaled.abs() < MAX_DECIMAL { scaled } else { 0.0 };
                distance(ROUNDER, scaled + ROUNDER)
            }
            Form::Single if value.is_nan() => 0,
            Form::Single => (value as f32).to_bits().into(),
            Form::Double => value.to_bits() as i64,
        }
    }

    #[inline]
    pub fn value(self, integer: i64) -> f64 {
        let whole = nudge(ROUNDER, integer) - ROUNDER;
        match self {
            Form::Decimal(scale) => whole / scale,
            Form::SingleDecimal(scale) => ((whole / scale) as f32).into(),
            Form::Single => f32::from_bits(integer as u32).into(),
            Form::Double => f64::from_bits(integer as u64),
        }
    }

    /// How far the value's bit pattern is from the one that `integer` stands for.
    #[inline]
    pub fn correction(self, integer: i64, value: f64) -> i64 {
        distance(self.value(integer), value)
    }

    /// Whether the value is off by no more than arithmetic's noise, as 3 × 0.1 is from 0.3.
    pub fn suits(self, value: f64) -> bool {
        is_noise(self.correction(self.integer(value), value))
    }
}

fn is_noise(correction: i64) -> bool {
    (-8..=8).contains(&correction)
}

fn distance(from: f64, to: f64) -> i64 {
    to.to_bits().wrapping_sub(from.to_bits()) as i64
}

/// Adds to a value's bit pattern.
pub fn nudge(value: f64, amount: i64) -> f64 {
    f64::from_bits(value.to_bits().wrapping_add_signed(amount))
}

/// The index of the form that looks cheapest for these few values.
pub fn choose(sample: impl ExactSizeIterator<Item = f64> + Clone) -> u8 {
    // Neighbouring doubles share their sign and most of their exponent.
    const DOUBLE_BITS: usize = 56;
    let (mut best, mut fewest_bits) = (FORMS.len() - 1, DOUBLE_BITS * sample.len());
    for (index, form) in FORMS.into_iter().enumerate() {
        let (mut bits, mut suits_all) = (0, true);
        for value in sample.clone() {
            let integer = form.integer(value);
            let correction = form.correction(integer, value);
            bits += bit_width(zigzag(integer));
            bits += if correction == 0 { 0 } else { 16 + bit_width(zigzag(correction)) };
            suits_all &= is_noise(correction);
        }
        if bits < fewest_bits {
            (best, fewest_bits) = (index, bits);
        }
        if suits_all {
            break;
        }
    }
    best as u8
}
