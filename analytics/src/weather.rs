//! Outdoor temperature, for the models that can use it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{HOUR, Millis};

/// An hour with no temperature takes that of one of these before it.
const STALE_HOURS: i64 = 3;
/// Thirty years. Past that the oldest are forgotten.
const MAX_HOURS: usize = 30 * 366 * 24;

/// The first temperature of each hour, in °C, and when it was taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weather(BTreeMap<i64, (Millis, f64)>);

impl Weather {
    /// Leaves out what no outdoor thermometer could show.
    pub fn add(&mut self, time: Millis, celsius: f64) {
        if (-90.0..=60.0).contains(&celsius) {
            let first = self.0.entry(time.div_euclid(HOUR)).or_insert((time, celsius));
            *first = if time < first.0 { (time, celsius) } else { *first };
        }
        if self.0.len() > MAX_HOURS {
            self.0.pop_first();
        }
    }

    /// The latest temperature that was known at `time`, if it is recent.
    pub fn at(&self, time: Millis) -> Option<f64> {
        let hour = time.div_euclid(HOUR);
        let recent = self.0.range(hour - STALE_HOURS..=hour);
        recent.rev().find(|(_, (taken, _))| *taken <= time).map(|(_, &(_, celsius))| celsius)
    }

    /// The mean of the day before `time`, if half of it is known.
    pub fn mean(&self, time: Millis) -> Option<f64> {
        let hour = time.div_euclid(HOUR);
        let (sum, count) = self
            .0
            .range(hour - 24..hour)
            .fold((0.0, 0.0), |(sum, count), (_, (_, celsius))| (sum + celsius, count + 1.0));
        (count >= 12.0).then(|| sum / count)
    }

    pub fn within(&self, span: Range<Millis>) -> Weather {
        let hours = span.start.div_euclid(HOUR)..=span.end.max(span.start).div_euclid(HOUR);
        Weather(self.0.range(hours).map(|(&hour, &taken)| (hour, taken)).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Millis, f64)> {
        self.0.values().copied()
    }
}
