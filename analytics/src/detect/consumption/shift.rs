//! Lasting changes of level, judged by the base load: the lowest hour of a day.
//!
//! People and timetables move the peaks, so a holiday only takes a building down to its weekend level.
//! The base load moves only if something runs day and night, or if the meter misses part of the current.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, HOUR, Millis, Severity};

use super::hours::Hour;
use super::profile::{Baseline, Nature, Profile};
use crate::Vote;
use crate::cleaning::Sample;
use crate::detect::{Episode, Scene};
use crate::wording::{length, name, quantity};

/// An hour below this share of a quiet day's base load is low. One failed phase of three leaves two thirds.
const LOW: f64 = 0.72;
/// An hour below this share is low enough to tell the correlator, which looks for a fleet that dips together.
const LOWISH: f64 = 0.8;
/// And the use since the first low hour must be below this share of what was expected.
const SHORTFALL: f64 = 0.72;
const COMES_BACK_WITHIN: Millis = 14 * DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    stretch: Option<Box<Stretch>>,
    last_lowish: Option<Millis>,
    previous: Option<Previous>,
}

/// The last change that was under an alert.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Previous {
    is_high: bool,
    end: Millis,
    lowest: f64,
}

/// Hours on one side of the usual base load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stretch {
    is_high: bool,
    start: Millis,
    /// The end of the last hour that was out of line, and how many were.
    last: Millis,
    hours: u32,
    /// Hours in a row, since `last`, that were plainly normal.
    normal: u32,
    lowest: f64,
    highest: f64,
    used: f64,
    expected: f64,
    counted: u32,
    /// A change that keeps coming back, such as heating in autumn, is learned.
    is_a_habit: bool,
    episode: Option<Box<Episode>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Nothing,
    NewNormal,
}

impl Baseline {
    /// An hour above this is well clear of any night's base load.
    fn raised_floor(&self) -> f64 {
        let [_, typical, busy] = self.floors;
        let margin = (0.3 * self.mean).min(0.5 * (self.peak - busy));
        busy + margin.max(0.1 * busy).max(0.5 * (busy - typical))
    }
}

impl Previous {
    fn is_repeated_by(&self, stretch: &Stretch) -> bool {
        let is_far_higher = self.is_high && stretch.lowest > 1.5 * self.lowest;
        self.is_high == stretch.is_high && stretch.start - self.end <= COMES_BACK_WITHIN && !is_far_higher
    }
}

impl Shift {
    /// When the change under an alert began.
    #[inline]
    pub fn since(&self) -> Option<Millis> {
        self.stretch.as_ref().filter(|stretch| stretch.episode.is_some()).map(|stretch| stretch.start)
    }

    pub fn into_episode(self) -> Option<Box<Episode>> {
        self.stretch?.episode
    }

    pub fn take(
        &mut self,
        hour: Hour,
        profile: &mut Profile,
        normal_after: Millis,
        now: &Sample,
        scene: &mut Scene<'_>,
    ) -> Outcome {
        let baseline =
            profile.baseline.filter(|baseline| baseline.nature == Nature::Load && baseline.peak > 0.0);
        let Some(baseline) = baseline.filter(|_| !hour.mean.is_nan()) else { return Outcome::Nothing };
        let quiet_floor = if baseline.has_base_load() { baseline.floors[0] } else { f64::NEG_INFINITY };
        let (is_high, is_low) = (hour.mean > baseline.raised_floor(), hour.mean < LOW * quiet_floor);
        if hour.mean < LOWISH * quiet_floor {
            self.last_lowish = Some(hour.start);
        }
        if self.last_lowish.is_some_and(|last| hour.start - last < DAY) {
            scene.report.votes.push((scene.id, Vote::Low(hour.start)));
        }

        let expected = profile.expected(hour.start);
        if let Some(ended) = self.stretch.take_if(|stretch| stretch.is_over(hour, is_high, expected))
            && let previous = ended.as_previous()
            && let Some(episode) = ended.episode
        {
            if !ended.is_a_habit {
                profile.forget_since(ended.start);
            }
            self.previous = Some(previous);
            episode.resolve(ended.last, now.time, scene);
        }
        if self.stretch.is_none() && (is_high || is_low) {
            self.stretch = Some(Box::new(Stretch::new(is_high, hour.start)));
        }
        let Some(stretch) = &mut self.stretch else { return Outcome::Nothing };
        stretch.add(hour, if stretch.is_high { is_high } else { is_low }, expected);
        if stretch.episode.is_none() {
            stretch.is_a_habit = self.previous.is_some_and(|previous| previous.is_repeated_by(stretch));
            stretch.episode = stretch.open(&baseline, now, scene);
        }
        let lasted = stretch.last - stretch.start;
        let previous = stretch.as_previous();
        let is_normal_now = lasted >= if stretch.is_high { normal_after * 7 / 10 } else { normal_after };
        let Some(mut episode) = self.stretch.take_if(|_| is_normal_now).and_then(|stretch| stretch.episode)
        else {
            return Outcome::Nothing;
        };
        self.previous = Some(previous);
        episode.alert.message += &format!(". After {}, this counts as normal", length(lasted));
        episode.resolve(now.time, now.time, scene);
        Outcome::NewNormal
    }
}

