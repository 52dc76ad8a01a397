//! The spool: batches on disk until an aggregator has them, and the checkpoint that goes with them.
//!
//! A record holds its readings together with the file offsets that they came from, so after a crash
//! a reading is either in the spool or still to be read. The stages' memory is the last checkpoint
//! plus a replay of the records after it, so those are kept even once they are acknowledged.
//!
//! While the disk fails, the end of the spool is in memory, and a record with the [`State`] stands in for
//! each checkpoint: what is acknowledged before it can be forgotten.

mod reserve;
mod unconfirmed;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wattmesh_monitor::{Change, Monitor};
use wattmesh_node::clock::{self, Kept};
use wattmesh_node::disk::{Consumer, Cursor, Log, Producer, snapshot};
use wattmesh_protocol::{Alert, AlertId, Batch, Block, Key, sort};

use self::reserve::Reserve;
pub use self::unconfirmed::Unconfirmed;
use crate::follow::{Bookmarks, Moves};

const VERSION: u8 = 1;
/// Also the least that is spooled between two checkpoints, which spares a card.
const SEGMENT_BYTES: u64 = 4 << 20;
/// The most that waits in memory while the disk fails. Alerts may take an eighth more.
const HELD_BYTES: u64 = 1 << 20;
/// The room that a disk must have to spare before it is used again, so that it does not fail again at once.
const MARGIN: u64 = 1 << 20;

/// The `[spool]` table.
#[derive(PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub max_size: ByteSize,
    /// Free space that it leaves on its disk.
    reserve: Option<ByteSize>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { max_size: ByteSize::gib(1), reserve: None }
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
    pub state: Option<State>,
    pub clock: Option<Kept>,
    pub unconfirmed: Option<Unconfirmed>,
}

/// Written with each checkpoint, so that a damaged checkpoint never has files read again.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub bookmarks: Bookmarks,
    firing: Firing,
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
    /// Where the last record with the state starts, and its size.
    stated: (Cursor, u64),
    reserve: Reserve,
    pub firing: Firing,
    /// The keys that have had a roll call since the start, or since alerts were last dropped.
    called: BTreeSet<Key>,
}

