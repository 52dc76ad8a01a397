//! What the log holds: batches, and between them all else that a replay must meet in the same order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_monitor::Change;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Alert, Batch, Key, Millis};

use crate::home::roster::Sighting;

pub const LOG_VERSION: u8 = 1;

/// A reader may take `()` for an event that it has no use for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Item<R = Record, E = Event> {
    Batch(R),
    Event(E),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The batches since the last one came in one frame, and their alerts are seen together.
    Delivered,
    Changed(Change),
    Sighted(Sighting),
    /// The control log has an order for this place.
    Ordered,
    /// Nothing more will come of this replay, so its alerts resolve.
    ReplayEnded(Arc<str>),
    /// In a cluster's home partition, in place of a delivery: where its batches are in the others' logs.
    /// It counts for their readings.
    Gathered(Vec<(u8, Range<Cursor>)>),
    /// The grids' versions up to this number, which the control log has, take effect.
    Regridded(u64),
    TalliesStarted,
    /// Time has passed for the alerts that a grid may explain.
    Watched {
        time: Millis,
        patience: Millis,
    },
    /// Alerts that an agent has sent ahead of its backlog, under the names that their meters are stored by.
    SentAhead(Arc<str>, Vec<Alert>),
    /// Those of them end that the agent no longer has firing.
    CaughtUp(Arc<str>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub summary: Summary,
    pub agent: Arc<str>,
    /// The wall clock when it arrived. A replay reads this rather than the clock.
    pub received: Millis,
    /// Meter names that another agent has, and the names that this agent's readings are under instead.
    pub renames: BTreeMap<Arc<str>, Arc<str>>,
    pub batch: Batch,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub key: Key,
    /// The earliest and the latest reading.
    pub times: Option<(Millis, Millis)>,
}

impl Summary {
    pub fn of(key: Key, times: &[Millis]) -> Summary {
        let widen = |(first, last): (Millis, Millis), &time| (first.min(time), last.max(time));
        Summary { key, times: times.first().map(|&time| times.iter().fold((time, time), widen)) }
    }

    pub fn overlaps(&self, times: &Range<Millis>) -> bool {
        self.times.is_some_and(|(first, last)| first < times.end && last >= times.start)
    }
}

impl Record {
    /// Gives a meter the name that it is stored under.
    pub fn rename(&self, meter: &mut Arc<str>) {
        if let Some(stored) = self.renames.get(meter) {
            *meter = stored.clone();
        }
    }
}
