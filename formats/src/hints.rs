//! What a user may say about an input. Every setting is checked as it is parsed.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiff::tz::TimeZone;
use serde::de::value::{Error as ValueError, StrDeserializer};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Series, SeriesKind};

/// Declares a settings struct that has the given fields, every field of [`Hints`], and `hints()`.
///
/// `#[serde(flatten)]` would do, but it loses the line of an error and lets unknown keys pass.
#[macro_export]
macro_rules! with_hints {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($own:tt)* }) => {
        $crate::with_hints! { @expand [$(#[$meta])* $vis] $name [$($own)*]
            /// What the input is. Without it, its content decides.
            format: $crate::Format,
            /// The zone of times that state none. Without it they are UTC.
            timezone: $crate::Zone,
            /// The meter, where no column names it.
            meter: $crate::Name,
            /// The channel of the only value column, where no column names it.
            channel: $crate::Name,
            /// The unit of the only value column, or of those that state none.
            unit: $crate::Name,
            series_kind: $crate::SeriesKind,
            labels: $crate::Labels,
            date_order: $crate::DateOrder,
            decimal: $crate::Decimal,
            /// A column's name, or its number from 1.
            time_column: $crate::Name,
            /// The one column to read values from.
            value_column: $crate::Name,
            meter_column: $crate::Name,
            channel_column: $crate::Name,
            /// What a column's time of day, or an interval's number, stands for.
            time_marks: $crate::TimeMarks,
            /// The length of the intervals that a column numbers.
            interval: $crate::Period,
            order: $crate::Order,
        }
    };
    (@expand [$($head:tt)*] $name:ident [$($own:tt)*] $($(#[$doc:meta])* $hint:ident: $type:ty,)*) => {
        #[derive(::serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        $($head)* struct $name {
            $($own)*
            $($(#[$doc])* pub $hint: Option<$type>,)*
        }

        impl $name {
            pub fn hints(&self) -> $crate::Hints {
                $crate::Hints { $($hint: self.$hint.clone(),)* }
            }
        }
    };
}

with_hints! {
    /// Settings for what an input does not say about itself.
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct Hints {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    #[serde(alias = "day_first", alias = "day-first")]
    Dmy,
    #[serde(alias = "month_first", alias = "month-first")]
    Mdy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decimal {
    #[serde(alias = ".")]
    Point,
    #[serde(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeMarks {
    Start,
    End,
}

/// The order in which a whole file's readings are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    File,
    Time,
}

/// A zone such as `Europe/Berlin`, or a fixed offset such as `+01:00`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(pub TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let zone = DateTimeParser::new().parse_time_zone(&text);
        zone.map(Zone)
            .map_err(|_| format!("{text:?} is not a time zone, such as \"Europe/Berlin\" or \"+01:00\""))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&DateTimePrinter::new().time_zone_to_string(&self.0).unwrap_or_default())
    }
}

/// Text that is fit to name a meter, a channel, a unit or a column.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Series::new(&text, &text, "", SeriesKind::Gauge).check() {
            Ok(()) => Ok(Name(text)),
            Err(_) => Err(format!("a name has 1 to {} bytes and no control character", Series::MAX_NAME)),
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Labels for every series of an input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Labels(pub Vec<(String, String)>);

impl TryFrom<BTreeMap<String, String>> for Labels {
    type Error = wattmesh_protocol::SeriesError;

    fn try_from(labels: BTreeMap<String, String>) -> Result<Self, Self::Error> {
        let any = Series::new("meter", "channel", "", SeriesKind::Gauge);
        let series = Series { labels: labels.into_iter().collect(), ..any };
        series.check().map(|()| Labels(series.labels))
    }
}

/// The command line takes the same spellings as TOML.
macro_rules! parse_as_in_toml {
    ($($setting:ty),*) => {$(
        impl FromStr for $setting {
            type Err = ValueError;

            fn from_str(text: &str) -> Result<Self, ValueError> {
                Self::deserialize(StrDeserializer::new(text))
            }
        }
    )*};
}

parse_as_in_toml!(DateOrder, Decimal, crate::Format, Name, Zone);
