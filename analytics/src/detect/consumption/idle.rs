//! Nothing at hours when there is nearly always something.
//!
//! This is the dropout of a series that touches zero every night, such as solar export or a pump.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, HOUR, Millis, Severity};

use super::hours::Hour;
use super::profile::{Nature, Profile};
use crate::cleaning::Sample;
use crate::detect::{Episode, Scene};
use crate::wording::{length, name, quantity};

/// An hour is a busy one if it had something on this share of days. A working week stays below it.
const BUSY: f64 = 0.85;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Idle {
    /// When the first busy hour passed with nothing, and how many have since.
    missed: Option<(Millis, u32)>,
    pub episode: Option<Box<Episode>>,
}

impl Idle {
    pub fn since(&self) -> Option<Millis> {
        self.episode.as_ref().map(|episode| episode.alert.start)
    }

    /// Says whether the hour is under an alert.
    pub fn take(&mut self, hour: Hour, profile: &Profile, now: &Sample, scene: &mut Scene<'_>) -> bool {
        let Some(baseline) = profile.baseline.filter(|_| !hour.mean.is_nan()) else {
            return self.episode.is_some();
        };
        // Clouds can take a day's export, and a house can use up two.
        let (is_something, patience): (&dyn Fn(f64) -> bool, u32) = match baseline.nature {
            Nature::Net => (&|mean| mean < 0.0, 12),
            Nature::Export => (&|mean| mean > 0.01 * baseline.peak, 8),
            Nature::Load if !baseline.has_base_load() => (&|mean| mean > 0.02 * baseline.peak, 4),
            Nature::Load | Nature::Level => (&|_| true, 0),
        };
        // A trickle is no recovery.
        let is_a_trickle =
            self.episode.is_some() && baseline.nature != Nature::Net && hour.mean < 0.1 * baseline.peak;
        if is_something(hour.mean) && !is_a_trickle {
            self.missed = None;
            self.episode.take().into_iter().for_each(|episode| episode.resolve(hour.start, now.time, scene));
        } else if self.episode.is_none() && profile.share(hour.start, is_something) >= BUSY {
            let (start, hours) = self.missed.get_or_insert((hour.start, 0));
            *hours += 1;
            if *hours >= patience {
                self.episode =
                    Some(open(*start, hour, baseline.nature, profile.expected(hour.start), now, scene));
            }
        }
        self.episode.is_some()
    }
}

fn open(
    start: Millis,
    hour: Hour,
    nature: Nature,
    expected: f64,
    now: &Sample,
    scene: &mut Scene<'_>,
) -> Box<Episode> {
    let (kind, verb) = if nature == Nature::Load {
        (AlertKind::Dropout, "used")
    } else {
        (AlertKind::ExportStopped, "exported")
    };
    let (lasted, usual) = (length(hour.start + HOUR - start), quantity(expected, &scene.unit(now)));
    let message = format!(
        "{} has {verb} next to nothing for over {lasted}; it usually reads {usual} at this hour",
        name(scene.series)
    );
    let episode = Episode::new("idle", kind, start, &Sample { value: hour.mean, ..*now }, expected, scene);
    episode.saying(message).fire(Severity::Warning, scene)
}
