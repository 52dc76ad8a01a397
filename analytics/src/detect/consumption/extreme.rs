//! Spikes and dropouts: single readings far outside all that the series routinely does.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, Millis, Severity};

use super::profile::Profile;
use crate::cleaning::Sample;
use crate::detect::routine::{Bounds, Routine};
use crate::detect::{Episode, Scene};
use crate::wording::between;

/// A level that stays out of range this long has moved there. A dropout is no level, and waits far longer.
const MOVED_AFTER: Millis = 7 * DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extreme {
    routine: Routine,
    /// Today's, once the series is seasoned. Until then `sigma` watches it.
    bounds: Option<Bounds>,
    /// While an alert is open, the values that end it.
    normal: Bounds,
    pub episode: Option<Box<Episode>>,
}

impl Extreme {
    pub fn dropped_since(&self) -> Option<Millis> {
        self.episode.as_ref().filter(|episode| !episode.is_high()).map(|episode| episode.alert.start)
    }

    pub fn relearn(&mut self) {
        self.routine.relearn();
        self.bounds = None;
    }

    /// Says whether the reading may count towards its hour. `is_suspect` keeps it from being learned.
    #[inline]
    pub fn take(
        &mut self,
        sample: &Sample,
        is_suspect: bool,
        profile: &Profile,
        scene: &mut Scene<'_>,
    ) -> bool {
        if self.routine.turn(sample.time) {
            self.bounds = self.routine.is_seasoned().then(|| self.routine.bounds(scene));
        }
        if self.episode.is_some() || self.bounds.is_some_and(|bounds| !bounds.hold(sample.value)) {
            self.judge(sample, profile, scene);
        }
        if !is_suspect {
            self.routine.note(sample.value, self.episode.is_some());
        }
        // Only a meter that is all but dead says nothing about the level of its load.
        self.episode.is_none() || sample.value > 0.1 * self.routine.floor()
    }

    #[cold]
    fn judge(&mut self, sample: &Sample, profile: &Profile, scene: &mut Scene<'_>) {
        let Sample { time, value, .. } = *sample;
        if let Some(episode) = &mut self.episode {
            let (is_high, age) = (episode.is_high(), time - episode.alert.start);
            let goes_on = if is_high { value > self.normal.high } else { value < self.normal.low };
            let has_moved = age >= MOVED_AFTER && (is_high || !scene.is_load());
            if goes_on && !has_moved {
                episode.reach(value, scene);
                if age >= DAY && !is_high {
                    episode.escalate(Severity::Critical, time, scene);
                }
                return;
            }
            self.episode.take().into_iter().for_each(|episode| episode.resolve(time, time, scene));
            if goes_on {
                return self.relearn();
            }
        }
        let Some(bounds) = self.bounds.filter(|bounds| !bounds.hold(value)) else { return };
        let usual = self.routine.usual();
        let (low, high) = (f64::from(usual.low), f64::from(usual.high));
        // Halfway back, so that a value that hovers at the bound is one alert.
        self.normal =
            Bounds { low: (bounds.low + low.max(bounds.low)) / 2.0, high: (bounds.high + high) / 2.0 };
        let kind = if value > bounds.high { AlertKind::Spike } else { AlertKind::Dropout };
        let is_familiar = if kind == AlertKind::Spike {
            self.routine.has_seen(value)
        } else {
            self.routine.note_dip(value)
        };
        self.bounds = Some(self.routine.bounds(scene));
        let unit = scene.unit(sample);
        let (context, expected) =
            match profile.band(time).filter(|(low, high)| !(*low..=*high).contains(&value)) {
                Some((low, high)) => (
                    format!("it is usually {} at this hour", between(low, high, &unit)),
                    profile.expected(time).max(low).min(high),
                ),
                None => (format!("it is usually {}", between(low, high, &unit)), (low + high) / 2.0),
            };
        let episode =
            Episode::new("consumption", kind, time, sample, expected, scene).showing(context, scene);
        self.episode =
            Some(episode.fire(if is_familiar { Severity::Info } else { Severity::Warning }, scene));
    }
}
