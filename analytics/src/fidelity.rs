//! How well a sample keeps a series' distribution and shape.

use wattmesh_protocol::{HOUR, Millis, Reading};

const BINS: usize = 20;
const MAX_SEGMENTS: usize = 200;
/// A segment is long enough for this many sampled readings.
const KEPT_PER_SEGMENT: f64 = 4.0;

/// Each is zero for a perfect sample.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    /// The error of the mean, in standard deviations.
    pub mean: f64,
    /// The Jensen–Shannon divergence of the histograms, in bits.
    pub divergence: f64,
    /// The root mean square distance between piecewise averages, in standard deviations.
    pub shape: f64,
}

impl Loss {
    pub fn average(losses: &[Loss]) -> Loss {
        let of = |part: fn(&Loss) -> f64| losses.iter().map(part).sum::<f64>() / losses.len() as f64;
        Loss {
            mean: of(|loss| loss.mean),
            divergence: of(|loss| loss.divergence),
            shape: of(|loss| loss.shape),
        }
    }

    /// The three as one number, where `usual` scores 1.
    pub fn relative_to(self, usual: Loss) -> f64 {
        let ratio = |own: f64, usual: f64| if usual > 0.0 { own / usual } else { 1.0 };
        (ratio(self.mean, usual.mean)
            + ratio(self.divergence, usual.divergence)
            + ratio(self.shape, usual.shape))
            / 3.0
    }
}

/// What samples of one series are compared with.
#[derive(Debug)]
pub struct Original {
    is_counter: bool,
    deviation: f64,
    /// Where one bin of values, or one segment of time, ends and the next begins.
    edges: Vec<f64>,
    cuts: Vec<Millis>,
    whole: Sketch,
}

#[derive(Debug, Default)]
struct Sketch {
    mean: f64,
    shares: Vec<f64>,
    averages: Vec<f64>,
}

impl Original {
    /// `None` if the series never changes, or is too short for a sample at this rate to say anything.
    pub fn new(readings: &[Reading], is_counter: bool, rate: f64) -> Option<Original> {
        let levels = levels(readings, is_counter);
        let segments = ((levels.len() as f64 * rate / KEPT_PER_SEGMENT) as usize).min(MAX_SEGMENTS);
        let mut values: Vec<f64> = levels.iter().map(|level| level.value).collect();
        let deviation = variance(&values).sqrt();
        values.sort_by(f64::total_cmp);
        if segments == 0 || values.first() == values.last() || !deviation.is_normal() {
            return None;
        }
        let edges = (1..BINS).map(|bin| values[bin * values.len() / BINS]).collect();
        let cuts = (1..segments).map(|segment| levels[segment * levels.len() / segments].time).collect();
        let original = Original { is_counter, deviation, edges, cuts, whole: Sketch::default() };
        Some(Original { whole: original.sketch(&levels), ..original })
    }

    pub fn loss(&self, sample: &[Reading]) -> Loss {
        let levels = levels(sample, self.is_counter);
        if levels.is_empty() {
            return Loss { mean: 1.0, divergence: 1.0, shape: 1.0 };
        }
        let (whole, part) = (&self.whole, self.sketch(&levels));
        let bits =
            |own: f64, other: f64| if own > 0.0 { own * (2.0 * own / (own + other)).log2() } else { 0.0 };
        let shares = whole.shares.iter().zip(&part.shares);
        let squares =
            whole.averages.iter().zip(&part.averages).map(|(a, b)| ((a - b) / self.deviation).powi(2));
        Loss {
            mean: (whole.mean - part.mean).abs() / self.deviation,
            divergence: shares.map(|(&p, &q)| (bits(p, q) + bits(q, p)) / 2.0).sum::<f64>().max(0.0),
            shape: (squares.sum::<f64>() / whole.averages.len() as f64).sqrt(),
        }
    }

    fn sketch(&self, levels: &[Reading]) -> Sketch {
        let total: f64 = levels.iter().map(|level| level.weight).sum();
        let (mut shares, mut segments) = (vec![0.0; BINS], vec![(0.0, 0.0); self.cuts.len() + 1]);
        for &Reading { time, value, weight, .. } in levels {
            // A value that many readings share is a bin's edge several times over, and gets a bin to itself.
            let (below, up_to) = (
                self.edges.partition_point(|edge| *edge < value),
                self.edges.partition_point(|edge| *edge <= value),
            );
            shares[(below + up_to).div_ceil(2)] += weight / total;
            let (sum, weights) = &mut segments[self.cuts.partition_point(|cut| *cut <= time)];
            (*sum, *weights) = (*sum + value * weight, *weights + weight);
        }
        let mean = segments.iter().map(|(sum, _)| sum).sum::<f64>() / total;
        // Where a sample has nothing, its reader goes by what came before.
        let averages = segments.into_iter().scan(mean, |last, (sum, weights)| {
            *last = if weights > 0.0 { sum / weights } else { *last };
            Some(*last)
        });
        Sketch { mean, shares, averages: averages.collect() }
    }
}

