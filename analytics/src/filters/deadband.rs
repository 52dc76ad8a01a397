//! `deadband`: leaves out readings that barely differ from the last one kept.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Flags, MINUTE, Millis, Period, Run, SeriesId};

use crate::chain::{PerSeries, Seed};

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

type LastKept = Option<(Millis, f64)>;

impl Deadband {
    pub fn check(&self) -> Result<(), &'static str> {
        if (0.0..f64::INFINITY).contains(&self.band) { Ok(()) } else { Err("`band` must be zero or more") }
    }

    /// A flagged reading always passes.
    #[inline]
    fn keeps(&self, last: &mut LastKept, time: Millis, value: f64, flags: Flags) -> bool {
        if flags.intersects(Flags::REPEATED | Flags::LATE) {
            return true;
        }
        let barely_differs = last.is_some_and(|(last_time, last_value)| {
            (0..self.heartbeat.0).contains(&(time - last_time)) && (value - last_value).abs() <= self.band
        });
        let keep = !(barely_differs && flags.is_empty());
        if keep {
            *last = Some((time, value));
        }
        keep
    }
}

impl PerSeries for Deadband {
    type Memory = LastKept;

    fn start(&self, _: SeriesId, _: &mut Catalog, _: Seed) -> LastKept {
        None
    }

    fn pass(&self, last: &mut LastKept, run: Run<'_>, out: &mut Columns) {
        run.readings()
            .filter(|reading| self.keeps(last, reading.time, reading.value, reading.flags))
            .for_each(|reading| out.add(reading));
    }
}
