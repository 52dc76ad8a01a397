//! What each hour of the last three days held, which is all that the published models look back on.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{HOUR, Millis};

const DAYS: usize = 3;
const HOURS: i64 = 24 * DAYS as i64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastDays {
    /// A ring, with NaN for what is not known.
    values: [[f64; 24]; DAYS],
    /// The number of the hour after the last one recorded.
    next: i64,
}

impl Default for PastDays {
    fn default() -> Self {
        PastDays { values: [[f64::NAN; 24]; DAYS], next: i64::MIN }
    }
}

fn slot(hour: i64) -> usize {
    hour.rem_euclid(HOURS) as usize
}

impl PastDays {
    pub fn record(&mut self, time: Millis, value: f64) {
        let (hour, ring) = (time.div_euclid(HOUR), self.values.as_flattened_mut());
        (self.next.max(hour - HOURS)..hour).for_each(|skipped| ring[slot(skipped)] = f64::NAN);
        (ring[slot(hour)], self.next) = (value, hour + 1);
    }

    /// The same hour one, two and three days before `time`, which is later than all that was recorded.
    pub fn before(&self, time: Millis) -> [f64; DAYS] {
        std::array::from_fn(|day| {
            let hour = time.div_euclid(HOUR) - 24 * (day as i64 + 1);
            if hour < self.next { self.values.as_flattened()[slot(hour)] } else { f64::NAN }
        })
    }
}
