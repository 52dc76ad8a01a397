//! How fast one agent may send. It reads no clock.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use wattmesh_protocol::codec::MAX_READINGS;
use wattmesh_protocol::delivery::Verdict;
use wattmesh_protocol::frame::Frame;

/// The `[limits]` table.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    readings_per_second: u64,
    /// What may come at full speed after a quiet time. The default is more than a full spool.
    burst: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { readings_per_second: 1_000_000, burst: 1_000_000_000 }
    }
}

impl Limits {
    pub fn check(&self) -> Result<()> {
        // Any slower, and an agent would give up on a full batch before its receipt came.
        ensure!(self.readings_per_second >= 2000, "`readings_per_second` in [limits] must be at least 2000");
        Ok(())
    }
}

/// What a frame of so many bytes counts for, in readings.
pub fn cost(frame: &Frame, bytes: usize) -> u64 {
    let least = if *frame == Frame::Open { 1000 } else { 100 };
    frame.readings().max(bytes as u64 / 4).max(least)
}

/// What the aggregator's answer adds: a batch that it did not take may have held more than it claimed.
pub fn penalty(answer: &Frame) -> u64 {
    let Frame::Receipts(receipts) = answer else { return 0 };
    let penalty = |verdict: &Verdict| match verdict {
        Verdict::Stored => 0,
        Verdict::Retry => 10_000,
        Verdict::Refused(_) => MAX_READINGS as u64,
    };
    receipts.iter().map(|receipt| penalty(&receipt.verdict)).sum()
}

#[derive(Clone, Copy, Default)]
pub struct Allowance {
    /// When all that was spent will have been earned at the steady rate.
    even_at: Duration,
}

impl Allowance {
    /// Returns how long the sender must wait for it.
    pub fn spend(&mut self, cost: u64, limits: &Limits, now: Duration) -> Duration {
        let time =
            |readings: u64| Duration::from_secs_f64(readings as f64 / limits.readings_per_second as f64);
        self.even_at = self.even_at.max(now).saturating_add(time(cost));
        (self.even_at - now).saturating_sub(time(limits.burst))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_costs_its_bytes_and_some_work_even_with_no_readings() {
        let findings = Frame::Findings(Default::default());
        assert_eq!(
            [cost(&Frame::Open, 8), cost(&findings, 8), cost(&findings, 1 << 20)],
            [1000, 100, 1 << 18]
        );
    }

    #[test]
    fn a_sender_that_waits_gets_its_burst_and_then_the_rate_whatever_its_frames() {
        let limits = Limits { readings_per_second: 1000, burst: 5000 };
        for seed in 0..20 {
            let (mut random, mut allowance) = (fastrand::Rng::with_seed(seed), Allowance::default());
            let start = Duration::from_secs(random.u64(..1000));
            let (mut now, mut sent) = (start, 0);
            while sent < 50_000 {
                let cost = random.u64(1..2000);
                now += allowance.spend(cost, &limits, now);
                sent += cost;
                assert!(
                    (now - start).as_millis().abs_diff(sent.saturating_sub(5000).into()) <= 1,
                    "seed {seed}"
                );
            }
        }
    }
}
