//! Lasting changes of level, judged by the base load: the lowest hour of a day.
//!
//! People and timetables move the peaks, so a holiday only takes a building down to its weekend level.
//! The base load moves only if something runs day and night, or if the meter misses part of the current.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Millis, Severity};

use super::hours::Hour;
use super::profile::{Baseline, Nature, Profile};
use super::stretch::Stretch;
use crate::Vote;
use crate::cleaning::Sample;
use crate::detect::{Episode, Scene};

/// An hour below this share of a quiet day's base load is low. One failed phase of three leaves two thirds.
const LOW: f64 = 0.72;
/// An hour below this share is low enough to tell the correlator, which looks for a fleet that dips together.
const LOWISH: f64 = 0.8;
/// A change that is back this soon is a habit, such as heating in autumn, and is learned.
const COMES_BACK_WITHIN: Millis = 14 * DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    stretch: Option<Stretch>,
    episode: Option<Box<Episode>>,
    /// The last stretch that was under an alert.
    previous: Option<Box<Stretch>>,
    last_lowish: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Nothing,
    NewNormal,
}

/// An hour above this is well clear of any night's base load.
fn raised_floor(baseline: &Baseline) -> f64 {
    let [_, typical, busy] = baseline.floors;
    let margin = (0.3 * baseline.mean).min(0.5 * (baseline.peak - busy));
    busy + margin.max(0.1 * busy).max(0.5 * (busy - typical))
}

impl Shift {
    /// When the change under an alert began.
    #[inline]
    pub fn since(&self) -> Option<Millis> {
        self.episode.as_ref().map(|episode| episode.alert.start)
    }

    pub fn into_episode(self) -> Option<Box<Episode>> {
        self.episode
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
        self.vote(hour, quiet_floor, scene);

        let (is_high, is_low) = (hour.mean > raised_floor(&baseline), hour.mean < LOW * quiet_floor);
        let expected = profile.expected(hour.start);
        if let Some(ended) = self.stretch.take_if(|stretch| stretch.is_over(hour, is_high, expected))
            && let Some(episode) = self.episode.take()
        {
            if self.habit(&ended).is_none() {
                profile.forget_since(ended.start);
            }
            episode.resolve(ended.last, now.time, scene);
            self.previous = Some(Box::new(ended));
        }
        let Some(mut stretch) =
            self.stretch.or_else(|| (is_high || is_low).then(|| Stretch::new(is_high, hour.start)))
        else {
            return Outcome::Nothing;
        };
        stretch.add(hour, if stretch.is_high { is_high } else { is_low }, expected);
        self.judge(&stretch, &baseline, now, scene);

        let is_normal_now = stretch.lasted() >= if stretch.is_high { normal_after / 2 } else { normal_after };
        self.stretch = Some(stretch).filter(|_| !is_normal_now);
        let Some(episode) = self.episode.take_if(|_| is_normal_now) else { return Outcome::Nothing };
        episode.accept(now.time, scene);
        self.previous = Some(Box::new(stretch));
        Outcome::NewNormal
    }

    fn vote(&mut self, hour: Hour, quiet_floor: f64, scene: &mut Scene<'_>) {
        if hour.mean < LOWISH * quiet_floor {
            self.last_lowish = Some(hour.start);
        }
        if self.last_lowish.is_some_and(|last| hour.start - last < DAY) {
            scene.report.votes.push((scene.id, Vote::Low(hour.start)));
        }
    }

    /// The earlier stretch that this one repeats.
    fn habit(&self, stretch: &Stretch) -> Option<&Stretch> {
        self.previous.as_deref().filter(|previous| {
            let is_far_higher = stretch.is_high && stretch.lowest > 1.5 * previous.lowest;
            previous.is_high == stretch.is_high
                && stretch.start - previous.last <= COMES_BACK_WITHIN
                && !is_far_higher
        })
    }

    fn judge(&mut self, stretch: &Stretch, baseline: &Baseline, now: &Sample, scene: &mut Scene<'_>) {
        let habit = self.habit(stretch).filter(|_| stretch.is_high).map(Stretch::lasted);
        if let Some(episode) = &mut self.episode {
            let outlasts_habit =
                habit.is_some_and(|usual| stretch.lasted() >= (usual + DAY / 2).max(2 * DAY));
            if outlasts_habit
                && episode.alert.severity == Severity::Info
                && stretch.excuse(baseline, now, scene).is_none()
            {
                episode.alert.message += ", though not for this long";
                episode.escalate(Severity::Warning, now.time, scene);
            }
        } else if let Some(mut episode) = stretch.episode(baseline, now, scene) {
            let excuse =
                stretch.excuse(baseline, now, scene).or(habit.map(|_| "it has done this before lately"));
            episode.alert.message.extend(excuse.map(|excuse| format!(", but {excuse}")));
            self.episode =
                Some(episode.fire(if excuse.is_some() { Severity::Info } else { Severity::Warning }, scene));
        }
    }
}
