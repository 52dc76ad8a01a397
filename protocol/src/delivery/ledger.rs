//! The receiving side: which of one agent's batches have been applied.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Follows, Parcel};
use crate::{Batch, BatchId, Key};

/// How many starts of an agent are remembered for each key. Only a spool from before that could repeat itself.
const STREAMS_PER_KEY: usize = 4096;

/// The last applied batch of each stream, oldest stream first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<Key, Vec<BatchId>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    New,
    Duplicate,
    /// It overtook the batch that it follows.
    Early,
}

impl Ledger {
    pub fn admit(&self, parcel: &Parcel) -> Admission {
        let Batch { id, key, .. } = parcel.batch;
        let before = match parcel.follows {
            Follows::Nothing => None,
            Follows::Previous => id.sequence.checked_sub(1).map(|sequence| BatchId { sequence, ..id }),
            Follows::Batch(before) => Some(before),
        };
        if self.has(key, id) {
            Admission::Duplicate
        } else if before.is_none_or(|before| self.has(key, before)) {
            Admission::New
        } else {
            Admission::Early
        }
    }

    pub fn has(&self, key: Key, id: BatchId) -> bool {
        let last = self.0.get(&key).and_then(|streams| streams.iter().rfind(|last| last.stream == id.stream));
        last.is_some_and(|last| last.sequence >= id.sequence)
    }

    /// Notes that the batch is in the log.
    pub fn record(&mut self, key: Key, id: BatchId) {
        let streams = self.0.entry(key).or_default();
        if let Some(last) = streams.iter_mut().rfind(|last| last.stream == id.stream) {
            last.sequence = last.sequence.max(id.sequence);
            return;
        }
        if streams.len() == STREAMS_PER_KEY {
            streams.remove(0);
        }
        streams.push(id);
    }
}
