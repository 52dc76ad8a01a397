//! What a partition's writer posts for other threads to read.
//!
//! A writer may be busy for seconds with a checkpoint or with Kafka. It holds these locks only while it
//! changes them, and no reader looks at more than a page of what they guard.

pub mod census;
pub mod contacts;

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde::{Deserialize, Serialize};
use wattmesh_analytics::{Plan, Weather};

use self::census::Census;
use self::contacts::Contacts;
use crate::grids::shelf::Atlas;
use crate::home::silence::Silence;
use crate::partition::store::Store;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Posted<T>(Arc<RwLock<T>>);

impl<T> Posted<T> {
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Posted<T> {
    fn clone(&self) -> Self {
        Posted(self.0.clone())
    }
}

#[derive(Clone)]
pub struct Board {
    /// These two are part of the partition's state.
    pub census: Posted<Census>,
    pub atlas: Posted<Atlas>,
    pub contacts: Posted<Contacts>,
    pub notices: Posted<Notices>,
}

/// Copies of small parts of the state.
#[derive(Default)]
pub struct Notices {
    pub silences: Vec<Silence>,
    pub plan: Plan,
    pub weather: Weather,
}

impl Board {
    pub fn of(store: &Store) -> Board {
        let (contacts, notices) = Default::default();
        let (census, atlas) = (store.state.detection.census.clone(), store.state.home.shelf.atlas.clone());
        Board { census, atlas, contacts, notices }
    }

    /// Call it at each tick, and after each order.
    pub fn post(&self, store: &Store) {
        let (monitor, home) = (&store.state.detection.monitor, &store.state.home);
        self.contacts.write().follow(&home.roster);
        let notices = &mut *self.notices.write();
        if !home.desk.silences().eq(&notices.silences) {
            notices.silences = home.desk.silences().cloned().collect();
        }
        if notices.plan != *monitor.plan() {
            notices.plan = monitor.plan().clone();
        }
        if notices.weather.extent() != monitor.weather().extent() {
            notices.weather = monitor.weather().clone();
        }
    }
}
