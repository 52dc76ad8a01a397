//! `consumption`: learns what a series does in a week, and says when the meter or the load goes wrong.
//!
//! It is four plain checks. `extreme` and `stuck` look at each reading; `idle` and `shift` look at
//! each hour. None of them learns from readings that are under an alert, until the change has lasted
//! long enough to be the new normal.

mod extreme;
pub(super) mod hours;
mod idle;
mod profile;
mod shift;
mod stretch;
mod stuck;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Millis, Period};

use self::extreme::Extreme;
use self::hours::{Hour, Hours};
use self::idle::Idle;
use self::profile::Profile;
use self::shift::Shift;
use self::stuck::Stuck;
use super::{DEAD_FOR_GOOD, Detector, Episode, STANDBY_FOR_GOOD, Scene};
use crate::cleaning::{Marks, Sample};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Consumption {
    /// When a lower level counts as normal. A higher one takes half as long: it is seldom the meter's fault.
    normal_after: Period,
}

impl Default for Consumption {
    fn default() -> Self {
        Consumption { normal_after: Period(10 * DAY) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    hours: Hours,
    profile: Profile,
    extreme: Extreme,
    stuck: Stuck,
    idle: Idle,
    shift: Shift,
}

impl Model {
    fn into_episodes(self) -> impl Iterator<Item = Box<Episode>> {
        [self.extreme.episode, self.stuck.episode, self.idle.episode, self.shift.into_episode()]
            .into_iter()
            .flatten()
    }

    /// When the meter went dead, if it is.
    fn dead_since(&self) -> Option<Millis> {
        [self.extreme.dropped_since(), self.stuck.since(), self.idle.since()].into_iter().flatten().min()
    }
}

impl Consumption {
    #[cold]
    fn close_hour(&self, model: &mut Model, hour: Hour, now: &Sample, scene: &mut Scene<'_>) {
        model.profile.turn(hour.start, model.shift.since(), scene);
        let is_idle = model.idle.take(hour, &model.profile, now, scene);
        let hour = if is_idle { Hour { mean: f64::NAN, ..hour } } else { hour };
        if model.shift.take(hour, &mut model.profile, self.normal_after.0, now, scene)
            == shift::Outcome::NewNormal
        {
            model.extreme.relearn();
        }
        model.profile.record(hour, scene);
    }
}

impl Detector for Consumption {
    type Memory = Model;
    const FORGETS_AT: Marks = Marks::RESTART;

    fn inspect(&self, model: &mut Model, samples: &[Sample], scene: &mut Scene<'_>) {
        for sample in samples {
            if sample.marks.contains(Marks::FINER) {
                model.extreme.relearn();
                model.stuck.relearn();
            }
            if sample.marks.contains(Marks::BACK) {
                model.hours = Hours::default();
            }
            if sample.value.is_nan() {
                continue;
            }
            while let Some(hour) = model.hours.advance(sample.time) {
                self.close_hour(model, hour, sample, scene);
                let shows_life =
                    sample.value != 0.0 && model.stuck.since().is_none() && model.idle.since().is_none();
                let for_good = if shows_life { STANDBY_FOR_GOOD } else { DEAD_FOR_GOOD };
                if model.dead_since().is_some_and(|since| sample.time - since >= for_good) {
                    for episode in std::mem::take(model).into_episodes() {
                        episode.accept(sample.time, scene);
                    }
                }
            }
            let mut is_healthy = false;
            if sample.is_fit_to_judge() {
                let is_stuck = model.stuck.take(sample, &model.profile, scene);
                let is_suspect = is_stuck || model.shift.since().is_some();
                is_healthy = model.extreme.take(sample, is_suspect, &model.profile, scene) && !is_stuck;
            }
            model.hours.hold(sample, is_healthy);
        }
    }

    fn finish(model: Model, now: Millis, scene: &mut Scene<'_>) {
        model.into_episodes().for_each(|episode| episode.resolve(now, now, scene));
    }
}
