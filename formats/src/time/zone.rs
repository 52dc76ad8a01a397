//! Wall-clock times to instants.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Millis, SECOND, timestamp};

#[derive(Clone, Copy)]
pub enum Local {
    Once(Millis),
    /// In the hour that repeats when the clocks go back.
    Twice {
        earlier: Millis,
        later: Millis,
    },
}

/// Remembers a day that has one offset throughout.
#[derive(Debug, Default)]
pub struct Offsets {
    day: Range<Millis>,
    offset: Millis,
}

impl Offsets {
    #[inline(always)]
    pub fn resolve(&mut self, zone: &TimeZone, wall: Millis) -> Local {
        if self.day.contains(&wall) { Local::Once(wall - self.offset) } else { self.look_up(zone, wall) }
    }

    fn look_up(&mut self, zone: &TimeZone, wall: Millis) -> Local {
        let at = |wall| zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(timestamp(wall))).offset();
        let millis = |offset: Offset| Millis::from(offset.seconds()) * SECOND;
        match at(wall) {
            steady @ AmbiguousOffset::Unambiguous { offset } => {
                let midnight = wall - wall.rem_euclid(DAY);
                if at(midnight) == steady && at(midnight + DAY - 1) == steady {
                    *self = Offsets { day: midnight..midnight + DAY, offset: millis(offset) };
                }
                Local::Once(wall - millis(offset))
            }
            // The clock that wrote a skipped time had not been put forward yet.
            AmbiguousOffset::Gap { before, .. } => Local::Once(wall - millis(before)),
            AmbiguousOffset::Fold { before, after } => {
                Local::Twice { earlier: wall - millis(before), later: wall - millis(after) }
            }
        }
    }
}

/// How far each series has come through the repeated hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RepeatedHour {
    around: Millis,
    series: BTreeMap<u64, Pass>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Pass {
    First { reached: Millis },
    Second,
}

impl RepeatedHour {
    /// A time is the first of its two instants when it is new, and the second when it repeats the last.
    /// Once a series' clock has turned back, all its times are the second ones.
    /// `first` is the earlier instant, or the later one where the newest line comes first.
    #[cold]
    pub fn choose(&mut self, series: u64, first: Millis, second: Millis) -> Millis {
        if (first - self.around).abs() > DAY {
            *self = RepeatedHour { around: first, series: BTreeMap::new() };
        }
        let (pass, time) = match self.series.get(&series) {
            Some(&Pass::First { reached }) if first == reached => (Pass::First { reached }, second),
            Some(&Pass::First { reached }) if (first < reached) == (first < second) => (Pass::Second, second),
            Some(Pass::Second) => (Pass::Second, second),
            _ => (Pass::First { reached: first }, first),
        };
        self.series.insert(series, pass);
        time
    }

    /// Keeps the saved state small once the hour is well past.
    #[inline(always)]
    pub fn forget_by(&mut self, time: Millis) {
        if !self.series.is_empty() && time > self.around + DAY {
            self.series.clear();
        }
    }
}
