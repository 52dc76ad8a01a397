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
    /// Whether an outdoor thermometer could show it.
    pub fn is_plausible(celsius: f64) -> bool {
        (-90.0..=60.0).contains(&celsius)
    }

    /// Leaves out what is not plausible.
    pub fn add(&mut self, time: Millis, celsius: f64) {
        if Self::is_plausible(celsius) {
            let first = self.0.entry(time.div_euclid(HOUR)).or_insert((time, celsius));
            *first = if time < first.0 { (time, celsius) } else { *first };
        }
        if self.0.len() > MAX_HOURS {
            self.0.pop_first();
        }
    }

    /// Whether the hour of `time` has no temperature, and one would be kept.
    pub fn lacks(&self, time: Millis) -> bool {
        let (hour, (count, first)) = (time.div_euclid(HOUR), self.extent());
        !self.0.contains_key(&hour) && (count < MAX_HOURS || Some(hour) > first)
    }

    /// How many hours it has, and the first. Each hour that is added changes one of the two.
    pub fn extent(&self) -> (usize, Option<i64>) {
        (self.0.len(), self.0.keys().next().copied())
    }

    /// The temperature of the last hour that has one.
    pub fn latest(&self) -> Option<f64> {
        self.0.values().next_back().map(|&(_, celsius)| celsius)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_it_is_full_a_new_hour_still_shows_and_a_forgotten_one_is_not_wanted_back() {
        let mut weather = Weather((0..MAX_HOURS as i64).map(|hour| (hour, (hour * HOUR, 5.0))).collect());
        let next = MAX_HOURS as i64 * HOUR;
        assert_eq!([-HOUR, 0, next].map(|time| weather.lacks(time)), [false, false, true]);
        weather.add(next, 7.0);
        assert_eq!((weather.extent(), weather.latest()), ((MAX_HOURS, Some(1)), Some(7.0)));
        assert!(!weather.lacks(0) && !weather.lacks(next + 1));
    }
}
