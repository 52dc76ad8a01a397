//! The spool: batches on disk until an aggregator has them, and the checkpoint that goes with them.
//!
//! A record holds its readings together with the file offsets that they came from, so after a crash
//! a reading is either in the spool or still to be read. The stages' memory is the last checkpoint
//! plus a replay of the records after it, so those are kept even once they are acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wattmesh_monitor::{Change, Monitor};
use wattmesh_node::disk::{Consumer, Cursor, Producer, snapshot};
use wattmesh_protocol::{Alert, AlertId, Batch, Block, Key};

use crate::follow::{Bookmarks, Moves};

const VERSION: u8 = 1;
/// Also the least that is spooled between two checkpoints, which spares a card.
const SEGMENT_BYTES: u64 = 4 << 20;

/// The `[spool]` table.
#[derive(PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub max_size: ByteSize,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { max_size: ByteSize::gib(1) }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!(self.max_size >= ByteSize::kb(64), "the spool's `max_size` must be at least 64 KB");
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// First, so that the uplink can read them without the rest.
    pub batches: Vec<Batch>,
    pub input: Vec<Block>,
    /// A record with one has no readings.
    pub change: Option<Change>,
    pub moves: Moves,
    /// Written with each checkpoint, so that a damaged checkpoint never has files read again.
    pub bookmarks: Option<Bookmarks>,
}

#[derive(Default, Serialize, Deserialize)]
struct Checkpoint<M, A> {
    place: Cursor,
    memory: M,
    firing: A,
    bookmarks: Bookmarks,
}

/// The alerts that have fired and not resolved.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Firing(pub BTreeMap<AlertId, Alert>);

impl Firing {
    pub fn track<'a>(&mut self, revisions: impl IntoIterator<Item = &'a Alert>) {
        for alert in revisions {
            if alert.is_firing() {
                self.0.insert(alert.id, alert.clone());
            } else {
                self.0.remove(&alert.id);
            }
        }
    }
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.input.is_empty() && self.change.is_none() && self.moves.is_empty()
    }

    fn alerts(&self) -> impl Iterator<Item = &Alert> {
        self.batches.iter().flat_map(|batch| &batch.findings.alerts)
    }
}

pub struct Spool {
    queue: Producer,
    max_bytes: u64,
    checkpoint_file: PathBuf,
    checkpointed: Cursor,
    checkpoint_bytes: u64,
    pub firing: Firing,
    /// The keys that have had a roll call since the start, or since alerts were last dropped.
    called: BTreeSet<Key>,
}

impl Spool {
    /// Returns the last checkpoint too; [`replay`](Self::replay) has what came after it.
    pub fn open(folder: &Path, max_bytes: u64) -> Result<(Spool, Consumer, Option<Monitor>, Bookmarks)> {
        let checkpoint_file = folder.join("checkpoint");
        let Checkpoint { place, memory, firing, bookmarks } =
            snapshot::load(&checkpoint_file, VERSION)?.unwrap_or_default();
        let (queue, consumer) =
            Producer::open(&folder.join("spool"), VERSION, SEGMENT_BYTES.min(max_bytes / 8), place)?;
        let spool = Spool {
            queue,
            max_bytes,
            checkpoint_file,
            checkpointed: place,
            checkpoint_bytes: 0,
            firing,
            called: BTreeSet::new(),
        };
        Ok((spool, consumer, memory, bookmarks))
    }

    /// Passes each record after the checkpoint to `take`, with where it ends.
    pub fn replay(&mut self, mut take: impl FnMut(Record, Cursor) -> Result<()>) -> Result<()> {
        let mut reader = self.queue.log.reader(self.checkpointed);
        while let Some(entry) = reader.next::<Record>(self.queue.log.end())? {
            if let Some(record) = entry.record {
                self.firing.track(record.alerts());
                take(record, entry.end)?;
            }
        }
        Ok(())
    }

