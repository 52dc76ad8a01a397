//! `range`: flags readings that the sensor cannot have measured, which keeps them from the detectors.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Flags, RunMut};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    min: Option<f64>,
    max: Option<f64>,
}

impl Range {
    fn limits(&self) -> std::ops::RangeInclusive<f64> {
        self.min.unwrap_or(f64::NEG_INFINITY)..=self.max.unwrap_or(f64::INFINITY)
    }

    pub fn check(&self) -> Result<(), &'static str> {
        if self.min.is_none() && self.max.is_none() {
            Err("it needs `min`, `max` or both")
        } else if self.limits().is_empty() {
            Err("`min` must not be above `max`")
        } else {
            Ok(())
        }
    }

    pub fn flag(&self, run: &mut RunMut<'_>) {
        let limits = self.limits();
        for (_, value, flags) in run.iter() {
            flags.set(Flags::OUT_OF_RANGE, flags.contains(Flags::OUT_OF_RANGE) || !limits.contains(&value));
        }
    }
}
