//! What a meter says by itself on its customer port: DSMR P1 and SML.
//!
//! A parser takes one frame from the front of some bytes and remembers nothing. After a flawed frame it
//! passes only that frame's start, since the next good one may begin inside it.

mod obis;
mod p1;
mod sml;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, Series, SeriesKind};

pub use self::p1::Key;
pub(crate) use self::p1::recognises as is_p1;
pub(crate) use self::sml::recognises as is_sml;

/// Four times the longest that a meter has been seen to send.
pub const MAX_TELEGRAM: usize = 16 << 10;

#[derive(Clone)]
pub enum Dialect {
    /// With no zone, the meter's clock is on Central European time.
    P1 {
        key: Option<Key>,
        zone: Option<TimeZone>,
    },
    Sml,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Telegram {
    /// Such as `DSMR 5.0 meter ISK5\2M550T-1012`.
    pub sender: String,
    pub time: Option<Millis>,
    pub values: Vec<Value>,
    /// Why some fields gave no value.
    pub bad_fields: Vec<String>,
    /// It came as seven bits and even parity.
    pub has_parity: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub channel: String,
    pub unit: String,
    pub kind: SeriesKind,
    /// `low` or `peak`, where the country is known.
    pub tariff: Option<&'static str>,
    pub value: f64,
    /// When a gas, water or heat meter was read. Telegrams repeat it until the next reading.
    pub taken: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("a telegram fails its checksum")]
    Checksum,
    #[error("a telegram is cut short")]
    Cut,
    #[error("a telegram is longer than {MAX_TELEGRAM} bytes")]
    TooLong,
    #[error("a telegram holds no reading that is understood")]
    Malformed,
    #[error("its telegrams are encrypted; ask the grid operator for the key, and put it in a `key_file`")]
    NoKey,
    #[error("the key in `key_file` does not decrypt its telegrams")]
    WrongKey,
    #[error(
        "a telegram decrypts but is not authentic; if the meter has an authentication key, add it to `key_file`"
    )]
    NotAuthentic,
}

/// What is at the front of the bytes.
#[derive(Debug, PartialEq)]
pub(crate) enum Front {
    /// The start of a frame, or what may yet be.
    Unfinished,
    Noise(usize),
    Frame(usize, Result<Telegram, Flaw>),
}

impl Dialect {
    /// `finished` says that no more bytes will come.
    pub(crate) fn front(&self, bytes: &[u8], finished: bool) -> Front {
        let within = &bytes[..bytes.len().min(MAX_TELEGRAM)];
        let front = match self {
            Dialect::P1 { key, zone } => {
                p1::front(within, finished && within.len() == bytes.len(), key.as_ref(), zone.as_ref())
            }
            Dialect::Sml => sml::front(within),
        };
        match front {
            Front::Unfinished if within.len() == MAX_TELEGRAM => Front::Frame(1, Err(Flaw::TooLong)),
            Front::Frame(length, Ok(telegram)) if telegram.values.is_empty() => {
                Front::Frame(length, Err(Flaw::Malformed))
            }
            front => front,
        }
    }
}

/// The telegrams in a stream. It holds at most [`MAX_TELEGRAM`] bytes besides the last that were pushed.
pub struct Telegrams {
    dialect: Dialect,
    held: Vec<u8>,
    taken: usize,
}

impl Telegrams {
    pub fn new(dialect: Dialect) -> Self {
        Telegrams { dialect, held: Vec::new(), taken: 0 }
    }

    /// Take all that the bytes complete before the next push.
    pub fn push(&mut self, bytes: &[u8]) -> impl Iterator<Item = Result<Telegram, Flaw>> {
        self.held.drain(..std::mem::take(&mut self.taken));
        self.held.extend_from_slice(bytes);
        std::iter::from_fn(|| {
            loop {
                match self.dialect.front(&self.held[self.taken..], false) {
                    Front::Unfinished => return None,
                    Front::Noise(length) => self.taken += length,
                    Front::Frame(length, telegram) => {
                        self.taken += length;
                        return Some(telegram);
                    }
                }
            }
        })
    }
}

impl Value {
    pub fn series(&self, meter: &str) -> Series {
        Series {
            labels: self.label().into_iter().collect(),
            ..Series::new(meter, &self.channel, &self.unit, self.kind)
        }
    }

    pub(crate) fn label(&self) -> Option<(String, String)> {
        self.tariff.map(|tariff| ("tariff".into(), tariff.into()))
    }
}

/// The readings of gas, water and heat meters in the last telegram.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repeats(Vec<(String, Millis, f64)>);

impl Repeats {
    /// Leaves each such reading only in the first telegram that has it.
    pub fn remove(&mut self, telegram: &mut Telegram) {
        let before = std::mem::take(&mut self.0);
        telegram.values.retain(|value| {
            let reading = value.taken.map(|taken| (value.channel.clone(), taken, value.value));
            reading.is_none_or(|reading| !before.contains(self.0.push_mut(reading)))
        });
    }
}
