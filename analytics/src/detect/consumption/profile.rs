//! The last four weeks of healthy hours, and what follows from them for today.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, Millis};

use super::hours::Hour;
use crate::detect::Scene;
use crate::detect::days::{medians, quantile, quiet_level, remember, weekday};
use crate::{Band, Vote};

/// Whole days needed for a baseline.
const SEASONED_FROM: usize = 7;
/// Hours that make a day whole.
const WHOLE: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    past: VecDeque<Day>,
    today: Option<Today>,
    pub baseline: Option<Baseline>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Today {
    number: i64,
    hours: [f32; 24],
    expected: [Brief; 24],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Day {
    number: i32,
    hours: [Brief; 24],
    /// Its lowest hour, its mean, and the level of its busiest hours. NaN unless it is whole.
    floor: f32,
    mean: f32,
    peak: f32,
    celsius: f32,
}

/// A value to three digits, in half the memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Brief(u16);

impl Brief {
    fn new(value: f32) -> Brief {
        Brief((value.to_bits().saturating_add(0x8000) >> 16) as u16)
    }

    fn get(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}

/// What whole days have been like.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// The daily floor: on a quiet day, a typical one and a busy one.
    pub floors: [f64; 3],
    pub mean: f64,
    pub peak: f64,
    pub coldest: f64,
    pub warmest: f64,
    pub nature: Nature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nature {
    Load,
    /// Generation on a channel of its own.
    Export,
    /// Goes below zero on most days, when it exports.
    Net,
    /// Temperature, voltage and the like.
    Level,
}

fn hour_of_day(time: Millis) -> usize {
    (time.rem_euclid(DAY) / HOUR) as usize
}

impl Profile {
    /// Call it before judging an hour. Days from `suspect_since` on are left out of what is expected.
    pub fn turn(&mut self, time: Millis, suspect_since: Option<Millis>, scene: &mut Scene<'_>) {
        let number = time.div_euclid(DAY);
        if self.today.as_ref().is_some_and(|today| today.number == number) {
            return;
        }
        if let Some(day) = self.today.take().and_then(|today| today.close(scene)) {
            remember(&mut self.past, day);
        }
        // The newest day may hold the start of a change that has yet to be noticed.
        let before = suspect_since.map_or(number - 1, |since| since.div_euclid(DAY));
        let trusted = self.past.partition_point(|day| i64::from(day.number) < before);
        let days = &self.past.make_contiguous()[..trusted];
        self.baseline = Baseline::of(days, scene).or(self.baseline.filter(|_| suspect_since.is_some()));
        self.today = Some(Today { number, hours: [f32::NAN; 24], expected: expect(days, number) });
        if self.baseline.is_some_and(|baseline| baseline.has_base_load()) {
            scene.report.votes.push((scene.id, Vote::Present(time)));
        }
    }

    pub fn record(&mut self, hour: Hour, scene: &mut Scene<'_>) {
        if let Some(trace) = &mut scene.report.trace
            && let Some((low, high)) = self.band(hour.start)
        {
            trace.bands.push(Band { series: scene.id, time: hour.start, low, high });
        }
        if let Some(today) = &mut self.today {
            today.hours[hour_of_day(hour.start)] = hour.mean as f32;
        }
    }

    /// Unlearns a fault that was noticed only after it began.
    pub fn forget_since(&mut self, time: Millis) {
        self.past.retain(|day| i64::from(day.number) < time.div_euclid(DAY));
        if let Some(today) = &mut self.today {
            today.hours = [f32::NAN; 24];
        }
    }

    /// The median of this hour on this weekday, or NaN.
    pub fn expected(&self, time: Millis) -> f64 {
        self.today.as_ref().map_or(f64::NAN, |today| today.expected[hour_of_day(time)].get().into())
    }

    /// The range of this hour and its neighbours on this weekday. The neighbours allow for summer time.
    pub fn band(&self, time: Millis) -> Option<(f64, f64)> {
        let (hour, days) = (hour_of_day(time), alike(self.past.iter(), time.div_euclid(DAY)));
        let hours = days
            .flat_map(|day| &day.hours[hour.saturating_sub(1)..(hour + 2).min(24)])
            .map(|hour| hour.get());
        let (low, high) = (hours.clone().fold(f32::NAN, f32::min), hours.fold(f32::NAN, f32::max));
        (self.past.len() >= SEASONED_FROM && !low.is_nan()).then_some((low.into(), high.into()))
    }

    /// The share of days on which this hour passed the test.
    pub fn share(&self, time: Millis, test: impl Fn(f64) -> bool) -> f64 {
        let hours = self
            .past
            .iter()
            .map(|day| f64::from(day.hours[hour_of_day(time)].get()))
            .filter(|hour| !hour.is_nan());
        let (passed, all) =
            hours.fold((0.0, 0.0), |(passed, all), hour| (passed + f64::from(test(hour)), all + 1.0));
        passed / all
    }
}

/// The days of the same weekday, or all of them if there is none.
fn alike<'a>(
    days: impl Iterator<Item = &'a Day> + Clone,
    number: i64,
) -> impl Iterator<Item = &'a Day> + Clone {
    let is_alike = move |day: &&Day| (number - i64::from(day.number)) % 7 == 0;
    let has_any = days.clone().any(|day| is_alike(&day));
    days.filter(move |day| !has_any || is_alike(day))
}

fn expect(days: &[Day], number: i64) -> [Brief; 24] {
    let days: Vec<_> = alike(days.iter(), number).map(|day| day.hours.map(Brief::get)).collect();
    medians(&days).map(Brief::new)
}

impl Today {
    fn close(self, scene: &Scene<'_>) -> Option<Day> {
        let known = || self.hours.iter().copied().filter(|hour| !hour.is_nan());
        let count = known().count();
        let if_whole = |value: f32| if count >= WHOLE { value } else { f32::NAN };
        (count >= 6).then(|| Day {
            number: self.number as i32,
            hours: self.hours.map(Brief::new),
            floor: if_whole(known().fold(f32::INFINITY, f32::min)),
            mean: if_whole(known().sum::<f32>() / count as f32),
            peak: if_whole(quantile(known(), 0.85) as f32),
            celsius: scene.weather.mean((self.number + 1) * DAY).map_or(f32::NAN, |celsius| celsius as f32),
        })
    }
}

impl Baseline {
    fn of(days: &[Day], scene: &Scene<'_>) -> Option<Baseline> {
        if days.iter().filter(|day| !day.mean.is_nan()).count() < SEASONED_FROM {
            return None;
        }
        let at = |field: fn(&Day) -> f32, share| quantile(days.iter().map(field), share);
        let quiet =
            quiet_level(days.iter().map(|day| (weekday(i64::from(day.number) * DAY), day.floor)), 0.1);
        let floors = [quiet, at(|day| day.floor, 0.5), at(|day| day.floor, 0.9)];
        let peak = at(|day| day.peak, 0.7);
        let celsius = || days.iter().map(|day| f64::from(day.celsius));
        let nature = match () {
            () if !scene.is_load() => Nature::Level,
            () if floors[1] < -0.1 * peak.abs() => Nature::Net,
            () if scene.is_export() => Nature::Export,
            () => Nature::Load,
        };
        Some(Baseline {
            floors,
            mean: at(|day| day.mean, 0.5),
            peak,
            coldest: celsius().fold(f64::NAN, f64::min),
            warmest: celsius().fold(f64::NAN, f64::max),
            nature,
        })
    }

    /// Whether something is always on, as a fridge or a server is.
    pub fn has_base_load(&self) -> bool {
        self.nature == Nature::Load && self.floors[0] > 0.03 * self.mean
    }
}
