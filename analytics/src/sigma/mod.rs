//! `sigma`: flags readings outside mean ± kσ of the recent past, and makes one alert of each run.

mod episode;
mod window;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Flags, HOUR, MINUTE, Millis, Outlier, Pace, Period, Rate, RunMut, Series};

use self::episode::Episode;
use self::window::{BUCKETS, Window};
use crate::Report;

/// Outliers reported one by one, per series and by event time. The rest are only flagged.
const OUTLIER_RATE: Rate = Rate { every: MINUTE, burst: 10 };
/// Larger values count as this large, so that their squares stay finite.
const LARGEST: f64 = 1e100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sigma {
    k: f64,
    window: Period,
    /// The window reaches back further when it needs to for this many readings.
    min_readings: u32,
    /// Readings needed before any is judged.
    warm_up: u32,
    min_sigma: Option<f64>,
}

impl Default for Sigma {
    fn default() -> Self {
        Sigma { k: 4.0, window: Period(HOUR), min_readings: 60, warm_up: 20, min_sigma: None }
    }
}

/// What `sigma` remembers of one series.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recent {
    window: Window,
    newest: Millis,
    seen: u32,
    episode: Option<Box<Episode>>,
    outliers: Pace,
}

/// The values that are normal at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Band {
    mean: f64,
    sigma: f64,
    k: f64,
}

impl Band {
    /// 1 above the band, −1 below it, and 0 inside.
    fn side(&self, value: f64) -> i8 {
        let distance = value - self.mean;
        if distance.abs() > self.k * self.sigma { distance.signum() as i8 } else { 0 }
    }
}

impl Sigma {
    pub fn check(&self) -> Result<(), &'static str> {
        if !(self.k > 0.0 && self.k.is_finite()) {
            Err("`k` must be above zero")
        } else if !(2..=10_000).contains(&self.min_readings) {
            Err("`min_readings` must be from 2 to 10000")
        } else if self.warm_up < 2 {
            Err("`warm_up` must be 2 or more")
        } else if !self.min_sigma.is_none_or(|floor| (0.0..f64::INFINITY).contains(&floor)) {
            Err("`min_sigma` must be zero or more")
        } else {
            Ok(())
        }
    }

    pub fn inspect(&self, recent: &mut Recent, series: &Series, run: &mut RunMut<'_>, report: &mut Report) {
        let (bucket_width, least) = (self.window.0 / BUCKETS, f64::from(self.min_readings));
        for (time, value, flags) in run.iter() {
            if flags.intersects(Flags::OUT_OF_RANGE | Flags::REPEATED | Flags::LATE) || value.is_nan() {
                continue;
            }
            if time < recent.newest {
                recent.finish(report);
            }
            recent.newest = time;
            recent.window.slide(time - self.window.0, least);
            let bounded = value.clamp(-LARGEST, LARGEST);
            if recent.seen < self.warm_up {
                recent.seen += 1;
            } else if (recent.episode.is_some() || recent.window.is_outside(bounded, self.k))
                && self.judge(recent, series, time, value, report)
            {
                *flags |= Flags::OUTLIER;
            }
            recent.window.push(time, bounded, bucket_width);
        }
    }

    /// Whether the reading is an outlier once the floor on σ is applied.
    #[cold]
    fn judge(
        &self,
        recent: &mut Recent,
        series: &Series,
        time: Millis,
        value: f64,
        report: &mut Report,
    ) -> bool {
        let mean = recent.window.mean();
        // Without a floor, the last digit of a steady series would be an outlier.
        let floor = self.min_sigma.unwrap_or((0.01 * mean.abs()).max(0.001));
        let band = Band { mean, sigma: recent.window.sigma().max(floor), k: self.k };

        if let Some(ended) = recent.episode.take_if(|episode| !episode.goes_on(self, band, time, value)) {
            report.findings.alerts.push(ended.resolve(time));
        }
        if band.side(value) == 0 {
            return false;
        }
        if recent.episode.is_none() {
            let episode = Episode::open(series, band, time, value);
            report.findings.alerts.push(episode.alert().clone());
            recent.episode = Some(Box::new(episode));
        }
        report.outliers += 1;
        if recent.outliers.allows(OUTLIER_RATE, time) {
            let (meter, channel, unit) = (series.meter.clone(), series.channel.clone(), series.unit.clone());
            report.findings.outliers.push(Outlier {
                meter,
                channel,
                unit,
                time,
                value,
                mean,
                sigma: band.sigma,
            });
        }
        true
    }
}

impl Recent {
    /// Forgets the past and resolves any open alert: the stage is gone, or the series' clock went back.
    pub fn finish(&mut self, report: &mut Report) {
        let Recent { episode, newest, .. } = std::mem::take(self);
        report.findings.alerts.extend(episode.map(|episode| episode.resolve(newest)));
    }
}
