//! The control log: decisions that are not readings. It is read whole at each start.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::{Cursor, Log};
use wattmesh_node::metrics::Metrics;
use wattmesh_protocol::{Acknowledgement, AlertId, Millis};

use crate::names::Claim;
use crate::plans;
use crate::silence::Silence;

const VERSION: u8 = 1;
const SEGMENT_BYTES: u64 = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Decision {
    Claim(Claim),
    /// It takes effect at this offset of the main log, if that has an [`Ordered`](crate::record::Event::Ordered) there.
    Order(u64, Order),
    Plan(plans::Change),
}

/// What an operator has asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Acknowledge(AlertId, Acknowledgement),
    Silence(Silence),
    EndSilence(u64),
    RetireMeter { agent: Arc<str>, meter: Arc<str> },
    RetireAgent { agent: Arc<str>, now: Millis },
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
