//! `kalman`: adds a smoothed channel beside each series, which stays as it is.

pub mod noise;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Flags, Reading, Run, Series, SeriesId};

use self::noise::{Noise, WAVELET_BLOCK};
use crate::chain::{PerSeries, Seed};

/// Readings in one fit of adaptive noise, and between two fits.
const FIT_BLOCK: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kalman {
    noise: Source,
    /// The variance of the true value's change from one reading to the next, and of a reading's error.
    q: f64,
    r: f64,
    /// The true value is `a` times the last, and a reading `h` times the true value.
    a: f64,
    h: f64,
    /// What the new channel's name ends in.
    suffix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Fixed,
    /// R from a wavelet transform of the last block.
    Recommended,
    /// Q and R by likelihood on the last block.
    Adaptive,
}

impl Default for Kalman {
    fn default() -> Self {
        Kalman { noise: Source::Fixed, q: 0.01, r: 0.5, a: 1.0, h: 1.0, suffix: "_kalman".into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Estimate {
    /// `None` if there is no room for another series.
    derived: Option<SeriesId>,
    value: f64,
    variance: f64,
    gain: f64,
    /// The gain has stopped changing, which saves a division for each reading.
    is_settled: bool,
    /// `None` until the first block is in, where it is learned. Readings pass as they are until then.
    noise: Option<Noise>,
    block: Vec<f64>,
    /// Readings to let pass before the next block.
    rest: usize,
    /// The series has the name of what this stage makes, and gives way to that.
    is_replaced: bool,
}

impl Kalman {
    pub fn check(&self) -> Result<(), &'static str> {
        let is_fit = |number: f64| (1e-100..=1e100).contains(&number);
        if !(is_fit(self.r) && (is_fit(self.q) || self.q == 0.0)) {
            Err("`r` must be above zero, and `q` zero or more")
        } else if !(is_fit(self.a.abs()) && is_fit(self.h.abs())) {
            Err("`a` and `h` must be numbers other than zero")
        } else if self.noise != Source::Fixed && (self.a, self.h) != (1.0, 1.0) {
            Err("`a` and `h` need `noise = \"fixed\"`")
        } else if Series::new("meter", &self.suffix, "", Default::default()).check().is_err() {
            Err("`suffix` must be a short text")
        } else {
            Ok(())
        }
    }

    #[inline]
    fn update(&self, estimate: &mut Estimate, reading: f64) {
        let Some(Noise { q, r }) = estimate.noise else {
            estimate.value = reading;
            return;
        };
        if !estimate.is_settled {
            let variance = self.a * self.a * estimate.variance + q;
            let share = variance / (self.h * self.h * variance + r);
            estimate.is_settled =
                (share * r - estimate.variance).abs() <= 1e-6 * share * r * share * self.h * self.h;
            (estimate.gain, estimate.variance) = (share * self.h, share * r);
        }
        estimate.value = self.a * (1.0 - estimate.gain * self.h) * estimate.value + estimate.gain * reading;
    }

    #[cold]
    fn learn(&self, estimate: &mut Estimate) {
        let noise = match estimate.block.first_chunk() {
            Some(block) if self.noise == Source::Recommended => {
                Noise { q: self.q, r: noise::by_wavelet(block) }
            }
            _ => estimate.noise.map_or_else(
                || noise::by_likelihood(&estimate.block),
                |before| noise::by_likelihood_since(&estimate.block, before),
            ),
        };
        if estimate.noise.replace(noise).is_none() {
            estimate.variance = noise.r;
        }
        estimate.is_settled = false;
        estimate.rest = if self.noise == Source::Adaptive { FIT_BLOCK } else { 0 };
        estimate.block.clear();
    }
}

impl PerSeries for Kalman {
    type Memory = Estimate;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, _: Seed) -> Estimate {
        let mut series = catalog[id].clone();
        series.labels.push((Series::DERIVED_FROM.into(), series.channel.to_string()));
        series.channel = format!("{}{}", series.channel, self.suffix).into();
        let is_replaced =
            catalog[id].label(Series::DERIVED_FROM).is_some() && catalog[id].channel.ends_with(&self.suffix);
        let derived =
            catalog[id].label(Series::DERIVED_FROM).is_none().then(|| catalog.intern(series).ok()).flatten();
        let noise = (self.noise == Source::Fixed).then_some(Noise { q: self.q, r: self.r });
        // The first reading must outweigh the starting guess, whatever the size of its error.
        let variance = (2000.0 * self.r / (self.h * self.h)).max(1000.0);
        Estimate {
            derived,
            value: 0.0,
            variance,
            gain: 0.0,
            is_settled: false,
            noise,
            block: Vec::new(),
            rest: 0,
            is_replaced,
        }
    }

    fn pass(&self, estimate: &mut Estimate, run: Run<'_>, out: &mut Columns) {
        if !estimate.is_replaced {
            out.push(run);
        }
        let Some(derived) = estimate.derived else { return };
        let block = if self.noise == Source::Recommended { WAVELET_BLOCK } else { FIT_BLOCK };
        for reading in run.readings() {
            if reading.flags.intersects(Flags::OUT_OF_RANGE | Flags::REPEATED | Flags::LATE)
                || !(-1e100..=1e100).contains(&reading.value)
            {
                continue;
            }
            self.update(estimate, reading.value);
            out.add(Reading { value: estimate.value, flags: Flags::empty(), ..reading });
            if estimate.rest > 0 {
                estimate.rest -= 1;
            } else if self.noise != Source::Fixed {
                estimate.block.push(reading.value);
                if estimate.block.len() == block {
                    self.learn(estimate);
                }
            }
        }
        out.end_run(derived);
    }
}
