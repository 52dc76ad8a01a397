//! What a store has announced, and the readers of its logs that go by that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wattmesh_node::disk::{Cursor, Reader};

use super::damage::Damage;
use crate::plans;

/// How far the logs may be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ends {
    pub readings: Cursor,
    pub alerts: Cursor,
}

impl Ends {
    pub fn earliest(self, other: Ends) -> Ends {
        Ends { readings: self.readings.min(other.readings), alerts: self.alerts.min(other.alerts) }
    }

    pub fn latest(self, other: Ends) -> Ends {
        Ends { readings: self.readings.max(other.readings), alerts: self.alerts.max(other.alerts) }
    }
}

/// The two as of one moment, so that no feed passes a change's place before it knows of the change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bulletin {
    pub ends: Ends,
    pub plan_changes: Arc<Vec<plans::Change>>,
}

/// Read access for other threads.
#[derive(Clone)]
pub struct Logs {
    pub readings: Reader,
    pub alerts: Reader,
    pub bulletin: watch::Receiver<Bulletin>,
    pub damage: Damage,
}

impl Logs {
    pub fn ends(&self) -> Ends {
        self.bulletin.borrow().ends
    }
}
