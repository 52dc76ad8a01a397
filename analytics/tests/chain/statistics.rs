//! Tests of fit, each failing at p < 0.001.

/// By Wilson and Hilferty's cube root, which makes χ² nearly normal.
fn is_likely(chi_square: f64, freedom: f64) -> bool {
    let variance = 2.0 / (9.0 * freedom);
    ((chi_square / freedom).cbrt() - (1.0 - variance)) / variance.sqrt() < 3.09
}

/// Whether the outcomes, each a place in `shares`, came in those shares.
pub fn fits(outcomes: impl IntoIterator<Item = usize>, shares: &[f64]) -> bool {
    let mut counts = vec![0.0; shares.len()];
    outcomes.into_iter().for_each(|outcome| counts[outcome] += 1.0);
    let total: f64 = counts.iter().sum();
    let chi_square = counts
        .iter()
        .zip(shares)
        .map(|(count, share)| (count - total * share).powi(2) / (total * share))
        .sum();
    is_likely(chi_square, shares.len() as f64 - 1.0)
}

pub fn is_uniform(outcomes: impl IntoIterator<Item = usize>, places: usize) -> bool {
    fits(outcomes, &vec![1.0 / places as f64; places])
}

/// The inclusion test: whether each sample is `size` of `positions`, and every position is kept as often.
pub fn includes_evenly(samples: &[Vec<usize>], positions: usize, size: usize) -> bool {
    let mut counts = vec![0.0; positions];
    samples.iter().flatten().for_each(|&position| counts[position] += 1.0);
    let (n, share) = (positions as f64, size as f64 / positions as f64);
    let expected = samples.len() as f64 * share;
    let sum: f64 = counts.iter().map(|count| (count - expected).powi(2) / (expected * (1.0 - share))).sum();
    samples.iter().all(|sample| sample.len() == size) && is_likely(sum * (n - 1.0) / n, n - 1.0)
}

/// Whether so many of `trials` could be a binomial count.
pub fn is_binomial(successes: usize, trials: usize, share: f64) -> bool {
    (successes as f64 - trials as f64 * share).abs() < 3.29 * (trials as f64 * share * (1.0 - share)).sqrt()
}

pub fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (
        mean,
        (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64).sqrt(),
    )
}

/// Whether independent estimates are centred on the truth.
pub fn is_unbiased(estimates: &[f64], truth: f64) -> bool {
    let (mean, deviation) = mean_and_deviation(estimates);
    (mean - truth).abs() <= 3.29 * deviation / (estimates.len() as f64).sqrt() + 1e-9 * truth.abs()
}
