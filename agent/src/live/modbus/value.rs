//! How a number lies in registers.

use serde::Deserialize;

use crate::live::decimal::Decimal;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

impl Type {
    pub const ALL: [Type; 8] =
        [Type::U16, Type::I16, Type::U32, Type::I32, Type::F32, Type::U64, Type::I64, Type::F64];

    pub fn words(self) -> u16 {
        match self {
            Type::U16 | Type::I16 => 1,
            Type::U32 | Type::I32 | Type::F32 => 2,
            Type::U64 | Type::I64 | Type::F64 => 4,
        }
    }

    /// `None` for a float that is no number.
    pub(super) fn number(self, bits: u64) -> Option<Decimal> {
        let whole = match self {
            Type::U16 | Type::U32 | Type::U64 => bits.into(),
            Type::I16 => (bits as i16).into(),
            Type::I32 => (bits as i32).into(),
            Type::I64 => (bits as i64).into(),
            Type::F32 => return Decimal::of_float(f32::from_bits(bits as u32)),
            Type::F64 => return Decimal::of_float(f64::from_bits(bits)),
        };
        Some(Decimal::new(whole, 0))
    }

    /// The bits that spell a sentinel, or `None` if it does not fit. Manuals write an integer's with or
    /// without a sign, so both are taken.
    pub(super) fn bits_of(self, sentinel: Sentinel) -> Option<u64> {
        let span = 1_i128 << (16 * self.words());
        let (whole, float) = match sentinel {
            Sentinel::Signed(whole) => (Some(i128::from(whole)), whole as f64),
            Sentinel::Unsigned(whole) => (Some(i128::from(whole)), whole as f64),
            Sentinel::Float(float) => (None, float),
        };
        match self {
            Type::F32 => Some((float as f32).to_bits().into()),
            Type::F64 => Some(float.to_bits()),
            _ => whole
                .filter(|whole| (-span / 2..span).contains(whole))
                .map(|whole| whole.rem_euclid(span) as u64),
        }
    }
}

/// What a device sends in place of a value that it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a number")]
pub enum Sentinel {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    HighFirst,
    LowFirst,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding {
    pub r#type: Type,
    pub word_order: Order,
    pub byte_order: Order,
}

impl Encoding {
    /// The bits of the value that starts these words, or `None` if they are too few.
    pub(super) fn bits(self, words: &[u16]) -> Option<u64> {
        let words = words.get(..self.r#type.words().into())?.iter();
        let append = |bits: u64, word: &u16| {
            bits << 16 | u64::from(if self.byte_order == Order::LowFirst { word.swap_bytes() } else { *word })
        };
        Some(if self.word_order == Order::LowFirst { words.rfold(0, append) } else { words.fold(0, append) })
    }

    /// The value that starts these words, unscaled.
    pub fn read(self, words: &[u16]) -> Option<f64> {
        self.r#type.number(self.bits(words)?)?.value()
    }
}
