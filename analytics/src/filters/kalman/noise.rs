//! Estimates a Kalman filter's noise from readings, for a value that wanders and is measured with error.

use serde::{Deserialize, Serialize};

pub const WAVELET_BLOCK: usize = 128;
/// Keeps a gain defined on readings that never change.
const LEAST: f64 = 1e-200;
/// Ratios tried side by side, which the processor does in step.
const LANES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    /// The variance of the true value's change from one reading to the next.
    pub q: f64,
    /// The variance of a reading's error.
    pub r: f64,
}

/// R, as what a periodic four-tap Daubechies transform leaves outside its coarsest quarter. The transform
/// keeps sums of squares, so the residuals' is that of the two finest levels and needs no way back.
pub fn by_wavelet(block: &[f64; WAVELET_BLOCK]) -> f64 {
    let root = 3f64.sqrt();
    let [a, b, c, d] = [1.0 + root, 3.0 + root, 3.0 - root, 1.0 - root].map(|tap| tap / 32f64.sqrt());
    let (mut smooth, mut squares) = (*block, 0.0);
    for length in [WAVELET_BLOCK, WAVELET_BLOCK / 2] {
        let input = smooth;
        for (index, coarse) in smooth[..length / 2].iter_mut().enumerate() {
            let [w, x, y, z] = [0, 1, 2, 3].map(|tap| input[(2 * index + tap) & (length - 1)]);
            *coarse = a * w + b * x + c * y + d * z;
            squares += (d * w - c * x + b * y - a * z).powi(2);
        }
    }
    (squares / (WAVELET_BLOCK - WAVELET_BLOCK / 4) as f64).max(LEAST)
}

/// The likeliest Q and R. It searches ln(Q/R) from −14 to 14 on a grid, and then around the best point.
pub fn by_likelihood(readings: &[f64]) -> Noise {
    // A short block cannot tell finer steps apart.
    let steps: &[f64] = if readings.len() < 1000 { &[4.0, 1.0] } else { &[4.0, 1.0, 0.25, 0.0625] };
    steps.iter().fold(Noise { q: 1.0, r: 1.0 }, |near, &step| best_near(readings, near, step).0)
}

/// The same in half the time, as long as the noise is still much as it was `before`.
pub fn by_likelihood_since(readings: &[f64], before: Noise) -> Noise {
    match best_near(readings, before, 1.0) {
        (noise, lane) if (1..LANES - 1).contains(&lane) => noise,
        _ => by_likelihood(readings),
    }
}

fn best_near(readings: &[f64], near: Noise, step: f64) -> (Noise, usize) {
    let centre = libm::log(near.q / near.r);
    let ratios =
        std::array::from_fn(|lane| libm::exp((centre + step * (lane as f64 - 3.5)).clamp(-14.0, 14.0)));
    let fits = fit(readings, ratios);
    let lane = (0..LANES).min_by(|&a, &b| fits[a].0.total_cmp(&fits[b].0)).unwrap_or(0);
    (Noise { q: ratios[lane] * fits[lane].1, r: fits[lane].1 }, lane)
}

/// Filters with R = 1 and each Q, and gives the cost to minimise and the R that goes with it.
fn fit(readings: &[f64], ratios: [f64; LANES]) -> [(f64, f64); LANES] {
    let Some((&first, rest)) = readings.split_first() else { return [(0.0, LEAST); LANES] };
    let (mut values, mut variances) = ([first; LANES], [1.0; LANES]);
    let (mut squares, mut logs) = ([0.0; LANES], [0.0; LANES]);
    // A product of this many spreads stays in range, and saves as many logarithms.
    for readings in rest.chunks(32) {
        let mut products = [1.0; LANES];
        for reading in readings {
            for lane in 0..LANES {
                let inverse = 1.0 / (variances[lane] + ratios[lane] + 1.0);
                let innovation = reading - values[lane];
                variances[lane] = 1.0 - inverse;
                values[lane] += variances[lane] * innovation;
                squares[lane] += innovation * innovation * inverse;
                products[lane] *= inverse;
            }
        }
        (0..LANES).for_each(|lane| logs[lane] -= libm::log(products[lane]));
    }
    let count = rest.len().max(1) as f64;
    std::array::from_fn(|lane| {
        let r = (squares[lane] / count).max(LEAST);
        (count * libm::log(r) + logs[lane], r)
    })
}
