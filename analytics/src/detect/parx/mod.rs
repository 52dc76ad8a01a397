//! `parx`: the periodic autoregression with outdoor temperature of Liu and Nielsen, learned online.
//!
//! Each hour of the day has its own `regression`, which predicts the hour's mean, and its own `errors`,
//! which say how far off is too far. An hour is judged before it is learned from.

mod errors;
mod regression;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{AlertKind, DAY, HOUR, Millis, Period, Severity};

use self::errors::{Errors, MAX_EPSILON};
use self::regression::Regression;
use super::consumption::hours::{Hour, Hours};
use super::past_days::PastDays;
use super::{Detector, Episode, Scene};
use crate::Band;
use crate::cleaning::Sample;
use crate::wording::between;

/// Days learned before the first prediction, and then errors seen before the first judgement.
const WARM_UP: u16 = 10;
/// An anomaly is learned as if it were just tolerable, or it would echo through the next forecasts.
/// On this day in a row it is a change, and is learned as it is.
const CHANGE_FROM: u8 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parx {
    /// The density below which an error is an anomaly.
    epsilon: f64,
    /// The age at which a day counts for 1/e of today.
    memory: Period,
}

impl Default for Parx {
    fn default() -> Self {
        Parx { epsilon: 0.05, memory: Period(90 * DAY) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fits {
    hours: Hours,
    past: PastDays,
    by_hour: [Fit; 24],
    /// Those of the hour in progress.
    readings: u64,
    episode: Option<Box<Episode>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Fit {
    regression: Regression,
    errors: Errors,
    odd_days: u8,
}

#[derive(Clone, Copy)]
struct Forecast {
    expected: f64,
    tolerance: f64,
}

impl Forecast {
    /// The tolerable value that is closest to this one.
    fn nearest(self, value: f64) -> f64 {
        value.max(self.expected - self.tolerance).min(self.expected + self.tolerance)
    }

    /// As it is shown: a load does not go below zero.
    fn band(self) -> (f64, f64) {
        let low = self.expected - self.tolerance;
        (if self.expected >= 0.0 { low.max(0.0) } else { low }, self.expected + self.tolerance)
    }
}

/// A missing day is taken to have been like the others.
fn fill(days: [f64; 3]) -> Option<[f64; 3]> {
    let other = days.into_iter().find(|day| day.is_finite())?;
    Some(days.map(|day| if day.is_finite() { day } else { other }))
}

impl Parx {
    pub fn check(&self) -> Result<(), &'static str> {
        if !(self.epsilon > 0.0 && self.epsilon <= MAX_EPSILON) {
            return Err("`epsilon` must be above 0 and at most 0.1");
        }
        if self.memory.0 < 14 * DAY { Err("`memory` must be 14 days or more") } else { Ok(()) }
    }

    /// Returns what was forecast for the hour before it was learned.
    fn learn(&self, fits: &mut Fits, hour: Hour, celsius: Option<f64>) -> Option<Forecast> {
        let Fit { regression, errors, odd_days } =
            &mut fits.by_hour[hour.start.div_euclid(HOUR).rem_euclid(24) as usize];
        let Some(days) = fill(fits.past.before(hour.start)).filter(|_| hour.mean.is_finite()) else {
            fits.past.record(hour.start, hour.mean);
            return None;
        };
        let (terms, keep) = (regression.terms(days, celsius), libm::exp(-DAY as f64 / self.memory.0 as f64));
        let coefficients = (regression.days >= WARM_UP).then(|| regression.coefficients()).flatten();
        let expected = coefficients.map(|fit| fit.dot(&terms)).filter(|expected| expected.is_finite());
        let forecast = expected
            .filter(|_| errors.days >= WARM_UP)
            .map(|expected| Forecast { expected, tolerance: errors.tolerance(self.epsilon) });
        if let Some(expected) = expected {
            // A steady series' last digit is no error.
            let least = (0.01 * regression.level().abs()).max(0.001);
            errors.learn((hour.mean - expected).abs().max(least), keep);
        }
        let tolerable = forecast.map_or(hour.mean, |forecast| forecast.nearest(hour.mean));
        *odd_days = if tolerable == hour.mean { 0 } else { odd_days.saturating_add(1) };
        let value = if *odd_days < CHANGE_FROM { tolerable } else { hour.mean };
        regression.learn(&terms, value, keep);
        fits.past.record(hour.start, value);
        forecast
    }

    #[cold]
    fn close_hour(&self, fits: &mut Fits, hour: Hour, now: &Sample, scene: &mut Scene<'_>) {
        let forecast = self.learn(fits, hour, scene.weather.at(hour.start + HOUR - 1));
        let readings = std::mem::take(&mut fits.readings);
        scene.report.unjudged += if forecast.is_none() { readings } else { 0 };
        if let Some((trace, (low, high))) = scene.report.trace.as_mut().zip(forecast.map(Forecast::band)) {
            trace.bands.push(Band { series: scene.id, time: hour.start, low, high });
        }
        let broken = forecast.filter(|forecast| forecast.nearest(hour.mean) != hour.mean);
        let is_high = broken.map(|forecast| hour.mean > forecast.expected);
        if let Some(episode) = fits.episode.take_if(|episode| Some(episode.is_high()) != is_high) {
            episode.resolve(hour.start, now.time, scene);
        }
        match (&mut fits.episode, broken) {
            (Some(episode), _) => episode.reach(hour.mean, scene),
            (None, Some(forecast)) => fits.episode = Some(fire(hour, forecast, now, scene)),
            (None, None) => {}
        }
    }
}

fn fire(hour: Hour, forecast: Forecast, now: &Sample, scene: &mut Scene<'_>) -> Box<Episode> {
    let kind = if hour.mean > forecast.expected { AlertKind::Surge } else { AlertKind::UnderReading };
    let (low, high) = forecast.band();
    let context = format!("the forecast for this hour was {}", between(low, high, &scene.unit(now)));
    Episode::new("parx", kind, hour.start, &Sample { value: hour.mean, ..*now }, forecast.expected, scene)
        .showing(context, scene)
        .fire(Severity::Warning, scene)
}

impl Detector for Parx {
    type Memory = Fits;

    fn inspect(&self, fits: &mut Fits, samples: &[Sample], scene: &mut Scene<'_>) {
        for sample in samples.iter().filter(|sample| !sample.value.is_nan()) {
            while let Some(hour) = fits.hours.advance(sample.time) {
                self.close_hour(fits, hour, sample, scene);
            }
            fits.hours.hold(sample, sample.is_fit_to_judge());
            fits.readings += 1;
        }
    }

    fn finish(fits: Fits, now: Millis, scene: &mut Scene<'_>) {
        if let Some(episode) = fits.episode {
            episode.resolve(now, now, scene);
        }
    }
}
