//! `deadband`: leaves out readings that barely differ from the last one kept.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Flags, MINUTE, Millis, Period};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deadband {
    /// In the series' own unit.
    band: f64,
    #[serde(default = "default_heartbeat")]
    heartbeat: Period,
}

fn default_heartbeat() -> Period {
    Period(15 * MINUTE)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastKept(Option<(Millis, f64)>);

impl Deadband {
    pub fn check(&self) -> Result<(), &'static str> {
        if (0.0..f64::INFINITY).contains(&self.band) { Ok(()) } else { Err("`band` must be zero or more") }
    }

    /// A flagged reading always passes.
    #[inline]
    pub fn keeps(&self, last: &mut LastKept, time: Millis, value: f64, flags: Flags) -> bool {
        if flags.intersects(Flags::REPEATED | Flags::LATE) {
            return true;
        }
        let barely_differs = last.0.is_some_and(|(last_time, last_value)| {
            (0..self.heartbeat.0).contains(&(time - last_time)) && (value - last_value).abs() <= self.band
        });
        let keep = !(barely_differs && flags.is_empty());
        if keep {
            last.0 = Some((time, value));
        }
        keep
    }
}
