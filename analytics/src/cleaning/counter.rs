//! Makes consumption of a running total, across reboots, resets, wraps and gaps.
//!
//! A reading that falls, or leaps further than the meter could run, is held as suspect. If the total
//! comes back, it was a glitch and costs nothing. If it goes on from there, the counter has moved.

use libm::{log, pow};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis};

/// A rate is taken over at least this long: over a second, one count of the last digit is kilowatts.
const INTERVAL: Millis = 15 * MINUTE;
pub const HOLDS_S: u32 = (3 * INTERVAL / 2000) as u32;
/// A rise is plausible up to this many times the highest rate so far.
const PLAUSIBLE: f64 = 50.0;
/// Rises, after a fall, that confirm a reset. A rebooting meter shows a stale total or zero, which stays put.
const RISES_TO_CONFIRM: u8 = 2;
const FALLS_TO_CONFIRM: u8 = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    trusted: Option<Point>,
    suspect: Option<Suspect>,
    /// The interval that is being summed: its start, and what was used in it.
    interval: Point,
    is_estimated: bool,
    /// The highest rate between two readings, per millisecond, and how many rises it rests on.
    peak: f64,
    rises: u8,
    /// When the total last moved.
    moved: Millis,
    /// Suspect readings in a row that each fell. Enough of them mean a counter that can run backwards.
    falls: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Point {
    time: Millis,
    total: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Suspect {
    first: Point,
    last: Point,
    rises: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Rate { per_hour: f64, is_estimated: bool },
    Nothing,
    Suspect,
}

impl Counter {
    /// What was used since the last trusted reading, or `None` while this one is suspect.
    #[inline]
    pub fn advance(&mut self, time: Millis, total: f64) -> Option<f64> {
        let now = Point { time, total };
        let Some(trusted) = self.trusted else {
            (self.trusted, self.interval) = (Some(now), Point { time, total: 0.0 });
            return Some(0.0);
        };
        let used = if self.follows(trusted, now) {
            if self.catches_up(trusted, now) {
                self.is_estimated = true;
            } else {
                self.learn(trusted, now);
            }
            total - trusted.total
        } else {
            let used = self.doubt(trusted, now)?;
            self.is_estimated = true;
            used
        };
        self.moved = if total == trusted.total { self.moved } else { time };
        (self.trusted, self.suspect) = (Some(now), None);
        Some(used)
    }

    /// `holds` is the longest that two readings are apart when none is missing.
    pub fn read(&mut self, time: Millis, total: f64, holds: Millis) -> Outcome {
        if total.is_nan() {
            return Outcome::Nothing;
        }
        let since = self.trusted.map_or(time, |trusted| trusted.time);
        let Some(used) = self.advance(time, total) else { return Outcome::Suspect };
        self.is_estimated |= time - since > holds.max(INTERVAL);
        self.interval.total += used;

        let length = time - self.interval.time;
        if time.div_euclid(INTERVAL) == self.interval.time.div_euclid(INTERVAL) || length < INTERVAL / 2 {
            return Outcome::Nothing;
        }
        let used = std::mem::replace(&mut self.interval, Point { time, total: 0.0 }).total;
        // Subtracting large totals leaves noise in the last bits, which would hide a stuck rate.
        let per_hour = f64::from((used * HOUR as f64 / length as f64) as f32);
        Outcome::Rate { per_hour, is_estimated: std::mem::take(&mut self.is_estimated) }
    }

    /// The most that the meter could have run between two times.
    fn reach(&self, from: Millis, to: Millis) -> f64 {
        if self.rises < 4 { f64::INFINITY } else { PLAUSIBLE * self.peak * (to - from) as f64 }
    }

    fn follows(&self, before: Point, now: Point) -> bool {
        let reach = self.reach(before.time, now.time);
        let back = if self.falls >= FALLS_TO_CONFIRM && now.total != 0.0 { reach / 10.0 } else { 0.0 };
        (-back..=reach).contains(&(now.total - before.total)) || self.catches_up(before, now)
    }

    /// Whether a total that stood still now shows, at one stroke, what was used meanwhile.
    fn catches_up(&self, before: Point, now: Point) -> bool {
        let at_peak = |since: Millis| self.peak * (now.time - since) as f64;
        let rise = now.total - before.total;
        self.rises >= 4 && rise > 2.0 * at_peak(before.time) && rise <= at_peak(self.moved)
    }

    fn learn(&mut self, before: Point, now: Point) {
        if now.total != before.total {
            self.peak = self.peak.max((now.total - before.total).abs() / (now.time - before.time) as f64);
            self.rises = self.rises.saturating_add(1);
        }
    }

    /// What was used since the trusted reading, once the suspect ones prove to be the counter's new place.
    #[cold]
    fn doubt(&mut self, trusted: Point, now: Point) -> Option<f64> {
        if self.falls < FALLS_TO_CONFIRM {
            let fell = self.suspect.is_some_and(|suspect| now.total < suspect.last.total);
            self.falls = if fell { self.falls + 1 } else { 0 };
            if self.falls == FALLS_TO_CONFIRM {
                return Some(0.0);
            }
        }
        let suspect = match self.suspect {
            Some(Suspect { first, last, rises })
                if now.total >= last.total && self.goes_on(trusted, last, now) =>
            {
                Suspect { first, last: now, rises: rises + u8::from(now.total > last.total) }
            }
            _ => Suspect { first: now, last: now, rises: 0 },
        };
        self.suspect = Some(suspect);
        if suspect.rises < RISES_TO_CONFIRM && now.time - suspect.first.time < DAY {
            return None;
        }
        self.learn(suspect.first, now);
        Some(self.used_in_the_move(trusted, suspect.first) + now.total - suspect.first.total)
    }

    /// Above the trusted total, a meter that keeps leaping has a new and larger load.
    fn goes_on(&self, trusted: Point, last: Point, now: Point) -> bool {
        last.total > trusted.total || self.follows(last, now)
    }

    /// A wrap if some usual modulus makes the rise a likely one; else a reset to zero; else a new meter.
    fn used_in_the_move(&self, before: Point, after: Point) -> f64 {
        let likely = 2.0 * self.peak * (after.time - before.time) as f64;
        let next_power =
            |base: f64, unit: f64| pow(base, (log(before.total / unit) / log(base)).floor() + 1.0) * unit;
        let binary = [1.0, 0.1, 0.01, 0.001, 0.0001].map(|unit| next_power(2.0, unit));
        let wraps = binary
            .into_iter()
            .chain([next_power(10.0, 1.0)])
            .map(|modulus| modulus - before.total + after.total);
        let wrap = wraps.fold(f64::INFINITY, f64::min);
        [wrap, after.total]
            .into_iter()
            .find(|used| after.total < before.total && (0.0..=likely).contains(used))
            .unwrap_or(0.0)
    }
}
