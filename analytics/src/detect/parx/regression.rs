//! Least squares for one hour of the day, updated one day at a time.

use nalgebra::{SMatrix, SVector};
use serde::{Deserialize, Serialize};

/// A constant, three earlier days, and the degrees of cooling, heating and deep cold.
const TERMS: usize = 7;
const FIRST_DEGREES: usize = 4;
/// Keeps the equations solvable where the three days are alike, in any unit.
const RELATIVE_RIDGE: f64 = 1e-6;
/// In °C². It drops a temperature term that is always zero, and mistrusts one that has barely been seen.
const DEGREES_RIDGE: f64 = 4.0;

pub type Terms = SVector<f64, TERMS>;
type Gram = SMatrix<f64, TERMS, TERMS>;

/// The normal equations, in which older days weigh less.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    gram: [[f64; TERMS]; TERMS],
    moments: [f64; TERMS],
    pub days: u16,
}

impl Regression {
    /// An unknown temperature counts as the average one, so that a gap in the weather shifts nothing.
    pub fn terms(&self, [first, second, third]: [f64; 3], celsius: Option<f64>) -> Terms {
        let [cooling, heating, deep_cold] = match celsius {
            Some(celsius) => [celsius - 20.0, 16.0 - celsius, 5.0 - celsius].map(|degrees| degrees.max(0.0)),
            None => std::array::from_fn(|term| self.gram[0][FIRST_DEGREES + term] / self.weight()),
        };
        [1.0, first, second, third, cooling, heating, deep_cold].into()
    }

    /// What was learned so far is multiplied by `keep`.
    pub fn learn(&mut self, terms: &Terms, value: f64, keep: f64) {
        self.gram = (Gram::from(self.gram) * keep + terms * terms.transpose()).into();
        self.moments = (Terms::from(self.moments) * keep + terms * value).into();
        self.days = self.days.saturating_add(1);
    }

    pub fn coefficients(&self) -> Option<Terms> {
        let mut gram = Gram::from(self.gram);
        for term in 0..TERMS {
            let floor = if term < FIRST_DEGREES { f64::MIN_POSITIVE } else { DEGREES_RIDGE };
            gram[(term, term)] += gram[(term, term)] * RELATIVE_RIDGE + floor;
        }
        Some(gram.cholesky()?.solve(&Terms::from(self.moments)))
    }

    /// The mean of the values learned.
    pub fn level(&self) -> f64 {
        self.moments[0] / self.weight()
    }

    fn weight(&self) -> f64 {
        self.gram[0][0].max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn fit(planted: Terms, mut celsius: impl FnMut(f64) -> Option<f64>, seed: u64) -> Terms {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut regression, mut days) = (Regression::default(), [10.0; 3]);
        for _ in 0..20_000 {
            let terms = regression.terms(days, celsius(random.random()));
            let value = planted.dot(&terms) + random.random_range(-0.5..0.5);
            regression.learn(&terms, value, 1.0);
            days = [value, days[0], days[1]];
        }
        regression.coefficients().unwrap()
    }

    #[test]
    fn planted_coefficients_are_recovered() {
        let planted = Terms::from([2.0, 0.4, 0.2, 0.1, 0.3, 0.15, 0.25]);
        for seed in 0..3 {
            let found = fit(planted, |share| Some(45.0 * share - 10.0), seed);
            assert!((found - planted).amax() < 0.05, "{found:?}");
        }
    }

    #[test]
    fn temperature_terms_that_are_always_zero_are_dropped() {
        let planted = Terms::from([1.0, 0.4, 0.2, 0.1, 0.0, 0.0, 0.0]);
        for celsius in [None, Some(18.0)] {
            let found = fit(planted, |_| celsius, 1);
            assert!((found - planted).amax() < 0.08, "{found:?}");
            assert_eq!(found.as_slice()[FIRST_DEGREES..], [0.0; 3]);
        }
    }
}
