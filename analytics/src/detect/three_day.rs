//! `three_day`: algorithms 1 and 2 of Lipčák et al., doi:10.15439/2019F210.
//!
//! A reading may exceed the mean of its hour on the three days before, weighted by their temperatures,
//! by no more than a margin.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, Flags, HOUR, Millis, SeriesKind, Severity};

use super::consumption::hours::Hours;
use super::past_days::PastDays;
use super::{Detector, Episode, Scene};
use crate::Band;
use crate::cleaning::{Marks, Sample};
use crate::wording::quantity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ThreeDay {
    /// In kW, whatever the series' unit.
    margin: f64,
}

impl Default for ThreeDay {
    fn default() -> Self {
        ThreeDay { margin: 7.0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    hours: Hours,
    weighted: PastDays,
    /// That of the hour in progress.
    threshold: Option<Threshold>,
    previous: Millis,
    episode: Option<Box<Episode>>,
}

/// In the series' own unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Threshold {
    usual: f64,
    margin: f64,
    /// Readings are amounts, and the margin is that of a whole hour.
    is_per_hour: bool,
}

impl Threshold {
    #[inline]
    fn over(&self, interval: Millis) -> f64 {
        self.usual + if self.is_per_hour { self.margin * interval as f64 / HOUR as f64 } else { self.margin }
    }
}

/// The paper's ComputeXT.
fn weight(celsius: f64) -> f64 {
    match celsius {
        5.0..16.0 => 0.8,
        16.0..=24.0 => 1.0,
        _ => 0.6,
    }
}

/// One kW, or one kWh, in the series' unit. A load that states no unit is taken to be in those.
fn kilowatt(scene: &Scene<'_>) -> Option<f64> {
    match scene.series.unit.trim_end_matches('h') {
        "VA" | "var" => Some(1e3),
        "kVA" | "kvar" => Some(1.0),
        "" if scene.is_load() => Some(1.0),
        unit => crate::units::per_kilowatt(unit),
    }
}

impl ThreeDay {
    pub fn check(&self) -> Result<(), &'static str> {
        if (0.0..f64::INFINITY).contains(&self.margin) { Ok(()) } else { Err("`margin` must be 0 or more") }
    }

    /// Algorithm 1, for the hour that `sample` opens.
    #[cold]
    fn open_hour(&self, memory: &mut Thresholds, sample: &Sample, scene: &mut Scene<'_>) {
        let usual = memory.weighted.before(sample.time).iter().sum::<f64>() / 3.0;
        let is_per_hour = scene.series.kind != SeriesKind::Gauge && !sample.marks.contains(Marks::RATE);
        memory.threshold = kilowatt(scene).filter(|_| usual.is_finite()).map(|kilowatt| Threshold {
            usual,
            margin: self.margin * kilowatt,
            is_per_hour,
        });
        if let Some((trace, threshold)) = scene.report.trace.as_mut().zip(memory.threshold) {
            let (time, high) =
                (sample.time.div_euclid(HOUR) * HOUR, threshold.over(sample.time - memory.previous));
            trace.bands.push(Band { series: scene.id, time, low: usual.min(0.0), high });
        }
    }
}

impl Thresholds {
    /// Algorithm 2.
    #[inline]
    fn judge(&mut self, sample: &Sample, scene: &mut Scene<'_>) {
        let threshold = self.threshold.filter(|_| sample.is_fit_to_judge());
        match threshold.map(|threshold| (threshold.usual, threshold.over(sample.time - self.previous))) {
            Some((usual, limit)) if sample.value > limit => return self.exceed(sample, usual, limit, scene),
            Some(_) => {}
            None => scene.report.unjudged += 1,
        }
        if let Some(episode) = self.episode.take() {
            episode.resolve(sample.time, sample.time, scene);
        }
    }

    #[cold]
    fn exceed(&mut self, sample: &Sample, usual: f64, limit: f64, scene: &mut Scene<'_>) {
        scene.flags[sample.row as usize] |= Flags::OUTLIER;
        if let Some(episode) = &mut self.episode {
            return episode.reach(sample.value, scene);
        }
        let limit = quantity(limit, &scene.unit(sample));
        let context = format!("the last three days allow up to {limit} at this hour");
        let episode = Episode::new("three_day", AlertKind::Spike, sample.time, sample, usual, scene);
        self.episode = Some(episode.showing(context, scene).fire(Severity::Warning, scene));
    }
}

impl Detector for ThreeDay {
    type Memory = Thresholds;

    fn inspect(&self, memory: &mut Thresholds, samples: &[Sample], scene: &mut Scene<'_>) {
        for sample in samples.iter().filter(|sample| !sample.value.is_nan()) {
            let mut opens_hour = false;
            while let Some(hour) = memory.hours.advance(sample.time) {
                let weight = scene.weather.at(hour.start + HOUR - 1).map_or(1.0, weight);
                memory.weighted.record(hour.start, hour.mean * weight);
                opens_hour = true;
            }
            if opens_hour {
                self.open_hour(memory, sample, scene);
            }
            memory.judge(sample, scene);
            memory.hours.hold(sample, sample.is_fit_to_judge());
            memory.previous = sample.time;
        }
    }

    fn finish(memory: Thresholds, now: Millis, scene: &mut Scene<'_>) {
        if let Some(episode) = memory.episode {
            episode.resolve(now, now, scene);
        }
    }
}
