//! `limit`: a fixed bound, such as a fuse's rating or a contract's quarter-hour peak.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, MINUTE, Millis, Period, Severity};

use super::{Detector, Episode, Scene};
use crate::cleaning::Sample;
use crate::wording::{length, quantity};

/// A value that hovers at the limit is one alert: it must stay inside this long.
const CALM: Millis = MINUTE;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    min: Option<f64>,
    max: Option<f64>,
    /// Judges the mean of each such stretch of the clock, in place of each reading.
    over: Option<Period>,
    #[serde(default = "critical")]
    severity: Severity,
}

fn critical() -> Severity {
    Severity::Critical
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    /// The stretch being averaged: its start, and the sum and count of its readings.
    stretch: (Millis, f64, u32),
    episode: Option<Box<Episode>>,
    inside_since: Option<Millis>,
}

impl Limit {
    pub fn check(&self) -> Result<(), &'static str> {
        crate::filters::range::check_limits(self.min, self.max)
    }

    /// `time` is when the value began to hold, and `now` the sample that made it known.
    fn judge(&self, watch: &mut Watch, time: Millis, value: f64, now: &Sample, scene: &mut Scene<'_>) {
        let broken = self.max.filter(|&max| value > max).or(self.min.filter(|&min| value < min));
        if let Some(episode) = &mut watch.episode {
            if broken == episode.alert.expected {
                watch.inside_since = None;
                return episode.reach(value, scene);
            }
            let since = *watch.inside_since.get_or_insert(time);
            if broken.is_none() && now.time - since < CALM && !now.covers(CALM) {
                return;
            }
            Self::resolve(watch, since, now.time, scene);
        }
        let Some(limit) = broken else { return };
        let scope = self.over.map_or(String::new(), |over| format!(" over {}", length(over.0)));
        let context = format!("its limit is {}{scope}", quantity(limit, &scene.unit(now)));
        let name = format!("limit {limit}{scope}");
        let episode = Episode::new(&name, AlertKind::Limit, time, &Sample { value, ..*now }, limit, scene);
        watch.episode = Some(episode.showing(context, scene).fire(self.severity, scene));
    }

    fn resolve(watch: &mut Watch, end: Millis, now: Millis, scene: &mut Scene<'_>) {
        watch.inside_since = None;
        if let Some(episode) = watch.episode.take() {
            episode.resolve(end, now, scene);
        }
    }
}

impl Detector for Limit {
    type Memory = Watch;

    fn inspect(&self, watch: &mut Watch, samples: &[Sample], scene: &mut Scene<'_>) {
        for sample in samples.iter().filter(|sample| sample.is_fit_to_judge()) {
            // A reading that covers a whole stretch is its mean already.
            let Some(Period(over)) = self.over.filter(|over| !sample.covers(over.0)) else {
                self.judge(watch, sample.time, sample.value, sample, scene);
                continue;
            };
            let ((start, sum, count), now) = (watch.stretch, sample.time.div_euclid(over) * over);
            if now != start && count > 0 {
                self.judge(watch, start, sum / f64::from(count), sample, scene);
            }
            watch.stretch =
                if now == start { (now, sum + sample.value, count + 1) } else { (now, sample.value, 1) };
        }
    }

    fn finish(mut watch: Watch, now: Millis, scene: &mut Scene<'_>) {
        Self::resolve(&mut watch, now, now, scene);
    }
}
