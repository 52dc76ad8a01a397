//! `systematic`: every k-th reading of a series, from a random start.

use std::num::NonZeroU32;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, SeriesId};

use super::settings::Share;
use crate::chain::{PerSeries, Seed};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Systematic {
    every: Option<NonZeroU32>,
    rate: Option<Share>,
}

impl Systematic {
    pub fn check(&self) -> Result<(), &'static str> {
        match (self.every, self.rate) {
            (Some(_), None) => Ok(()),
            (None, Some(Share(rate))) if (rate * self.step() as f64 - 1.0).abs() < 0.02 => Ok(()),
            (None, Some(_)) => {
                Err("`rate` must be one in a whole number, such as 0.1 or 0.25; `ksample` takes any rate")
            }
            _ => Err("it needs either `every` or `rate`"),
        }
    }

    fn step(&self) -> usize {
        let by_rate = self.rate.map_or(1, |Share(rate)| (1.0 / rate).round() as usize);
        self.every.map_or(by_rate, |every| every.get() as usize)
    }
}

impl PerSeries for Systematic {
    /// Readings to skip before the next that is kept.
    type Memory = usize;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, seed: Seed) -> usize {
        seed.random(&catalog[id]).random_range(0..self.step() as u32) as usize
    }

    fn pass(&self, skip: &mut usize, run: Run<'_>, out: &mut Columns) {
        let step = self.step();
        while *skip < run.times.len() {
            out.add(run.get(*skip).times(step as f64));
            *skip += step;
        }
        *skip -= run.times.len();
    }
}
