//! What a uniform sample says of all the readings in its window.

use std::collections::BTreeMap;
use std::sync::Arc;

use distrs::StudentsT;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bernoulli::{Drawn, Sample};

const MAX_QUANTILES: usize = 100;
/// Fewer values say too little of their own skew for an interval around the mean.
const FEWEST_FOR_MEAN: usize = 30;

/// Of one channel in one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub channel: Arc<str>,
    pub unit: Arc<str>,
    /// The sample's readings that have a value, and those that have none and are left out.
    pub sampled: usize,
    pub missing: usize,
    /// How many readings with a value the window had.
    pub readings: f64,
    /// Absent, as the quantiles are, where there is no value to go by.
    pub mean: Option<Figure>,
    /// In the order that they were asked for.
    pub quantiles: Vec<Quantile>,
    /// An earlier sampler weighted readings of this window. The figures follow its weights and have no
    /// intervals, since weights do not tell its error: it may have kept whole meters.
    #[serde(rename = "weighted")]
    pub is_weighted: bool,
    /// An agent left out readings of a sampled series. Unless it weighted the rest, the figures are of those alone.
    #[serde(rename = "thinned")]
    pub is_thinned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quantile {
    #[serde(rename = "quantile")]
    pub share: f64,
    #[serde(flatten)]
    pub figure: Figure,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Figure {
    pub value: f64,
    /// Both ends count. Absent where the sample cannot support one.
    pub interval: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadRequest {
    #[error("the confidence is {0}, and must be from 0.5 to 0.999")]
    Confidence(f64),
    #[error("a quantile is {0}, and must be from 0 to 1")]
    Quantile(f64),
    #[error("at most {MAX_QUANTILES} quantiles may be asked for")]
    TooManyQuantiles,
}

/// In order of channel and unit. A quantile is the least value that so great a share of the readings do not exceed.
pub fn estimate(sample: &Sample, confidence: f64, quantiles: &[f64]) -> Result<Vec<Estimate>, BadRequest> {
    if !(0.5..=0.999).contains(&confidence) {
        return Err(BadRequest::Confidence(confidence));
    } else if let Some(&share) = quantiles.iter().find(|share| !(0.0..=1.0).contains(*share)) {
        return Err(BadRequest::Quantile(share));
    } else if quantiles.len() > MAX_QUANTILES {
        return Err(BadRequest::TooManyQuantiles);
    }
    let mut groups = BTreeMap::<_, Vec<&Drawn>>::new();
    for drawn in &sample.entries {
        groups.entry((&drawn.series.channel, &drawn.series.unit)).or_default().push(drawn);
    }
    let tail = (1.0 - confidence) / 2.0;
    let figure = |value, interval: Option<_>| {
        let interval = if sample.is_whole() { Some((value, value)) } else { interval };
        Figure { value, interval: interval.filter(|_| !sample.is_weighted) }
    };
    let estimates = groups.into_iter().map(|((channel, unit), group)| {
        let values = Values::of(&group);
        let quantile = |&share| {
            let figure = figure(values.quantile(share)?, values.quantile_interval(share, tail));
            Some(Quantile { share, figure })
        };
        Estimate {
            channel: channel.clone(),
            unit: unit.clone(),
            sampled: values.sorted.len(),
            missing: group.len() - values.sorted.len(),
            readings: values.weight * sample.factor(),
            mean: (values.mean())
                .map(|mean| figure(mean, values.mean_interval(mean, 1.0 / sample.factor(), tail))),
            quantiles: quantiles.iter().filter_map(quantile).collect(),
            is_weighted: sample.is_weighted,
            is_thinned: group.iter().any(|drawn| drawn.series.thinned),
        }
    });
    Ok(estimates.collect())
}

struct Values {
    /// Each with its weight. Intervals take them all to be one.
    sorted: Vec<(f64, f64)>,
    weight: f64,
}

impl Values {
    fn of(group: &[&Drawn]) -> Values {
        let pairs = group.iter().map(|drawn| (drawn.reading.value, drawn.reading.weight));
        let mut sorted: Vec<_> = pairs.filter(|(value, _)| value.is_finite()).collect();
        sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        Values { weight: sorted.iter().fold(0.0, |sum, (_, weight)| sum + weight), sorted }
    }

    fn mean(&self) -> Option<f64> {
        let total: f64 = self.sorted.iter().map(|(value, weight)| value * weight).sum();
        (self.weight > 0.0).then(|| total / self.weight)
    }

    /// Student's, with the correction for a sample that is this `share` of a finite whole. On the side of
    /// a long tail it reaches as far as Hall's cubic, which takes the skew out of the t statistic, says.
    fn mean_interval(&self, mean: f64, share: f64, tail: f64) -> Option<(f64, f64)> {
        let (count, left) = (self.sorted.len() as f64, 1.0 - share);
        // Values that are all the same say nothing of how far off the others may be.
        if self.sorted.len() < FEWEST_FOR_MEAN || self.sorted.first()?.0 == self.sorted.last()?.0 {
            return None;
        }
        let moment =
            |power| self.sorted.iter().map(|(value, _)| (value - mean).powi(power)).sum::<f64>() / count;
        let (variance, t) = (moment(2), StudentsT::ppf(1.0 - tail, count - 1.0));
        let error = (left * variance / (count - 1.0)).sqrt();
        let skew = moment(3) / variance.powf(1.5) / (6.0 * (count * left).sqrt());
        let (bend, shift) = (skew * (2.0 - share), skew * (1.0 - 2.0 * share));
        // This is (root − 1) / bend, in a form that holds with no skew.
        let unbend = |t: f64| {
            let root = (1.0 + 3.0 * bend * (t - shift)).cbrt();
            3.0 * (t - shift) / (root * root + root + 1.0)
        };
        let (low, high) = (mean - error * unbend(t).max(t), mean - error * unbend(-t).min(-t));
        (high - low).is_finite().then_some((low, high))
    }

    fn quantile(&self, share: f64) -> Option<f64> {
        // Seven hundredths of a hundred are seven, whatever the last bit says.
        let (wanted, mut reached) = (share * self.weight * (1.0 - 1e-14), 0.0);
        self.sorted.iter().find_map(|&(value, weight)| {
            reached += weight;
            (weight > 0.0 && reached >= wanted).then_some(value)
        })
    }

    /// Between two of the values, as the count of those below the quantile is binomial whatever their distribution.
    fn quantile_interval(&self, share: f64, tail: f64) -> Option<(f64, f64)> {
        let count = self.sorted.len();
        let from_end = |share| rare_counts(count, share, tail).checked_sub(1);
        let (low, high) = (from_end(share)?, from_end(1.0 - share)?);
        Some((self.sorted.get(low)?.0, self.sorted.iter().nth_back(high)?.0))
    }
}

/// How many of the lowest counts of successes have a chance of at most `tail` together.
fn rare_counts(trials: usize, chance: f64, tail: f64) -> usize {
    // In logarithms, since the first chances are too small for a float.
    let (mut log_chance, mut total) = (trials as f64 * (-chance).ln_1p(), 0.0);
    let is_rare = |&count: &usize| {
        total += log_chance.exp();
        log_chance += ((trials - count) as f64 / (count + 1) as f64 * chance / (1.0 - chance)).ln();
        total <= tail
    };
    (0..trials).take_while(is_rare).count()
}
