//! The agent's clock: which readings it dated, what follows when it is set, and the alert for a wrong one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use log::{info, warn};
use wattmesh_analytics::wording::length;
use wattmesh_monitor::{Change, Step};
use wattmesh_node::clock::{self, Basis, TOLERANCE, Time};
use wattmesh_protocol::{Alert, AlertKind, Flags, Millis, SECOND, timestamp};

use super::Recorder;
use crate::live::Stamps;
use crate::spool::Unconfirmed;

/// A device that has just booted is often about to get the time from its network.
const GRACE: Millis = 20 * SECOND;

pub struct Watch {
    /// The clock as of the open batch.
    pub now: Time,
    /// What it has shown since it was last set.
    times: RangeInclusive<Millis>,
    /// Those that it has dated in the open batch, while it is unconfirmed.
    meters: BTreeSet<Arc<str>>,
    /// Whether the device's clock is wrong, and since when by the steady one.
    is_wrong: (bool, Millis),
}

impl Watch {
    pub fn new(now: Time) -> Watch {
        Watch { now, times: now.utc..=now.utc, meters: BTreeSet::new(), is_wrong: (false, clock::steady()) }
    }

    fn cover(&mut self, time: Millis) {
        self.times = time.min(*self.times.start())..=time.max(*self.times.end());
    }
}

impl Recorder {
    /// Call it before taking rows.
    pub(super) fn follow_clock(&mut self) -> Result<Time> {
        let now = clock::now();
        let step = now.boot - self.watch.now.boot;
        if step.abs() > TOLERANCE {
            self.watch.cover(now.utc - step);
            self.step(Step { from: now.utc - step, to: now.utc })?;
            self.watch.times = now.utc..=now.utc;
        }
        self.watch.now = now;
        Ok(now)
    }

    pub(super) fn step(&mut self, step: Step) -> Result<()> {
        info!("the time goes from {:.0} to {:.0}", timestamp(step.from), timestamp(step.to));
        self.change(Some(Change::Stepped(step)))
    }

    fn is_unconfirmed(&self) -> bool {
        !self.stands_alone && self.watch.now.basis != Basis::Aggregator
    }

    /// Looks after those of the rows in hand that the agent's clock has dated.
    pub(super) fn vouch_for(&mut self, stamps: &Stamps) {
        // They were on their way when it was set.
        let shift = Some(self.watch.now.boot - stamps.boot).filter(|shift| shift.abs() > TOLERANCE);
        let (is_doubtful, is_unconfirmed) =
            (shift.is_some() || self.watch.now.basis == Basis::Guess, self.is_unconfirmed());
        if !is_doubtful && !is_unconfirmed {
            return;
        }
        let Recorder { rows, watch, batcher, .. } = self;
        for (row, time) in rows.times.iter_mut().enumerate().filter(|(_, time)| stamps.times.contains(time)) {
            *time += shift.unwrap_or(0);
            if is_doubtful {
                rows.flags[row] |= Flags::RESTAMPED;
            }
            if is_unconfirmed {
                watch.cover(*time);
                watch.meters.insert(batcher.monitor.catalog[rows.series[row]].meter.clone());
            }
        }
    }

    /// What the record that is being sealed must say of its times.
    pub(super) fn unconfirmed(&mut self) -> Option<Unconfirmed> {
        let (meters, now, boot) = (std::mem::take(&mut self.watch.meters), clock::now(), self.watch.now.boot);
        self.watch.cover(now.utc - now.boot + boot + 1);
        let times = self.watch.times.clone();
        self.is_unconfirmed().then(|| Unconfirmed { boot_id: clock::boot_id(), boot, times, meters })
    }

    pub(super) fn tend_clock(&mut self) -> Result<()> {
        let Time { utc, device, basis, .. } = self.follow_clock()?;
        self.tally.clock_error.set((device - utc) / SECOND);
        let is_wrong = device != utc;
        if self.watch.is_wrong.0 != is_wrong {
            self.watch.is_wrong = (is_wrong, clock::steady());
        }
        let has_lasted = clock::steady() - self.watch.is_wrong.1 >= GRACE;
        // With nothing to check it against, a clock may only seem right.
        let is_settled = basis != Basis::Device || (self.stands_alone && has_lasted);
        match self.firing(AlertKind::WrongClock) {
            None if is_wrong && has_lasted => {
                let (error, way) =
                    (length((device - utc).abs()), if device > utc { "ahead of" } else { "behind" });
                let state = match basis {
                    Basis::Aggregator => format!("is {error} {way} the aggregator's, which it uses instead"),
                    Basis::Meter => format!("is {error} {way} its meter's, which it uses instead"),
                    _ => format!(
                        "shows {:.0}, which cannot be; the times of its readings are a guess",
                        timestamp(device)
                    ),
                };
                let message = format!("the clock of agent {} {state}", self.name);
                warn!("{message}");
                self.announce(self.about_itself(AlertKind::WrongClock, "clock", message))
            }
            Some(alert) if !is_wrong && is_settled => {
                let (message, end) =
                    (format!("the clock of agent {} is right again", self.name), utc.max(alert.start));
                info!("{message}");
                self.announce(Alert { message, ..alert }.resolved(end))
            }
            _ => Ok(()),
        }
    }
}