impl Spool {
    /// Returns the last checkpoint too; [`replay`](Self::replay) has what came after it.
    /// Nothing is written before the first [`mend`](Self::mend).
    pub fn open(folder: &Path, settings: &Settings) -> Result<(Spool, Consumer, Option<Monitor>, Bookmarks)> {
        let (checkpoint_file, max_bytes) = (folder.join("checkpoint"), settings.max_size.as_u64());
        let Checkpoint { place, memory, firing, bookmarks } =
            snapshot::load_hardily(&checkpoint_file, VERSION)?.unwrap_or_default();
        let (queue, mut consumer) =
            Producer::open_hardy(&folder.join("spool"), VERSION, SEGMENT_BYTES.min(max_bytes / 8), place)?;
        consumer.revise_with(unconfirmed::confirm);
        let spool = Spool {
            queue,
            max_bytes,
            checkpoint_file,
            checkpointed: place,
            checkpoint_bytes: 0,
            stated: (place, 0),
            reserve: Reserve::new(folder, settings.reserve),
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
                record.state.iter().for_each(|state| self.firing.clone_from(&state.firing));
                self.firing.track(record.alerts());
                take(record, entry.end)?;
            }
        }
        Ok(())
    }

    /// Makes the record durable, if the disk works, and offers it to the uplink, which owes the aggregator `readings` for it.
    pub fn commit(&mut self, mut record: Record, readings: u32) -> Result<Cursor> {
        self.firing.track(record.alerts());
        for batch in record.batches.iter_mut().filter(|batch| self.called.insert(batch.key)) {
            let firing = self.firing.0.values().filter(|alert| Key::of(alert.scope.name()) == batch.key);
            batch.roll_call = Some(firing.map(|alert| alert.id).collect());
        }
        record.clock = clock::kept();
        let (start, end) = (self.end(), self.queue.log.append(&record, readings)?);
        self.keep_reserve(end.offset - start.offset);
        self.queue.log.sync()?;
        if !record.moves.is_empty() && self.fault().is_none() {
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

    /// Call it only when the memory and the bookmarks match the last record. `save_first` saves all else that
    /// replays the spool.
    pub fn checkpoint(
        &mut self,
        memory: &Monitor,
        bookmarks: Bookmarks,
        save_first: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (place, state) =
            (self.end(), State { bookmarks: bookmarks.clone(), firing: self.firing.clone() });
        let end = self.commit(Record { state: Some(state), ..Record::default() }, 0)?;
        self.stated = (place, end.offset - place.offset);
        self.keep_reserve(self.checkpoint_bytes);
        if self.fault().is_none() {
            let checkpoint = Checkpoint { place, memory: Some(memory), firing: &self.firing, bookmarks };
            match save_first().and_then(|()| snapshot::save(&self.checkpoint_file, VERSION, &checkpoint)) {
                Ok(bytes) => (self.checkpointed, self.checkpoint_bytes) = (place, bytes),
                Err(error) => self.hold(&error),
            }
        }
        Ok(())
    }

    /// Whether a replay has grown long, or only the lack of a checkpoint keeps a filling spool from shrinking.
    pub fn wants_checkpoint(&self) -> bool {
        if let Some(from) = self.queue.log.held_from() {
            let spent = self.queue.released().offset.saturating_sub(from.max(self.stated.0).offset);
            return spent >= (self.memory() / 4).max(2 * self.stated.1);
        }
        let is_long = self.queue.log.end().offset - self.checkpointed.offset
            >= SEGMENT_BYTES.max(4 * self.checkpoint_bytes);
        let is_in_the_way = |next: Cursor| self.checkpointed < next && next <= self.queue.released();
        is_long || (self.is_over(0.5) && self.queue.log.second_segment().is_some_and(is_in_the_way))
    }

    pub fn free_space(&mut self) -> Result<()> {
        self.reserve.loan = 0;
        self.queue.log.forget(self.queue.released().min(self.stated.0));
        self.queue.log.trim(self.queue.released().min(self.checkpointed))
    }

    /// Whether it takes up more than this share of its cap, or of its memory while the disk fails.
    pub fn is_over(&self, share: f64) -> bool {
        let (bytes, cap) = match self.queue.log.held_from() {
            Some(from) => (self.end().offset - from.max(self.queue.released()).offset, self.memory()),
            None => (self.queue.log.bytes(), self.max_bytes),
        };
        bytes as f64 > share * cap as f64
    }

    /// Well within the cap, or what was held would be shed as soon as the disk took it.
    fn memory(&self) -> u64 {
        HELD_BYTES.min(self.max_bytes / 2)
    }

    /// On a disk that works it always does, since old ones can make room.
    pub fn takes_readings(&self) -> bool {
        self.fault().is_none() || !self.is_over(1.0)
    }

    pub fn takes_alerts(&self) -> bool {
        self.fault().is_none() || !self.is_over(1.125)
    }

    /// Why it is in memory, if it is.
    pub fn fault(&self) -> Option<&str> {
        self.queue.log.fault()
    }

    pub fn hold(&mut self, cause: &dyn Display) {
        self.queue.log.hold(cause);
    }

    fn keep_reserve(&mut self, bytes: u64) {
        if self.fault().is_none()
            && let Err(error) = self.reserve.check(bytes)
        {
            self.hold(&error);
        }
    }

    pub fn waive_reserve(&mut self) {
        self.reserve.size = Some(ByteSize(0));
    }

    /// Fails unless a [`mend`](Self::mend) and a checkpoint are worth trying.
    pub fn check_room(&mut self) -> Result<()> {
        // Only a checkpoint frees these.
        self.reserve.loan = self.queue.log.bytes_before(self.queue.released());
        let held = self.queue.log.held_from().map_or(0, |from| self.end().offset - from.offset);
        self.reserve.check(held + self.checkpoint_bytes + MARGIN)
    }

    /// Goes back to the disk.
    pub fn mend(&mut self) -> Result<()> {
        self.queue.log.mend()?;
        if self.reserve.check(Log::SPARE_BYTES + self.reserve.loan + self.checkpoint_bytes + MARGIN).is_ok() {
            self.queue.log.provide_spare();
        }
        Ok(())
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
        sort::by_key(&mut alerts, |alert| (alert.is_firing(), alert.revised));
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
