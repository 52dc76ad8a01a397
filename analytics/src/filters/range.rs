//! `range`: flags readings that the sensor cannot have measured, which keeps them from the detectors.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Flags, RunMut};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    min: Option<f64>,
    max: Option<f64>,
}

fn limits(min: Option<f64>, max: Option<f64>) -> std::ops::RangeInclusive<f64> {
    min.unwrap_or(f64::NEG_INFINITY)..=max.unwrap_or(f64::INFINITY)
}

pub fn check_limits(min: Option<f64>, max: Option<f64>) -> Result<(), &'static str> {
    if min.is_none() && max.is_none() {
        Err("it needs `min`, `max` or both")
    } else if limits(min, max).is_empty() {
        Err("`min` must not be above `max`")
    } else {
        Ok(())
    }
}

impl Range {
    pub fn check(&self) -> Result<(), &'static str> {
        check_limits(self.min, self.max)
    }

    pub fn flag(&self, run: &mut RunMut<'_>) {
        let limits = limits(self.min, self.max);
        for (_, value, flags) in run.iter() {
            flags.set(Flags::OUT_OF_RANGE, flags.contains(Flags::OUT_OF_RANGE) || !limits.contains(&value));
        }
    }
}
