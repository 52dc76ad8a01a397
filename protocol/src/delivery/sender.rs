//! The sending side of one session.

use std::collections::{BTreeMap, VecDeque};

use super::{Follows, Parcel, Receipt, Verdict};
use crate::{Batch, BatchId, Key, MINUTE, Millis};

/// Records in flight: enough to keep a link busy while a cluster writes half of them at once.
pub const WINDOW: usize = 128;
/// How long a session may go with records in flight and no receipt.
const PATIENCE: Millis = MINUTE;

/// Tracks spool records from sending to release. `P` is a place in the spool.
///
/// Call [`send`](Self::send) while it [`has_room`](Self::has_room), pass it every receipt, and
/// take what it [`release`](Self::release)s. Once it [`is_broken`](Self::is_broken), start anew.
#[derive(Debug)]
pub struct Sender<P> {
    records: VecDeque<InFlight<P>>,
    /// Each key's newest batch, while it has no answer.
    newest: BTreeMap<Key, BatchId>,
    deadline: Millis,
    told_to_retry: bool,
}

#[derive(Debug)]
struct InFlight<P> {
    unanswered: Vec<(BatchId, Key, u32)>,
    release: Release<P>,
}

/// A record that the spool need no longer keep.
#[derive(Debug, PartialEq, Eq)]
pub struct Release<P> {
    pub end: P,
    /// Readings that the aggregator has.
    pub stored: u64,
    /// Readings that it will never take, and why.
    pub refused: Vec<(u32, String)>,
}

impl<P> Default for Sender<P> {
    fn default() -> Self {
        Sender { records: VecDeque::new(), newest: BTreeMap::new(), deadline: 0, told_to_retry: false }
    }
}

impl<P> Sender<P> {
    pub fn has_room(&self) -> bool {
        self.records.len() < WINDOW
    }

    pub fn is_idle(&self) -> bool {
        self.records.is_empty()
    }

    pub fn is_broken(&self, now: Millis) -> bool {
        self.told_to_retry || (!self.is_idle() && now >= self.deadline)
    }

    /// Takes the spool's next record, which ends at `end` and has at most one batch per key.
    pub fn send(&mut self, end: P, batches: Vec<Batch>, now: Millis) -> Vec<Parcel> {
        if self.is_idle() {
            self.deadline = now + PATIENCE;
        }
        self.records.push_back(InFlight {
            unanswered: batches.iter().map(|batch| (batch.id, batch.key, batch.readings)).collect(),
            release: Release { end, stored: 0, refused: Vec::new() },
        });
        batches.into_iter().map(|batch| self.parcel(batch)).collect()
    }

    fn parcel(&mut self, batch: Batch) -> Parcel {
        let id = batch.id;
        let follows = match self.newest.insert(batch.key, id) {
            None => Follows::Nothing,
            Some(before) if before.stream == id.stream && before.sequence + 1 == id.sequence => {
                Follows::Previous
            }
            Some(before) => Follows::Batch(before),
        };
        Parcel { follows, batch }
    }

    pub fn receive(&mut self, Receipt { id, verdict }: Receipt, now: Millis) {
        let found = self.records.iter_mut().find_map(|record| {
            record.unanswered.iter().position(|(sent, ..)| *sent == id).map(|index| (record, index))
        });
        let Some((record, index)) = found else { return };
        let (_, key, readings) = record.unanswered[index];
        match verdict {
            Verdict::Stored => record.release.stored += u64::from(readings),
            Verdict::Refused(reason) => record.release.refused.push((readings, reason)),
            Verdict::Retry => {
                self.told_to_retry = true;
                return;
            }
        }
        record.unanswered.remove(index);
        if self.newest.get(&key) == Some(&id) {
            self.newest.remove(&key);
        }
        self.deadline = now + PATIENCE;
    }

    /// The oldest record, once all its batches are answered.
    pub fn release(&mut self) -> Option<Release<P>> {
        self.records.pop_front_if(|record| record.unanswered.is_empty()).map(|record| record.release)
    }
}