impl Stretch {
    fn new(is_high: bool, start: Millis) -> Self {
        let (lowest, highest) = (f64::INFINITY, f64::NEG_INFINITY);
        Stretch {
            is_high,
            start,
            last: start,
            hours: 0,
            normal: 0,
            lowest,
            highest,
            used: 0.0,
            expected: 0.0,
            counted: 0,
            is_a_habit: false,
            episode: None,
        }
    }

    fn as_previous(&self) -> Previous {
        Previous { is_high: self.is_high, end: self.last, lowest: self.lowest }
    }

    /// One hour at the old base load ends a rise. A meter that reads low shows it only in quiet
    /// hours, so that takes a whole day without one, or some hours of plainly normal use.
    fn is_over(&mut self, hour: Hour, is_high: bool, expected: f64) -> bool {
        if self.is_high {
            return !is_high;
        }
        self.normal = if hour.mean >= 0.85 * expected { self.normal + 1 } else { 0 };
        self.normal >= 6 || hour.start - self.last > DAY
    }

    fn add(&mut self, hour: Hour, is_out_of_line: bool, expected: f64) {
        if is_out_of_line {
            (self.last, self.hours) = (hour.start + HOUR, self.hours + 1);
        }
        (self.lowest, self.highest) = (self.lowest.min(hour.mean), self.highest.max(hour.mean));
        if !expected.is_nan() {
            self.counted += 1;
            self.used += hour.mean;
            self.expected += expected;
        }
    }

    fn open(&self, baseline: &Baseline, now: &Sample, scene: &mut Scene<'_>) -> Option<Box<Episode>> {
        let lasted = self.last - self.start;
        if lasted < DAY.max(now.holds()) || self.hours < if self.is_high { 20 } else { 4 } {
            return None;
        }
        let unit = scene.unit(now);
        let (name, usual) = (name(scene.series), quantity(baseline.floors[1], &unit));
        let (floor, lasted, share) =
            (quantity(self.lowest, &unit), length(lasted), self.used / self.expected);
        let mut severity = Severity::Warning;
        let (kind, value, message) = if !self.is_high {
            let message = format!(
                "{name} has shown {:.0}% of its usual use for {lasted}, and as little as {floor} where its base load is {usual}",
                100.0 * share
            );
            (share < SHORTFALL && self.swings_less(baseline)).then_some((
                AlertKind::UnderReading,
                self.lowest,
                message,
            ))?
        } else {
            let mut message = format!(
                "{name} has not dropped below {floor} for {lasted}; it usually drops to {usual} every day"
            );
            let habit = self.is_a_habit.then_some(", but it has done this before lately");
            if let Some(excuse) = habit.or_else(|| self.weather_explains(baseline, now, scene)) {
                severity = Severity::Info;
                message += excuse;
            }
            // A load that was left on fills the quiet hours. A surge lifts the busy ones too.
            let kind = if self.highest > 1.2 * baseline.peak && share > 1.4 {
                AlertKind::Surge
            } else {
                AlertKind::LeftOn
            };
            (kind, self.highest, message)
        };
        let episode =
            Episode::new("shift", kind, self.start, &Sample { value, ..*now }, baseline.floors[1], scene);
        Some(episode.saying(message).fire(severity, scene))
    }

    /// A meter that reads low shrinks the use above the base load too. Switching off a steady load does not.
    fn swings_less(&self, baseline: &Baseline) -> bool {
        let swing = self.used - self.lowest * f64::from(self.counted);
        let usual = (self.expected - baseline.floors[1] * f64::from(self.counted)).max(0.0);
        swing < 0.85 * usual + 0.05 * self.expected
    }

    /// Heating or cooling, on a day unlike any that the baseline has seen, may run all night.
    fn weather_explains(&self, baseline: &Baseline, now: &Sample, scene: &Scene<'_>) -> Option<&'static str> {
        match scene.weather.mean(now.time).filter(|_| self.used < 1.5 * self.expected)? {
            celsius if celsius > baseline.warmest.max(18.0) + 2.0 => {
                Some(", but it has not been this warm for weeks")
            }
            celsius if celsius < baseline.coldest.min(7.0) - 2.0 => {
                Some(", but it has not been this cold for weeks")
            }
            _ => None,
        }
    }
}
