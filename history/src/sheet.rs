//! Readings in the history's order: by year, then meter, channel, unit and time, then as they were stored.

use std::ops::Range;

use jiff::civil::date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::codec::MAX_READINGS;
use wattmesh_protocol::{Columns, Millis, Run, Series, timestamp};

use crate::Chunk;

/// Counts the changes to one partition's history. Each reading carries the one that added it, so that
/// a long read can go on where it was, whatever has been merged meanwhile.
pub type Round = u32;

/// Some readings of one year, in order.
#[derive(Debug, Default, PartialEq)]
pub struct Sheet {
    pub chunk: Chunk,
    /// One for each reading.
    pub rounds: Vec<Round>,
}

/// Each is later in the order than the last.
pub type Sheets = Box<dyn Iterator<Item = anyhow::Result<Sheet>> + Send>;

/// Just after a reading.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub(crate) series: Series,
    pub(crate) time: Millis,
    /// How many of the series' readings at this time it is after.
    pub(crate) seen: usize,
}

impl Sheet {
    /// With room for so many, or for a block's readings if that is less.
    pub fn with_room(readings: usize) -> Sheet {
        let room = readings.min(MAX_READINGS);
        let chunk = Chunk { series: Vec::new(), columns: Columns::with_capacity(room) };
        Sheet { chunk, rounds: Vec::with_capacity(room) }
    }

    pub fn len(&self) -> usize {
        self.rounds.len()
    }

    pub fn push(&mut self, series: &Series, run: Run<'_>, rounds: impl IntoIterator<Item = Round>) {
        self.chunk.push(series, run);
        self.rounds.extend(rounds);
    }
}

/// In UTC.
pub fn year_of(time: Millis) -> i16 {
    Offset::UTC.to_datetime(timestamp(time)).year()
}

pub fn times_of(year: i16) -> Range<Millis> {
    let start = |year| date(year, 1, 1).duration_since(date(1970, 1, 1)).as_millis() as Millis;
    start(year)..start(year + 1)
}

pub fn overlap(one: &Range<Millis>, other: &Range<Millis>) -> bool {
    one.start < other.end && other.start < one.end
}
