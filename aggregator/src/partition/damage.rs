//! The readings that the log is known to have lost to damage, whoever came across it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wattmesh_node::disk::{Cursor, Entry};
use wattmesh_node::metrics::Counter;

/// Stretches of the log's count of readings: where each starts, and where it ends.
pub type Stretches = BTreeMap<u64, u64>;

#[derive(Clone)]
pub struct Damage {
    stretches: Arc<Mutex<Stretches>>,
    counter: Counter,
}

impl Damage {
    pub fn new(known: Stretches, counter: Counter) -> Damage {
        counter.inc_by(total(&known));
        Damage { stretches: Arc::new(Mutex::new(known)), counter }
    }

    /// The entry's record, or `None` with its loss noted.
    pub fn screen<T>(&self, entry: Entry<T>) -> Option<T> {
        if entry.lost_items() > 0 {
            let mut stretches = self.stretches();
            let before = total(&stretches);
            let end = stretches.entry(entry.start.items).or_default();
            *end = entry.end.items.max(*end);
            self.counter.inc_by(total(&stretches) - before);
        }
        entry.record
    }

    /// How many are lost after a place.
    pub fn after(&self, place: Cursor) -> u64 {
        total_after(&self.stretches(), place.items)
    }

    pub fn stretches(&self) -> MutexGuard<'_, Stretches> {
        self.stretches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn total(stretches: &Stretches) -> u64 {
    total_after(stretches, 0)
}

/// Stretches overlap when two readers started at different places.
fn total_after(stretches: &Stretches, from: u64) -> u64 {
    let add = |(total, reached): (u64, u64), (&start, &end): (&u64, &u64)| {
        (total + end.saturating_sub(start.max(reached)), reached.max(end))
    };
    stretches.iter().fold((0, from), add).0
}
