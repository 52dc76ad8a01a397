//! Spikes and dropouts: single readings far outside all that the series routinely does.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, HOUR, Millis, Severity};

use super::profile::Profile;
use crate::cleaning::Sample;
use crate::detect::routine::{Bounds, Routine};
use crate::detect::{Episode, Scene};
use crate::wording::between;

/// A level that stays out of range this long has moved there. A dead meter is no level, and waits far longer.
const MOVED_AFTER: Millis = 5 * DAY;
/// A dropout that is back within this long is a flickering one, and resolves only after as long a calm.
const FLICKER: Millis = 3 * HOUR;
/// A reading this many times the bound is a dropout too, if it is below this share of what its hour usually has.
const SHALLOW: f64 = 2.0;
const OF_ITS_HOUR: f64 = 0.2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extreme {
    routine: Routine,
    /// Today's: what is worth a closer look.
    bounds: Option<Bounds>,
    /// While readings are out of bounds, the values that end that.
    normal: Option<Bounds>,
    /// When a dropout last ended, and whether the open one came soon after another.
    recovered: Option<Millis>,
    flickers: bool,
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
            self.bounds = self.work_out_bounds(scene);
        }
        if self.episode.is_some() || self.bounds.is_some_and(|bounds| !bounds.hold(sample.value)) {
            self.follow(sample, scene);
            if self.normal.is_none() {
                self.judge(sample, profile, scene);
            }
        }
        if !is_suspect {
            // In its first week, a deep trough that is not zero is as likely to be its first weekend.
            let is_faulty = self.normal.is_some() && (self.routine.is_seasoned() || sample.value == 0.0);
            self.routine.note(sample.value, is_faulty);
        }
        // Only a meter that is all but dead says nothing about the level of its load.
        self.normal.is_none() || !self.routine.is_seasoned() || sample.value > 0.1 * self.routine.floor()
    }

    /// `sigma` watches a young series, but cannot see a dead meter in a load that swings widely.
    fn work_out_bounds(&self, scene: &Scene<'_>) -> Option<Bounds> {
        let (bounds, low) = (self.routine.bounds(scene), f64::from(self.routine.usual().low));
        let has_floor = scene.is_load() && bounds.low > 0.0;
        if self.routine.is_seasoned() {
            return Some(Bounds { low: if has_floor { SHALLOW * bounds.low } else { bounds.low }, ..bounds });
        }
        let is_known = has_floor && self.routine.knows_a_day() && !scene.is_export();
        is_known.then(|| Bounds { low: bounds.low.min(0.1 * low), high: f64::INFINITY })
    }

    /// Carries the open alert on, or ends it.
    #[cold]
    fn follow(&mut self, &Sample { time, value, .. }: &Sample, scene: &mut Scene<'_>) {
        let Some(episode) = &mut self.episode else { return };
        let (is_high, age) = (episode.is_high(), time - episode.alert.start);
        if self.normal.is_some_and(|normal| if is_high { value > normal.high } else { value < normal.low }) {
            episode.reach(value, scene);
            let unbroken = age.min(self.recovered.map_or(age, |recovered| time - recovered));
            // A meter that keeps coming back is alive.
            if age >= MOVED_AFTER && (is_high || !scene.is_load() || unbroken < FLICKER) {
                self.normal = None;
                self.episode.take().into_iter().for_each(|episode| episode.accept(time, scene));
                self.relearn();
            } else if unbroken >= DAY && !is_high {
                episode.escalate(Severity::Critical, time, scene);
            }
            return;
        }
        if self.normal.take().is_some() && (!is_high || self.flickers) {
            self.recovered = Some(time);
        }
        let end = self.recovered.filter(|_| !is_high || self.flickers).unwrap_or(time);
        let has_crossed =
            self.bounds.is_some_and(|bounds| if is_high { value < bounds.low } else { value > bounds.high });
        if !self.flickers || has_crossed || time - end >= FLICKER {
            self.resolve(end, time, scene);
        }
    }

    fn resolve(&mut self, end: Millis, now: Millis, scene: &mut Scene<'_>) {
        self.normal = None;
        self.episode.take().into_iter().for_each(|episode| episode.resolve(end, now, scene));
    }

    #[cold]
    fn judge(&mut self, sample: &Sample, profile: &Profile, scene: &mut Scene<'_>) {
        let Sample { time, value, .. } = *sample;
        let Some(bounds) = self.bounds.filter(|bounds| !bounds.hold(value)) else { return };
        let usual = self.routine.usual();
        if self.routine.is_seasoned()
            && scene.is_load()
            && (bounds.low / SHALLOW..bounds.low).contains(&value)
        {
            // Only in a load that is steady through its day, and not one that switches on and off.
            let (expected, lowest) = (profile.expected(time), self.routine.floor());
            if !(value < OF_ITS_HOUR * expected && lowest > 0.1 * expected) {
                return;
            }
        }
        let (low, high) = (f64::from(usual.low), f64::from(usual.high));
        // Halfway back, so that a value that hovers at the bound is one alert.
        let before = self.routine.before_today();
        let (least, most) = (f64::from(before.low).max(bounds.low), f64::from(before.high).min(bounds.high));
        self.normal = Some(Bounds { low: (bounds.low + least) / 2.0, high: (bounds.high + most) / 2.0 });
        let kind = if value > bounds.high { AlertKind::Spike } else { AlertKind::Dropout };
        let is_familiar = if kind == AlertKind::Spike {
            self.routine.has_seen(value)
        } else {
            self.routine.note_dip(value)
        };
        if kind == AlertKind::Dropout && is_familiar {
            self.bounds = self.work_out_bounds(scene).map(|new| Bounds { low: new.low, ..bounds });
        }
        if self.episode.is_some() {
            return;
        }
        // A level that drifts out of its range crosses the bound many times on the way.
        let drifts = !scene.is_load() && (value - bounds.high).max(bounds.low - value) < most - least;
        self.flickers = drifts
            || (kind == AlertKind::Dropout
                && self.recovered.is_some_and(|recovered| time - recovered < FLICKER));

        let (unit, band) =
            (scene.unit(sample), profile.band(time).filter(|(low, high)| !(*low..=*high).contains(&value)));
        let (when, (low, high)) = band.map_or(
            ("", (if low <= value && value < high { self.routine.floor() } else { low }, high)),
            |band| (if sample.covers(6 * HOUR) { " on this day" } else { " at this hour" }, band),
        );
        let context = format!("it is usually {}{when}", between(low, high, &unit));
        let expected = profile.expected(time).max(low).min(high);
        let episode =
            Episode::new("consumption", kind, time, sample, expected, scene).showing(context, scene);
        self.episode =
            Some(episode.fire(if is_familiar { Severity::Info } else { Severity::Warning }, scene));
    }
}