/// In order of time. A running total is judged by its rate from each reading to the next.
fn levels(readings: &[Reading], is_counter: bool) -> Vec<Reading> {
    let mut levels: Vec<_> = readings.iter().copied().filter(|reading| reading.value.is_finite()).collect();
    levels.sort_by_key(|reading| reading.time);
    if !is_counter {
        return levels;
    }
    let steps = levels.array_windows().filter(|[from, to]| to.time > from.time && to.value >= from.value);
    let rate = |[from, to]: &[Reading; 2]| {
        let hours = (to.time - from.time) as f64 / HOUR as f64;
        Reading { value: (to.value - from.value) / hours, weight: hours, ..*from }
    };
    steps.map(rate).collect()
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn variance(values: &[f64]) -> f64 {
    let centre = mean(values.iter().copied());
    mean(values.iter().map(|value| (value - centre).powi(2)))
}

/// Whether the values have a period that shares a factor with `every`, so that a systematic sample depends on
/// where it starts. It is an analysis of variance among the starts, with a bound that chance all but never passes.
pub fn aliases(values: &[f64], every: usize) -> bool {
    let rounds = values.len() / every;
    if every < 2 || rounds < 4 {
        return false;
    }
    let values = &values[..rounds * every];
    let means: Vec<_> =
        (0..every).map(|start| mean(values[start..].iter().copied().step_by(every))).collect();
    let (between, freedom) = (variance(&means), (every - 1) as f64);
    let by_chance = (variance(values) - between).max(0.0) * freedom / (values.len() - every) as f64;
    values.iter().any(|value| *value != values[0])
        && between > by_chance * (1.0 + 8.0 * (2.0 / freedom).sqrt())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use wattmesh_protocol::Flags;

    use super::*;
    use crate::chain::Random;

    fn hourly(values: impl IntoIterator<Item = f64>) -> Vec<Reading> {
        let reading =
            |(hour, value)| Reading { time: hour * HOUR, value, flags: Flags::empty(), weight: 1.0 };
        (0..).zip(values).map(reading).collect()
    }

    fn noise(seed: u64, count: usize) -> Vec<f64> {
        let mut random = Random::seed_from_u64(seed);
        (0..count).map(|_| random.random()).collect()
    }

    #[test]
    fn the_whole_loses_nothing_and_any_part_a_bounded_amount() {
        for (seed, is_counter) in (0..20).zip([false, true].into_iter().cycle()) {
            let whole = hourly(noise(seed, 200 + 50 * seed as usize));
            let original = Original::new(&whole, is_counter, 0.1).unwrap();
            assert_eq!(original.loss(&whole), Loss::default());
            for kept in [0, 1, 30] {
                let Loss { mean, divergence, shape } = original.loss(&whole[..kept]);
                assert!(
                    mean.is_finite() && shape > 0.0 && divergence > 0.0 && divergence <= 1.0,
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn half_of_a_step_has_the_losses_worked_out_by_hand() {
        let whole = hourly([[0.0; 40], [2.0; 40]].concat());
        let loss = Original::new(&whole, false, 0.1).unwrap().loss(&whole[..40]);
        assert_eq!((loss.mean, loss.shape), (1.0, 2f64.sqrt()));
        assert!((loss.divergence - 0.311_278).abs() < 1e-6, "{loss:?}");
    }

    #[test]
    fn a_constant_a_steady_counter_and_a_short_series_are_not_judged() {
        assert!(Original::new(&hourly([0.1; 500]), false, 0.1).is_none());
        assert!(Original::new(&hourly((0..500).map(f64::from)), true, 0.1).is_none());
        assert!(Original::new(&hourly(noise(1, 39)), false, 0.1).is_none());
    }

    #[test]
    fn only_a_period_that_shares_a_factor_aliases() {
        for seed in 0..20 {
            let noise = noise(seed, 3000);
            let daily: Vec<_> =
                (noise.iter().zip(0..)).map(|(noise, i)| noise + f64::from(i % 24 == 7)).collect();
            assert_eq!(
                [24, 12, 8, 7, 25].map(|every| aliases(&daily, every)),
                [true, true, true, false, false]
            );
            assert!(!aliases(&noise, 10) && !aliases(&[0.1; 3000], 10), "seed {seed}");
        }
    }
}
