//! How far off predictions usually are: a Gaussian over the logarithm of their errors' sizes.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

/// Normal errors give 1.11. Errors that are all alike would leave no tolerance, and nor would a density
/// so flat that it is below epsilon everywhere.
const SIGMA: (f64, f64) = (0.5, 3.0);
pub const MAX_EPSILON: f64 = 0.1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Errors {
    weight: f64,
    mean: f64,
    squares: f64,
    pub days: u16,
}

impl Errors {
    /// Welford's update, after multiplying what was learned so far by `keep`.
    pub fn learn(&mut self, size: f64, keep: f64) {
        let (log, before) = (libm::log(size), self.mean);
        self.weight = self.weight * keep + 1.0;
        self.mean += (log - before) / self.weight;
        self.squares = self.squares * keep + (log - before) * (log - self.mean);
        self.days = self.days.saturating_add(1);
    }

    /// The size above which the density is below `epsilon`. Unusually small errors are no anomaly.
    pub fn tolerance(&self, epsilon: f64) -> f64 {
        let sigma = (self.squares / (self.weight - 1.0)).sqrt().clamp(SIGMA.0, SIGMA.1);
        libm::exp(self.mean + sigma * (-2.0 * libm::log(epsilon * sigma * TAU.sqrt())).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_density_at_the_tolerance_is_epsilon() {
        let mut errors = Errors::default();
        [1.0, 2.0, 3.0].into_iter().for_each(|log: f64| errors.learn(log.exp(), 1.0));
        let deviation = errors.tolerance(0.05).ln() - 2.0;
        assert!(deviation > 0.0);
        assert!(((-deviation * deviation / 2.0).exp() / TAU.sqrt() - 0.05).abs() < 1e-12);
    }
}
