//! When each reading is due. It reads no clock.

use std::time::Duration;

use wattmesh_protocol::{Millis, SECOND};

pub enum Pace {
    /// A multiple of real time, from the first reading on.
    Speed {
        factor: f64,
        first: Option<Millis>,
    },
    Rate {
        per_second: f64,
        sent: u64,
    },
}

impl Pace {
    /// For a speed or a rate.
    pub fn check(number: f64) -> Result<f64, &'static str> {
        (1e-3..=1e15).contains(&number).then_some(number).ok_or("expected a number from 0.001 up")
    }

    pub fn speed(factor: f64) -> Pace {
        Pace::Speed { factor, first: None }
    }

    pub fn rate(per_second: f64) -> Pace {
        Pace::Rate { per_second, sent: 0 }
    }

    /// How long after the start the next reading, which was taken at `time`, may go.
    pub fn due(&mut self, time: Millis) -> Duration {
        Duration::from_secs_f64(match self {
            Pace::Speed { factor, first } => {
                (time - *first.get_or_insert(time)).max(0) as f64 / SECOND as f64 / *factor
            }
            Pace::Rate { per_second, sent } => std::mem::replace(sent, *sent + 1) as f64 / *per_second,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speed_follows_the_times_and_a_rate_the_count() {
        let due = |mut pace: Pace| [60_000, 180_000, 0, 210_000].map(|time| pace.due(time).as_millis());
        assert_eq!(due(Pace::speed(60.0)), [0, 2000, 0, 2500]);
        assert_eq!(due(Pace::rate(4.0)), [0, 250, 500, 750]);
    }
}
