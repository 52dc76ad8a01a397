//! Settings that several samplers have, each checked as it is read.

use std::fmt;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use wattmesh_protocol::{Millis, Period, Series};

/// The most readings in one sample.
pub const MAX_SIZE: u32 = 1_000_000;

/// The share of readings to keep.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        (1e-9..=1.0)
            .contains(&share)
            .then_some(Share(share))
            .ok_or("expected a share above 0 and up to 1, such as 0.1")
    }
}

impl Share {
    /// The fewest readings that make up this share of `count`. A tenth of thirty is three, whatever the last bit says.
    #[inline]
    pub fn of(self, count: u64) -> u64 {
        (count as f64 * self.0 * (1.0 - 1e-14)).ceil() as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct Size(u32);

impl TryFrom<u32> for Size {
    type Error = String;

    fn try_from(size: u32) -> Result<Self, String> {
        (1..=MAX_SIZE)
            .contains(&size)
            .then_some(Size(size))
            .ok_or_else(|| format!("expected 1 to {MAX_SIZE}"))
    }
}

impl Size {
    #[inline]
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

/// A tumbling window: so many readings, or a stretch of the UTC clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Window {
    Readings(u64),
    Time(Millis),
}

impl Serialize for Window {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Window::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Window {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Users write a number or a text, and a checkpoint cannot tell which without a tag.
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(AsWritten)
        } else {
            Window::deserialize(deserializer)
        }
    }
}

struct AsWritten;

impl Visitor<'_> for AsWritten {
    type Value = Window;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number of readings, or a duration such as \"1h\"")
    }

    fn visit_i64<E: Error>(self, count: i64) -> Result<Window, E> {
        self.visit_u64(count.max(0).unsigned_abs())
    }

    fn visit_u64<E: Error>(self, count: u64) -> Result<Window, E> {
        if count == 0 {
            Err(E::custom("a window has at least one reading"))
        } else {
            Ok(Window::Readings(count))
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Window, E> {
        text.parse().map(|Period(length)| Window::Time(length)).map_err(E::custom)
    }
}

/// How far one series is into its window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub seen: u64,
    /// Of a window in time.
    start: Millis,
    end: Millis,
}

impl Window {
    /// Whether a reading at this time belongs to another window than the last did. One that is a
    /// little late stays with its neighbours; one from far back means that older data has begun.
    #[inline]
    pub fn ends_before(self, progress: &mut Progress, time: Millis) -> bool {
        let Window::Time(length) = self else { return false };
        if progress.seen > 0 && (progress.start - length..progress.end).contains(&time) {
            return false;
        }
        progress.start = time.div_euclid(length) * length;
        progress.end = progress.start + length;
        progress.seen > 0
    }

    #[inline]
    pub fn is_full(self, progress: &Progress) -> bool {
        self == Window::Readings(progress.seen)
    }
}

/// What makes readings belong together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Field {
    #[default]
    Meter,
    Channel,
    Series,
    Label(String),
    Time,
    Value,
    /// Series and time together: each reading by itself.
    Reading,
}

const FIELDS: [(&str, Field); 6] = [
    ("meter", Field::Meter),
    ("channel", Field::Channel),
    ("series", Field::Series),
    ("time", Field::Time),
    ("value", Field::Value),
    ("reading", Field::Reading),
];

impl TryFrom<String> for Field {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let named = || FIELDS.into_iter().find(|(name, _)| *name == text).map(|(_, field)| field);
        (text.strip_prefix("labels.").map(|label| Field::Label(label.into())).or_else(named))
            .ok_or("expected meter, channel, series, labels.NAME, time, value or reading")
    }
}

impl From<Field> for String {
    fn from(field: Field) -> String {
        match field {
            Field::Label(label) => format!("labels.{label}"),
            _ => FIELDS.into_iter().filter(|(_, named)| *named == field).map(|(name, _)| name).collect(),
        }
    }
}

impl Field {
    /// The part of it that is the same for all readings of the series.
    pub fn of<'a>(&self, series: &'a Series) -> [&'a str; 2] {
        match self {
            Field::Meter => [&series.meter, ""],
            Field::Channel => [&series.channel, ""],
            Field::Series | Field::Reading => [&series.meter, &series.channel],
            Field::Label(name) => [series.label(name).unwrap_or_default(), ""],
            Field::Time | Field::Value => ["", ""],
        }
    }

    pub fn check_groups_series(&self) -> Result<(), &'static str> {
        match self {
            Field::Time | Field::Value | Field::Reading => {
                Err("`by` must be meter, channel, series or labels.NAME")
            }
            _ => Ok(()),
        }
    }
}
