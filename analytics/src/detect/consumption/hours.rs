//! Hourly means, weighted by time: each reading stands until the next, as a source that reports on change means it.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, Millis};

use crate::cleaning::Sample;

/// Weekly readings say nothing about hours.
const LONGEST_HOLD: Millis = 2 * DAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hour {
    pub start: Millis,
    /// NaN if most of it is missing, or any of it is faulty.
    pub mean: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hours(Option<Sum>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sum {
    hour_end: Millis,
    /// How far `area` and `covered` go.
    reached: Millis,
    value: f64,
    holds_until: Millis,
    area: f64,
    covered: Millis,
}

impl Hours {
    /// Moves towards `time`, and stops to return each hour that ends on the way.
    #[inline]
    pub fn advance(&mut self, time: Millis) -> Option<Hour> {
        let sum = self.0.as_mut()?;
        let to = time.min(sum.hour_end);
        let held = to.min(sum.holds_until) - sum.reached;
        if held > 0 {
            sum.area += sum.value * held as f64;
            sum.covered += held;
        }
        sum.reached = to;
        (to == sum.hour_end).then(|| sum.close(time))
    }

    #[inline]
    pub fn hold(&mut self, sample: &Sample, is_healthy: bool) {
        let (time, value) = (sample.time, if is_healthy { sample.value } else { f64::NAN });
        let holds_until = time + sample.holds().min(LONGEST_HOLD);
        match &mut self.0 {
            Some(sum) => (sum.value, sum.holds_until) = (value, holds_until),
            None => {
                self.0 = Some(Sum {
                    hour_end: hour_of(time) + HOUR,
                    reached: time,
                    value,
                    holds_until,
                    area: 0.0,
                    covered: 0,
                })
            }
        }
    }
}

fn hour_of(time: Millis) -> Millis {
    time.div_euclid(HOUR) * HOUR
}

impl Sum {
    fn close(&mut self, heading_for: Millis) -> Hour {
        let mean = if 2 * self.covered > HOUR { self.area / self.covered as f64 } else { f64::NAN };
        let hour = Hour { start: self.hour_end - HOUR, mean };
        if self.holds_until <= self.reached {
            self.reached = hour_of(heading_for);
        }
        (self.hour_end, self.area, self.covered) = (self.reached + HOUR, 0.0, 0);
        hour
    }
}
