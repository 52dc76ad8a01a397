//! The control log: decisions that are not readings. It is read whole at each start.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::{Cursor, Log};
use wattmesh_node::metrics::Metrics;

use crate::names::Claim;

const VERSION: u8 = 1;
const SEGMENT_BYTES: u64 = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Decision {
    Claim(Claim),
}

pub fn open(folder: &Path, metrics: &Metrics, mut apply: impl FnMut(Decision)) -> Result<Log> {
    let log = Log::open(folder, VERSION, SEGMENT_BYTES, Cursor::default())?;
    let (mut reader, damaged) = (log.reader(log.start()), metrics.dropped("decisions", "damaged"));
    while let Some(entry) = reader.next(log.end())? {
        match entry.record {
            Some(decision) => apply(decision),
            None => _ = damaged.inc_by(entry.lost_items()),
        }
    }
    Ok(log)
}
