//! What passes between the registry and a feed's thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_node::disk::Cursor;

use super::book::Entry;
use super::follower::{Course, Follower};
use super::shelf::Shelf;
use super::types::{LastError, StageStatus, Traffic};
use crate::destinations::Kind;
use crate::partition::bulletin::Ends;

/// What a feed is to do. When their sender is dropped, it takes a checkpoint and ends.
#[derive(Clone)]
pub struct Orders {
    pub name: String,
    pub plan: Arc<Entry>,
    /// Of its destination.
    pub index: usize,
    pub removed_at: Option<Ends>,
}

impl Orders {
    pub fn kind(&self) -> &Kind {
        &self.plan.latest().spec.destinations[self.index].kind
    }

    pub fn course(&self) -> Course<'_> {
        Course { plan: &self.plan, min_severity: self.kind().min_severity() }
    }

    pub fn title(&self) -> String {
        format!("plan {}, destination {}", self.name, self.plan.latest().spec.label(self.index))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub delivered: u64,
    pub dropped: BTreeMap<String, u64>,
    pub last_error: Option<LastError>,
}

/// How a feed stands, for `plan show`.
#[derive(Clone, Default)]
pub struct Progress {
    pub revision: u64,
    /// Readings, alerts or messages that it has read.
    pub read: u64,
    /// `Some` if it reads a topic.
    pub lag: Option<u64>,
    pub waiting: u64,
    pub stages: Vec<StageStatus>,
    pub tally: Tally,
    pub is_failing: bool,
    pub traffic: Traffic,
    pub shelf: Arc<Shelf>,
    /// The revision and the place in the log of readings that it would go on from after a crash.
    pub saved: (u64, Cursor),
}

impl Progress {
    pub fn of(
        follower: &Follower,
        course: Course<'_>,
        tally: &Tally,
        is_failing: bool,
        saved: (u64, Cursor),
    ) -> Progress {
        Progress {
            revision: follower.revision,
            read: follower.read(course),
            lag: follower.lag(course),
            waiting: follower.flow.waiting() as u64,
            stages: StageStatus::of(&follower.flow.pipeline),
            tally: tally.clone(),
            is_failing,
            traffic: follower.coordinator.traffic,
            shelf: follower.flow.shelf.clone(),
            saved,
        }
    }
}
