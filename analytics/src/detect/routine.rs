//! The highest and lowest values that a series routinely has: those of its last four weeks.
//!
//! Values that were under an alert are kept apart, and count only once they recur on enough days.
//! So a fault does not teach it, and a new habit does.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Millis, sort};

use super::Scene;
use super::days::{quantile, quiet_level, remember, weekday};

/// With fewer days than this, it has not seen a whole week's habits.
const SEASONED_FROM: u8 = 7;
/// A high that came on this many days is routine. Lows must be more regular: a meter may fail often.
const HABIT_DAYS: usize = 3;
/// A high this many times the usual one may be a glitch, and so may a day this far beyond all others.
const ABSURD: f32 = 8.0;
/// What dips this often in one day, and not to zero, is a load that cycles, as a heater does in spring.
const CYCLING_DIPS: u8 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    past: VecDeque<Day>,
    today: Day,
    midnight: Millis,
    /// Days since it began to learn, or to learn anew.
    age: u8,
    /// Days of nothing but faults, since the last other one.
    dead_days: u8,
    /// From `past`.
    usual: Range,
    floor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Day {
    healthy: Range,
    faulty: Range,
    dips: u8,
    weekday: u8,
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
    const NONE: Day = Day { healthy: Range::NONE, faulty: Range::NONE, dips: 0, weekday: 0 };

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
        Routine {
            past: VecDeque::new(),
            today: Day::NONE,
            midnight: Millis::MIN,
            age: 0,
            dead_days: 0,
            usual: Range::NONE,
            floor: 0.0,
        }
    }
}

impl Routine {
    /// Call it before judging a value. Says whether a new day has begun.
    #[inline]
    pub fn turn(&mut self, time: Millis) -> bool {
        let is_new_day = !self.is_today(time);
        if is_new_day {
            self.close_day(time);
        }
        is_new_day
    }

    #[inline]
    pub fn is_today(&self, time: Millis) -> bool {
        time < self.midnight && time + 2 * DAY >= self.midnight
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

    /// Whether it has seen a whole day and night.
    pub fn knows_a_day(&self) -> bool {
        self.age >= 2
    }

    pub fn is_seasoned(&self) -> bool {
        self.age >= SEASONED_FROM
    }

    pub fn before_today(&self) -> Range {
        self.usual
    }

    pub fn usual(&self) -> Range {
        self.usual.join(self.today.healthy)
    }

    /// Whether a high like this one has had an alert lately.
    pub fn has_seen(&self, value: f64) -> bool {
        let (value, usual) = (value as f32, self.usual().high);
        let is_like = |high: f32| value <= 1.25 * high && (value >= 0.5 * high || high <= ABSURD * usual);
        value > 0.0 && self.faulty_highs().any(|high| is_like(high) && !self.is_glitch(high))
    }

    fn faulty_highs(&self) -> impl Iterator<Item = f32> {
        self.past.iter().chain([&self.today]).map(|day| day.faulty.high)
    }

    /// A hall that is heated on Sundays is far above its usual peak too, but not by the same number each time.
    fn is_glitch(&self, high: f32) -> bool {
        let times = high / self.usual().high;
        let repeats = || self.faulty_highs().filter(|&other| other == high).count() > 1;
        self.is_seasoned() && times.is_finite() && (times > 500.0 || (times > ABSURD && repeats()))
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
        let day = std::mem::replace(&mut self.today, Day { weekday: weekday(time), ..Day::NONE });
        self.midnight = (time.div_euclid(DAY) + 1) * DAY;
        // A few days of nothing but faults may be a weekend. More do not even push older days out.
        self.dead_days = if day.healthy == Range::NONE { self.dead_days.saturating_add(1) } else { 0 };
        if day.all() == Range::NONE || self.dead_days > 2 {
            return;
        }
        remember(&mut self.past, day);
        self.age = self.age.saturating_add(1);

        let days = || self.past.iter();
        let recent = || days().rev().take(self.age.into());
        self.usual = without_glitch(days().map(|day| day.healthy));
        let healthy_lows =
            recent().filter(|day| day.healthy != Range::NONE).map(|day| (day.weekday, day.healthy.low));
        self.floor = quiet_level(healthy_lows, 0.2);
        let cycling = days().filter(|day| day.dips >= CYCLING_DIPS);
        self.floor = cycling.map(|day| f64::from(day.all().low)).fold(self.floor, f64::min);
        if days().any(|day| day.faulty != Range::NONE) {
            let habit = self.habit();
            self.usual = self.usual.join(habit);
            self.floor = self.floor.min(habit.low.into());
        }
    }

    /// What has had alerts so regularly that it is no fault.
    fn habit(&self) -> Range {
        let mut highs: Vec<f32> =
            self.past.iter().map(|day| day.faulty.high).filter(|&high| !self.is_glitch(high)).collect();
        sort::by(&mut highs, |a, b| b.total_cmp(a));
        let recent = || self.past.iter().rev().take(self.age.into());
        let weekly = (0..7).map(|weekday| {
            let lows = recent().filter(|day| day.weekday == weekday).map(|day| day.all().low);
            let (weeks, highest) = lows
                .take(4)
                .fold((0, f32::NEG_INFINITY), |(weeks, highest), low| (weeks + 1, low.max(highest)));
            if weeks >= 3 + usize::from(highest == 0.0) { highest } else { f32::INFINITY }
        });
        let daily = if self.is_seasoned() {
            quantile(recent().map(|day| day.all().low), 0.5) as f32
        } else {
            f32::INFINITY
        };
        Range {
            low: weekly.fold(daily, f32::min),
            high: highs.get(HABIT_DAYS - 1).copied().unwrap_or(f32::NEG_INFINITY),
        }
    }
}

/// The range of all days, but for one that is far beyond the others: nothing could tell a glitch during the warm-up.
fn without_glitch(days: impl ExactSizeIterator<Item = Range>) -> Range {
    let has_enough = days.len() >= SEASONED_FROM.into();
    let (all, others) = days.fold((Range::NONE, Range::NONE), |(all, others), day| {
        let lesser = Range { low: all.low.max(day.low), high: all.high.min(day.high) };
        (all.join(day), others.join(lesser))
    });
    let reach = ABSURD * (others.high - others.low);
    if !(has_enough && reach > 0.0) {
        return all;
    }
    Range {
        low: if all.low < others.low - reach { others.low } else { all.low },
        high: if all.high > others.high + reach { others.high } else { all.high },
    }
}
