//! Hours on one side of the usual base load, and what they add up to.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, HOUR, Millis};

use super::hours::Hour;
use super::profile::Baseline;
use crate::cleaning::Sample;
use crate::detect::{Episode, Scene};
use crate::wording::{length, name, quantity};

/// A meter reads low only if its use since the first low hour is below this share of what was expected.
const SHORTFALL: f64 = 0.72;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub is_high: bool,
    pub start: Millis,
    /// The end of the last hour that was out of line, and how many were.
    pub last: Millis,
    out_of_line: u32,
    /// The latest hours in a row that were plainly normal.
    normal: u32,
    pub lowest: f64,
    highest: f64,
    /// Sums over the `hours` that had an expected value.
    used: f64,
    expected: f64,
    hours: f64,
}

impl Stretch {
    pub fn new(is_high: bool, start: Millis) -> Self {
        let (lowest, highest) = (f64::INFINITY, f64::NEG_INFINITY);
        Stretch {
            is_high,
            start,
            last: start,
            out_of_line: 0,
            normal: 0,
            lowest,
            highest,
            used: 0.0,
            expected: 0.0,
            hours: 0.0,
        }
    }

    pub fn lasted(&self) -> Millis {
        self.last - self.start
    }

    /// One hour at the old base load ends a rise. A meter that reads low shows it only in quiet
    /// hours, so that takes a whole day without one, or some hours of plainly normal use.
    pub fn is_over(&mut self, hour: Hour, is_high: bool, expected: f64) -> bool {
        self.normal = if hour.mean >= 0.85 * expected { self.normal + 1 } else { 0 };
        if self.is_high { !is_high } else { self.normal >= 6 || hour.start - self.last > DAY }
    }

    pub fn add(&mut self, hour: Hour, is_out_of_line: bool, expected: f64) {
        if is_out_of_line {
            (self.last, self.out_of_line) = (hour.start + HOUR, self.out_of_line + 1);
        }
        (self.lowest, self.highest) = (self.lowest.min(hour.mean), self.highest.max(hour.mean));
        if !expected.is_nan() {
            (self.used, self.expected, self.hours) =
                (self.used + hour.mean, self.expected + expected, self.hours + 1.0);
        }
    }

    /// Its alert, once it has lasted through a night and a day.
    pub fn episode(&self, baseline: &Baseline, now: &Sample, scene: &Scene<'_>) -> Option<Box<Episode>> {
        let share = self.used / self.expected;
        let is_plain = if self.is_high {
            self.out_of_line >= 20
        } else {
            self.out_of_line >= 4 && share < SHORTFALL && self.swings_less(baseline)
        };
        if !is_plain || self.lasted() < DAY.max(if self.is_high { 2 } else { 1 } * now.holds()) {
            return None;
        }
        let (name, unit, lasted) = (name(scene.series), scene.unit(now), length(self.lasted()));
        let (floor, usual) = (quantity(self.lowest, &unit), quantity(baseline.floors[1], &unit));
        let (kind, value, message) = if self.is_high {
            // A load that was left on fills the quiet hours. A surge lifts the busy ones too.
            let kind = if self.highest > 1.2 * baseline.peak && share > 1.4 {
                AlertKind::Surge
            } else {
                AlertKind::LeftOn
            };
            (
                kind,
                self.highest,
                format!(
                    "{name} has not dropped below {floor} for {lasted}; it usually drops to {usual} every day"
                ),
            )
        } else {
            let share = format!("{:.0}% of its usual use", 100.0 * share);
            let message = format!(
                "{name} has shown {share} for {lasted}; it drops to {floor}, where its base load is {usual}"
            );
            (AlertKind::UnderReading, self.lowest, message)
        };
        Some(
            Episode::new("shift", kind, self.start, &Sample { value, ..*now }, baseline.floors[1], scene)
                .saying(message),
        )
    }

    /// A meter that reads low shrinks the use above the base load too. Switching off a steady load does not.
    fn swings_less(&self, baseline: &Baseline) -> bool {
        let usual = (self.expected - baseline.floors[1] * self.hours).max(0.0);
        self.used - self.lowest * self.hours < 0.85 * usual + 0.05 * self.expected
    }

    /// Why a rise may be no fault: people have come back, or heating or cooling runs all night.
    pub fn excuse(&self, baseline: &Baseline, now: &Sample, scene: &Scene<'_>) -> Option<&'static str> {
        if !self.is_high {
            return None;
        }
        if (self.lowest - baseline.floors[1]) * self.hours < 0.25 * (self.used - self.expected) {
            return Some("most of the rise is ordinary use");
        }
        match scene.weather.mean(now.time).filter(|_| self.used < 1.5 * self.expected)? {
            celsius if celsius > baseline.warmest.max(18.0) + 2.0 => {
                Some("it has not been this warm for weeks")
            }
            celsius if celsius < baseline.coldest.min(7.0) - 2.0 => {
                Some("it has not been this cold for weeks")
            }
            _ => None,
        }
    }
}