    /// Makes the record durable and offers it to the uplink, which owes the aggregator `readings` for it.
    pub fn commit(&mut self, mut record: Record, readings: u32) -> Result<Cursor> {
        self.firing.track(record.alerts());
        for batch in record.batches.iter_mut().filter(|batch| self.called.insert(batch.key)) {
            let firing = self.firing.0.values().filter(|alert| Key::of(alert.scope.name()) == batch.key);
            batch.roll_call = Some(firing.map(|alert| alert.id).collect());
        }
        let end = self.queue.log.append(&record, readings)?;
        self.queue.log.sync()?;
        if !record.moves.is_empty() {
            // If the record is damaged after it was delivered, this copy keeps its lines from being
            // read again. It comes after the sync, so that it never outlives a record that was torn.
            self.queue.log.append(&Record { moves: record.moves, ..Record::default() }, 0)?;
        }
        self.queue.offer()?;
        Ok(end)
    }

    /// Has each key's next batch say what is firing, since a resolution or a roll call may be dropped.
    pub fn call_the_roll(&mut self) {
        self.called.clear();
    }

    /// Call it only when the memory and the bookmarks match the last record.
    pub fn checkpoint(&mut self, memory: &Monitor, bookmarks: Bookmarks) -> Result<()> {
        let place = self.queue.log.end();
        self.commit(Record { bookmarks: Some(bookmarks.clone()), ..Record::default() }, 0)?;
        let checkpoint = Checkpoint { place, memory: Some(memory), firing: &self.firing, bookmarks };
        self.checkpoint_bytes = snapshot::save(&self.checkpoint_file, VERSION, &checkpoint)?;
        self.checkpointed = place;
        Ok(())
    }

    /// Whether a replay has grown long, or only the lack of a checkpoint keeps a filling spool from shrinking.
    pub fn wants_checkpoint(&self) -> bool {
        let is_long = self.queue.log.end().offset - self.checkpointed.offset
            >= SEGMENT_BYTES.max(4 * self.checkpoint_bytes);
        let is_in_the_way = |next: Cursor| self.checkpointed < next && next <= self.queue.released();
        is_long || (self.is_over(0.5) && self.queue.log.second_segment().is_some_and(is_in_the_way))
    }

    pub fn free_space(&mut self) -> Result<()> {
        self.queue.log.trim(self.queue.released().min(self.checkpointed))
    }

    /// Whether it takes up more than this share of its cap.
    pub fn is_over(&self, share: f64) -> bool {
        self.queue.log.bytes() as f64 > share * self.max_bytes as f64
    }

    /// What dropping the oldest segment would free: where the rest starts, and the alerts to send again
    /// so that none of them is lost or left firing for ever, least urgent first.
    pub fn oldest_segment(&self) -> Result<Option<(Cursor, Vec<Alert>)>> {
        let Some(rest) = self.queue.log.second_segment() else { return Ok(None) };
        let (mut reader, mut alerts) = (self.queue.log.reader(self.queue.released()), Vec::new());
        while let Some(entry) = reader.next::<Vec<Batch>>(rest)? {
            let found = entry.record.into_iter().flatten().flat_map(|batch| batch.findings.alerts);
            alerts.extend(
                found.filter(|alert| !alert.is_firing() || self.firing.0.get(&alert.id) == Some(alert)),
            );
        }
        alerts.sort_by_key(|alert| (alert.is_firing(), alert.revised));
        Ok(Some((rest, alerts)))
    }

    pub fn is_checkpointed(&self, place: Cursor) -> bool {
        self.checkpointed >= place
    }

    /// Stops waiting for an acknowledgement of anything before `place`, and says how many readings that loses.
    pub fn give_up(&mut self, place: Cursor) -> u64 {
        self.queue.give_up(place)
    }

    pub fn end(&self) -> Cursor {
        self.queue.log.end()
    }

    pub fn bytes(&self) -> u64 {
        self.queue.log.bytes()
    }

    /// Readings that wait for an acknowledgement.
    pub fn backlog(&self) -> u64 {
        self.end().items.saturating_sub(self.queue.released().items)
    }

    pub fn releases(&self) -> watch::Receiver<Cursor> {
        self.queue.watch_releases()
    }
}
