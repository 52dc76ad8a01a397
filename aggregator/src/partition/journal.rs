//! The history of alerts: every revision, in the order that users heard of it.
//!
//! Like the outbox it is synced only at checkpoints, since a replay of the log finds the rest again.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::{Cursor, Log};
use wattmesh_protocol::Alert;

const VERSION: u8 = 1;
const SEGMENT_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct Page {
    /// The end of the log record that led to these.
    source: u64,
    pub alerts: Vec<Alert>,
}

pub struct Journal {
    pub log: Log,
    covers: u64,
}

impl Journal {
    /// `floor` is its end at the last checkpoint.
    pub fn open(folder: &Path, floor: Cursor) -> Result<Journal> {
        let log = Log::open(folder, VERSION, SEGMENT_BYTES, floor)?;
        let covers = log.last::<Page>()?.map_or(0, |page| page.source);
        Ok(Journal { log, covers })
    }

    /// Whether it had the alerts of the record that ends at `source` when it was opened.
    pub fn has(&self, source: Cursor) -> bool {
        source.offset <= self.covers
    }

    pub fn write(&mut self, source: Cursor, alerts: &[Alert]) -> Result<()> {
        if !alerts.is_empty() {
            self.log.append(&Page { source: source.offset, alerts: alerts.to_vec() }, alerts.len() as u32)?;
        }
        Ok(())
    }
}
