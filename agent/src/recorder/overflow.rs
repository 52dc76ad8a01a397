//! A full spool: what is dropped, and the alert that says so.

use anyhow::Result;
use log::warn;
use wattmesh_node::clock;
use wattmesh_protocol::{Alert, AlertKind, Severity};

use super::Recorder;

/// The most alerts that outlive the segment that they were in.
const RESCUED_ALERTS: usize = 256;

impl Recorder {
    /// A live source cannot wait, so the oldest readings make room for it. That takes a disk that works.
    pub(super) fn shed(&mut self) -> Result<()> {
        let (end, mut lost) = (self.spool.end(), 0);
        while self.spool.fault().is_none()
            && self.spool.is_over(1.0)
            && let Some((rest, mut rescued)) = self.spool.oldest_segment()?.filter(|(rest, _)| *rest < end)
        {
            if self.firing(AlertKind::SpoolFull).is_none() {
                let message = format!(
                    "agent {} cannot deliver and its spool is full; it is dropping its oldest readings",
                    self.name
                );
                let alert = self.about_itself(AlertKind::SpoolFull, "spool", message);
                self.batcher.raise(Alert { severity: Severity::Critical, ..alert });
            }
            let excess = rescued.len().saturating_sub(RESCUED_ALERTS);
            self.spool.call_the_roll();
            self.seal_with(rescued.split_off(excess), None)?;
            if !self.spool.is_checkpointed(rest) {
                self.checkpoint()?;
            }
            if self.spool.fault().is_none() {
                self.tally.shed_alerts.inc_by(excess as u64);
                lost += self.spool.give_up(rest);
                self.spool.free_space()?;
            }
        }
        if lost > 0 {
            self.tally.shed.inc_by(lost);
            warn!("the spool is full: dropped its {lost} oldest readings");
        }
        Ok(())
    }

    pub(super) fn end_overflow(&mut self) -> Result<()> {
        let has_room = |spool: &crate::spool::Spool| !spool.is_over(0.5) && spool.fault().is_none();
        match self.firing(AlertKind::SpoolFull) {
            Some(alert) if has_room(&self.spool) || self.spool.backlog() == 0 => {
                self.announce(alert.resolved(clock::wall()))
            }
            _ => Ok(()),
        }
    }
}
