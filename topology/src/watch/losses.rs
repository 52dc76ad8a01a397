//! What a feeder usually loses: a constant, a share of its load, and a share of that load's square.

use nalgebra::{Matrix3, Vector3};
use serde::{Deserialize, Serialize};

/// Each day, what is known counts for so much of what it did.
const KEPT: f64 = 0.96;
const DAYS_TO_FIT: u32 = 2;
const DAYS_TO_JUDGE: u32 = 7;
/// Keeps a load that never varies from leaving the fit open.
const RIDGE: f64 = 1e-3;

/// One hour, in kW.
#[derive(Clone, Copy)]
pub struct Flow {
    pub through: f64,
    pub lost: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Losses {
    days: u32,
    /// The first day's mean load, which keeps the terms near 1.
    scale: f64,
    /// The normal equations.
    products: [[f64; 3]; 3],
    sums: [f64; 3],
    /// Of the squared errors of an hour, and of a day's mean.
    hourly: Mean,
    daily: Mean,
}

/// A mean that forgets.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mean {
    pub value: f64,
    weight: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64) {
        self.weight = KEPT * self.weight + 1.0;
        self.value += (value - self.value) / self.weight;
    }
}

pub struct Forecast {
    /// By hour: what was lost beyond the usual.
    pub excess: Vec<f64>,
    /// The standard deviation of their mean, once that is known.
    pub spread: Option<f64>,
}

pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}

impl Losses {
    fn terms(&self, flow: &Flow) -> Vector3<f64> {
        let load = flow.through / self.scale;
        Vector3::new(1.0, load, load * load)
    }

    pub fn forecast(&self, hours: &[Flow]) -> Option<Forecast> {
        let inverse = (Matrix3::from(self.products) + Matrix3::identity() * RIDGE).try_inverse();
        let inverse = inverse.filter(|_| self.days >= DAYS_TO_FIT)?;
        let fit = inverse * Vector3::from(self.sums);
        let excess = hours.iter().map(|flow| flow.lost - fit.dot(&self.terms(flow))).collect();
        // The fit is less sure of a load unlike any that it has seen, and the spread of a few days may be luck.
        let centre = hours.iter().map(|flow| self.terms(flow)).sum::<Vector3<f64>>() / hours.len() as f64;
        let leverage = (centre.dot(&(inverse * centre)) - 1.0 / self.products[0][0]).max(0.0);
        let variance = self.daily.value * (1.0 + 5.0 / self.daily.weight) + self.hourly.value * leverage;
        Some(Forecast { excess, spread: (self.days >= DAYS_TO_JUDGE).then(|| variance.sqrt()) })
    }

    /// Takes in how far a day was off, whether or not it is learned from.
    pub fn note_error(&mut self, error: f64) {
        self.daily.add(error * error);
    }

    pub fn learn(&mut self, hours: &[Flow], excess: Option<&[f64]>) {
        if self.days == 0 {
            self.scale = mean(hours.iter().map(|flow| flow.through.abs())).max(1e-3);
        }
        excess.into_iter().for_each(|excess| self.hourly.add(mean(excess.iter().map(|one| one * one))));
        let (mut products, mut sums) = (Matrix3::from(self.products) * KEPT, Vector3::from(self.sums) * KEPT);
        for flow in hours {
            let terms = self.terms(flow);
            products += terms * terms.transpose();
            sums += terms * flow.lost;
        }
        (self.products, self.sums, self.days) = (products.into(), sums.into(), self.days + 1);
    }
}
