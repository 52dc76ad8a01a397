//! The highest and lowest values that a series routinely has: those of its last four weeks.
//!
//! Values that were under an alert are kept apart, and count only once they recur on enough days.
//! So a fault does not teach it, and a new habit does.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Millis};

use super::{Scene, quantile};

const DAYS: usize = 28;
/// With fewer days than this, it has not seen a whole week's habits.
const SEASONED_FROM: u8 = 7;
/// A high that came on this many days is routine. Lows take half of all days: a meter may fail often.
const HABIT_DAYS: usize = 3;
/// What dips this often in one day, and not to zero, is a load that cycles, as a heater does in spring.
const CYCLING_DIPS: u8 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    past: VecDeque<Day>,
    today: Day,
    midnight: Millis,
    /// Days since it began to learn, or to learn anew.
    age: u8,
    /// From `past`: the routine range, and the range with faults in it.
    usual: Range,
    seen: Range,
    floor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Day {
    healthy: Range,
    faulty: Range,
    dips: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub low: f32,
    pub high: f32,
}

impl Range {
    const NONE: Range = Range { low: f32::INFINITY, high: f32::NEG_INFINITY };

    #[inline]
    fn take(&mut self, value: f32) {
        self.low = if value < self.low { value } else { self.low };
        self.high = if value > self.high { value } else { self.high };
    }

    fn join(self, other: Range) -> Range {
        Range { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

impl Day {
    const NONE: Day = Day { healthy: Range::NONE, faulty: Range::NONE, dips: 0 };

    fn all(&self) -> Range {
        self.healthy.join(self.faulty)
    }
}

/// Outside these, a value is something that the series does not routinely do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

impl Bounds {
    #[inline]
    pub fn hold(&self, value: f64) -> bool {
        !(value < self.low || value > self.high)
    }
}

impl Default for Routine {
    fn default() -> Self {
        let (usual, seen) = (Range::NONE, Range::NONE);
        Routine {
            past: VecDeque::new(),
            today: Day::NONE,
            midnight: Millis::MIN,
            age: 0,
            usual,
            seen,
            floor: 0.0,
        }
    }
}

impl Routine {
    /// Call it before judging a value. Says whether a new day has begun.
    #[inline]
    pub fn turn(&mut self, time: Millis) -> bool {
        let is_new_day = time >= self.midnight;
        if is_new_day {
            self.close_day(time);
        }
        is_new_day
    }

    #[inline]
    pub fn note(&mut self, value: f64, is_faulty: bool) {
        if is_faulty { &mut self.today.faulty } else { &mut self.today.healthy }.take(value as f32);
    }

    /// Notes that an alert opens for a low value, and says whether it looks like a load that cycles.
    /// A failing meter falls to zero, or to the same value each time.
    pub fn note_dip(&mut self, value: f64) -> bool {
        let is_alive = value != 0.0 && value as f32 != self.today.faulty.low;
        self.today.dips = self.today.dips.saturating_add(is_alive.into());
        if self.today.dips >= CYCLING_DIPS {
            self.today.healthy.take(value as f32);
            self.floor = self.floor.min(value);
        }
        is_alive && self.today.dips > 1
    }

    /// It keeps what it knows, but trusts it as little as a fresh series' range.
    pub fn relearn(&mut self) {
        self.age = 0;
    }

    pub fn is_seasoned(&self) -> bool {
        self.age >= SEASONED_FROM
    }

    pub fn usual(&self) -> Range {
        self.usual.join(self.today.healthy)
    }

    /// Whether a high like this one has had an alert lately.
    pub fn has_seen(&self, value: f64) -> bool {
        value <= 1.25 * f64::from(self.seen.join(self.today.faulty).high) && value > 0.0
    }

    /// What the lowest reading of a quiet day is.
    pub fn floor(&self) -> f64 {
        self.floor
    }

    /// A load is far out at a multiple of its peak or a fraction of its floor. A level such as
    /// temperature has no true zero, so it is measured by the width of its range.
    pub fn bounds(&self, scene: &Scene<'_>) -> Bounds {
        let usual = self.usual();
        let (low, high) = (f64::from(usual.low), f64::from(usual.high));
        let width = (high - low).max(0.05 * high.abs()).max(0.001);
        // A floor that is next to nothing is standby noise, and may vanish at any time. So may the sun.
        let floor = if self.floor > 0.003 * high && !scene.is_export() { self.floor } else { 0.0 };
        match (self.is_seasoned(), scene.is_load() && low >= 0.0) {
            (true, true) => Bounds { low: 0.3 * floor, high: (high + 0.5 * width).max(1.4 * high) },
            (true, false) => Bounds { low: low - 0.5 * width, high: high + 0.5 * width },
            // Troughs that longer readings averaged out can be of any depth.
            (false, true) if self.past.len() > self.age.into() => {
                Bounds { low: low.min(f64::MIN_POSITIVE), high: high + 4.0 * width }
            }
            (false, true) => Bounds { low: (low - 4.0 * width).max(0.1 * low), high: high + 4.0 * width },
            (false, false) => Bounds { low: low - 4.0 * width, high: high + 4.0 * width },
        }
    }

    #[cold]
    fn close_day(&mut self, time: Millis) {
        self.midnight = (time.div_euclid(DAY) + 1) * DAY;
        let day = std::mem::replace(&mut self.today, Day::NONE);
        // A day of nothing but faults does not even push an older day out.
        if day.healthy == Range::NONE {
            return;
        }
        if self.past.len() == DAYS {
            self.past.pop_front();
        }
        self.past.push_back(day);
        self.age = self.age.saturating_add(1);

        let days = || self.past.iter();
        self.seen = days().map(|day| day.faulty).fold(Range::NONE, Range::join);
        self.usual = days().map(|day| day.healthy).fold(Range::NONE, Range::join);
        let recent = || days().rev().take(self.age.into());
        self.floor = quantile(recent().map(|day| day.healthy.low), 0.2);
        let cycling = days().filter(|day| day.dips >= CYCLING_DIPS);
        self.floor = cycling.map(|day| f64::from(day.all().low)).fold(self.floor, f64::min);
        if self.seen != Range::NONE {
            let mut highs: Vec<f32> = days().map(|day| day.faulty.high).collect();
            highs.sort_by(|a, b| b.total_cmp(a));
            let habit_low = quantile(recent().map(|day| day.all().low), 0.5);
            let habit_high = highs.get(HABIT_DAYS - 1).copied().unwrap_or(f32::NEG_INFINITY);
            self.usual = self.usual.join(Range {
                low: if self.is_seasoned() { habit_low as f32 } else { f32::INFINITY },
                high: habit_high,
            });
            self.floor = self.floor.min(habit_low);
        }
    }
}
