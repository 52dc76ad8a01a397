//! Recorded readings that come through the API. To the ledger and the log, a replay is one more agent.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_monitor::Monitor;
use wattmesh_protocol::{Batch, BatchError, Series};

/// What the meters of all replays start with, and no other meter does.
pub const PREFIX: &str = "replay/";
/// The sender of every back-fill. Like a replay's name, no certificate can bear it.
pub const BACKFILL: &str = "backfill/";
const MAX_RUNNING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Agent,
    /// Named `replay/NAME`, with its meters under that.
    Replay,
    Backfill,
}

impl Origin {
    pub fn of(sender: &str) -> Origin {
        match sender {
            BACKFILL => Origin::Backfill,
            _ if sender.starts_with(PREFIX) => Origin::Replay,
            _ => Origin::Agent,
        }
    }
}

/// Whether this meter or subject is the replay's.
pub fn is_of(replay: &str, name: &str) -> bool {
    name.strip_prefix(replay).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Each running replay has detectors of its own.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Replays(BTreeMap<Arc<str>, Monitor>);

impl Replays {
    /// The monitor that judges this sender's readings.
    pub fn monitor<'a>(&'a mut self, sender: &Arc<str>, live: &'a mut Monitor) -> &'a mut Monitor {
        match Origin::of(sender) {
            Origin::Replay => self.0.entry(sender.clone()).or_insert_with(|| live.sibling()),
            Origin::Agent | Origin::Backfill => live,
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.keys()
    }

    pub fn end(&mut self, replay: &str) {
        self.0.remove(replay);
    }

    /// Checks that a batch keeps to its sender's meters, and that there is room for the sender.
    pub fn check(&self, sender: &str, batch: &Batch, series: &[Series]) -> Result<(), BatchError> {
        let mut names = (series.iter().map(|series| &series.meter))
            .chain(batch.findings.alerts.iter().map(|alert| alert.scope.name()))
            .chain(batch.findings.outliers.iter().map(|outlier| &outlier.meter));
        let fault = match Origin::of(sender) {
            Origin::Replay if !names.all(|name| is_of(sender, name)) => {
                "a meter is not under the replay's name"
            }
            Origin::Replay if self.0.len() >= MAX_RUNNING && !self.0.contains_key(sender) => {
                "too many replays are running"
            }
            Origin::Backfill if names.any(|name| name.starts_with(PREFIX)) => {
                "a back-fill cannot write under replay/"
            }
            _ => return Ok(()),
        };
        Err(BatchError::Inconsistent(fault))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_has_only_what_is_under_its_whole_name() {
        let names = ["replay/a", "replay/a/flat", "replay/ab/flat", "flat"];
        assert_eq!(names.map(|name| is_of("replay/a", name)), [true, true, false, false]);
    }
}
