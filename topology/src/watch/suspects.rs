//! Ranks the meters below a feeder by how well each would explain what is missing there.
//!
//! A meter is likely if adding the missing energy makes its day a usual one for it, and if what is missing rises
//! and falls with what it still reads. The first finds a full bypass, and the second a partial one or a wrong map.

use serde::{Deserialize, Serialize};

use super::losses::{Mean, mean};

/// Added to a mean power in kW, so that nothing has a logarithm too.
const FLOOR: f64 = 0.01;
/// No home's days are more alike than this, as a variance of logarithms.
const LEAST_VARIANCE: f64 = 0.02;
/// Hours are not independent, so each counts for this much of one that is.
const WORTH_OF_AN_HOUR: f64 = 0.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Suspect {
    /// Of the logarithm of its days' mean power, and of that squared.
    level: Mean,
    square: Mean,
    evidence: Evidence,
}

/// Over the odd days so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Evidence {
    /// As a logarithm of odds.
    shortfall: f64,
    /// With x for its hours and y for the missing energy's: the sums of 1, x, y, xx, xy and yy.
    sums: [f64; 6],
}

fn level(power: f64) -> f64 {
    (power.abs() + FLOOR).ln()
}

impl Suspect {
    pub fn learn(&mut self, own: &[f64]) {
        let level = level(mean(own.iter().copied()));
        self.level.add(level);
        self.square.add(level * level);
    }

    pub fn weigh(&mut self, own: &[f64], excess: &[f64]) {
        let [read, missing] = [own, excess].map(|hours| mean(hours.iter().copied()));
        let variance = (self.square.value - self.level.value.powi(2)).max(0.0) + LEAST_VARIANCE;
        // Student's t with four degrees of freedom, since people do go away.
        let surprise =
            |power: f64| 2.5 * ((level(power) - self.level.value).powi(2) / variance / 4.0).ln_1p();
        self.evidence.shortfall += surprise(read) - surprise(read + missing);
        for (&x, y) in own.iter().zip(excess.iter().map(|y| y * missing.signum())) {
            let terms = [1.0, x, y, x * x, x * y, y * y];
            self.evidence.sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
    }

    pub fn clear(&mut self) {
        self.evidence = Evidence::default();
    }

    /// As a logarithm of odds.
    pub fn score(&self) -> f64 {
        let Evidence { shortfall, sums: [hours, x, y, xx, xy, yy] } = self.evidence;
        let (xx, xy, yy) = (xx - x * x / hours, xy - x * y / hours, yy - y * y / hours);
        let explained = if xy > 0.0 && xx * yy > 1e-12 { (xy * xy / (xx * yy)).min(0.999) } else { 0.0 };
        shortfall - WORTH_OF_AN_HOUR * hours / 2.0 * (-explained).ln_1p()
    }
}
