//! Event time.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::Offset;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Milliseconds: since 1970 in UTC for an instant, or the length of a stretch of time.
pub type Millis = i64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// The times that a reading may have: the years 1900 to 2999.
pub const TIME_RANGE: RangeInclusive<Millis> = -2_208_988_800_000..=32_503_679_999_999;

/// The instant as a calendar time, which prints as RFC 3339.
pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(if time < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// An instant as users write it: a date, or a date and time. With no offset it is UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", example = &"2027-01-02T03:00:00Z", extend("anyOf" = [{"format": "date-time"}, {"format": "date"}]))]
pub struct Instant(Timestamp);

impl FromStr for Instant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let in_utc = |_| Offset::UTC.to_timestamp(text.parse()?);
        text.parse()
            .or_else(in_utc)
            .map(Instant)
            .or(Err("expected a time such as 2027-01-02 or 2027-01-02T03:00:00Z"))
    }
}

impl TryFrom<String> for Instant {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Instant> for Timestamp {
    fn from(instant: Instant) -> Timestamp {
        instant.0
    }
}

/// A positive length of time as users write it: `90s`, `15m`, `1h 30m`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(example = &"2h", extend("pattern" = r"^([0-9]+(\.[0-9]+)? ?[A-Za-z]+,? ?)+$|^[Pp][0-9Tt]"))]
pub struct Period(pub Millis);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_lowercase()
            .parse::<Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .ok()
            .and_then(|length| Millis::try_from(length.as_millis()).ok())
            .filter(|length| (1..=3660 * DAY).contains(length))
            .map(Period)
            .ok_or_else(|| format!("{text:?} is not a duration from 1ms to 3660d, such as \"90s\" or \"1h\""))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::from_millis(self.0))
    }
}

impl From<Period> for String {
    fn from(period: Period) -> String {
        period.to_string()
    }
}

impl From<Period> for Duration {
    fn from(period: Period) -> Duration {
        Duration::from_millis(period.0.unsigned_abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_back_as_they_print() {
        for (text, length) in [("250ms", 250), ("90s", 90 * SECOND), ("1H 30m", 90 * MINUTE), ("7d", 7 * DAY)]
        {
            assert_eq!(text.parse(), Ok(Period(length)));
            assert_eq!(Period(length).to_string().parse(), Ok(Period(length)));
        }
    }

    #[test]
    fn a_period_needs_a_unit_and_a_length() {
        for text in ["60", "0s", "-1h", "1 month", "soon"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
