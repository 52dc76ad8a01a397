//! When a polled source is read: at whole multiples of its interval, so that meters share their times.

use std::time::Duration;

use anyhow::{Result, ensure};
use wattmesh_node::clock;
use wattmesh_protocol::{Millis, Period, SECOND};

/// So many failed polls in a row make a problem, however long the interval.
pub const STRIKES: u32 = 3;

/// Of a source with this setting.
pub fn interval(setting: Option<Period>) -> Result<Millis> {
    let interval = setting.map_or(10 * SECOND, |period| period.0);
    ensure!(interval >= 100, "`interval` must be at least 100ms");
    Ok(interval)
}

/// The tick to run after a cycle that ends `now`, both measured from that cycle's own tick. A cycle may
/// start up to half an interval late. After that it is missed.
pub fn next(now: Millis, interval: Millis) -> Millis {
    (now - interval / 2 + interval - 1).div_euclid(interval).max(1) * interval
}

/// Counts by the steady clock, so a jump of the wall clock only moves the ticks.
pub struct Ticks {
    interval: Millis,
    /// The latest tick, on the steady clock.
    latest: Millis,
}

pub struct Tick {
    /// In UTC.
    pub time: Millis,
    /// How many were left out before it.
    pub missed: u64,
}

impl Ticks {
    pub fn every(interval: Millis) -> Ticks {
        Ticks { interval, latest: clock::steady() - clock::wall().rem_euclid(interval) }
    }

    /// Since the latest tick.
    pub fn elapsed(&self) -> Millis {
        clock::steady() - self.latest
    }

    pub async fn wait(&mut self) -> Tick {
        let mut passed = 0;
        loop {
            let (step, skew) = (next(self.elapsed(), self.interval), clock::wall() - clock::steady());
            let time =
                (self.latest + step + skew + self.interval / 2).div_euclid(self.interval) * self.interval;
            self.latest = time - skew;
            passed += (step / self.interval) as u64;
            tokio::time::sleep(Duration::from_millis((-self.elapsed()).max(0) as u64)).await;
            let was_set = (clock::wall() - clock::steady() - skew).abs() > clock::TOLERANCE;
            if self.elapsed() <= self.interval / 2 && !was_set {
                return Tick { time, missed: passed - 1 };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_may_start_half_an_interval_late() {
        let ends = [0, 999, 1000, 1500, 1501, 2500, 2501];
        assert_eq!(ends.map(|end| next(end, 1000)), [1000, 1000, 1000, 1000, 2000, 2000, 3000]);
    }
}
