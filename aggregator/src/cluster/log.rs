//! One partition's log in Kafka. The files on this node follow from it, and are only a copy.
//!
//! An owner reads nothing back while its records get the offsets that it expects. When they do not, it first
//! applies what lies between, as every later owner will.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use log::warn;
use rdkafka::Message;
use tokio::runtime::Handle;
use tokio::sync::watch;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::to_bytes;

use super::archive::{Archive, Manifest};
use super::control;
use super::pieces::{self, Entry, Joiner};
use super::topics::{Pen, content, payload};
use crate::partition::command::Command;
use crate::partition::log::Log;
use crate::partition::store::Store;

/// The most that a takeover replays, unless the state is larger still.
const TAIL_BYTES: u64 = 32 << 20;
/// For so long after a failure, all who have queued up behind it get the same answer at once.
const RESPITE: Duration = Duration::from_millis(500);
pub const SEE_THE_MANUAL: &str = "see \"Losing Kafka or the storage\" in the manual";

pub struct KafkaLog {
    pen: Pen,
    /// The offset of the first record that the store has not had.
    next: i64,
    joiner: Joiner,
    has_taken_over: bool,
    /// Kafka has given out an offset again, so the log will never say what the store has had.
    has_gone_back: bool,
    failure: Option<(String, Instant)>,
    pub is_deposed: watch::Sender<bool>,
    archive: Archive,
    runtime: Handle,
    saved: Manifest,
    saving: Option<JoinHandle<Result<Manifest>>>,
    checkpoint_every: Duration,
    checkpointed: Instant,
    /// How much more may be logged before the next checkpoint.
    tail_left: u64,
}

/// The end of the log, which must hold all that comes after `next`.
pub fn end_after(pen: &mut Pen, next: i64) -> Result<i64> {
    let topic = pen.topics.log.clone();
    let held = pen.extent(&topic)?;
    ensure!(held.start <= next, "topic {topic} has lost records that no checkpoint covers; {SEE_THE_MANUAL}");
    ensure!(next <= held.end, "topic {topic} ends before records that were applied; {SEE_THE_MANUAL}");
    Ok(held.end)
}

impl KafkaLog {
    pub fn new(pen: Pen, archive: Archive, restored: Manifest, checkpoint_every: Duration) -> KafkaLog {
        KafkaLog {
            pen,
            next: restored.offset,
            joiner: Joiner::default(),
            has_taken_over: false,
            has_gone_back: false,
            failure: None,
            is_deposed: watch::Sender::new(false),
            archive,
            runtime: Handle::current(),
            saved: restored,
            saving: None,
            checkpoint_every,
            checkpointed: Instant::now(),
            tail_left: TAIL_BYTES,
        }
    }

    fn try_to_append(&mut self, commands: &[Command], missed: &mut dyn FnMut(Vec<Command>)) -> Result<()> {
        ensure!(!*self.is_deposed.borrow(), "another node has taken it over");
        let topic = &self.pen.topics.log;
        ensure!(!self.has_gone_back, "topic {topic} has lost records that were applied; {SEE_THE_MANUAL}");
        if !self.has_taken_over {
            self.take_over(missed)?;
        }
        if commands.is_empty() {
            return self.catch_up(missed);
        }
        let bytes = to_bytes(&commands);
        self.tail_left = self.tail_left.saturating_sub(bytes.len() as u64);
        self.write(pieces::cut(&bytes, fastrand::u64(..)), missed)
    }

    fn catch_up(&mut self, missed: &mut dyn FnMut(Vec<Command>)) -> Result<()> {
        let end = end_after(&mut self.pen, self.next)?;
        self.read_up_to(end, missed)
    }

    fn take_over(&mut self, missed: &mut dyn FnMut(Vec<Command>)) -> Result<()> {
        // The last owner can go on serving meanwhile, if it lives.
        self.catch_up(missed)?;
        self.write([Entry::TakeOver].into_iter(), missed)?;
        self.has_taken_over = true;
        Ok(())
    }

    fn write<'a>(
        &mut self,
        entries: impl Iterator<Item = Entry<'a>>,
        missed: &mut dyn FnMut(Vec<Command>),
    ) -> Result<()> {
        let records: Vec<_> = entries.map(|entry| (String::new(), Some(payload(&entry)))).collect();
        let offsets = self.pen.write(&self.pen.topics.log.clone(), &records)?;
        self.has_gone_back = (0..self.next).contains(&offsets[0]);
        let lie_together =
            offsets[0] >= self.next && offsets.iter().zip(offsets[0]..).all(|(found, due)| *found == due);
        ensure!(lie_together, "Kafka did not put a write where it belongs");
        self.read_up_to(offsets[0], missed)?;
        (self.next, self.joiner) = (self.next + offsets.len() as i64, Joiner::default());
        Ok(())
    }

    fn read_up_to(&mut self, end: i64, missed: &mut dyn FnMut(Vec<Command>)) -> Result<()> {
        let topics = &self.pen.topics;
        topics.read(&topics.log, self.pen.partition, self.next..end, |message| {
            ensure!(
                message.offset() == self.next,
                "topic {} has a gap at {}; {SEE_THE_MANUAL}",
                topics.log,
                self.next
            );
            let entry = content(message)?;
            if self.has_taken_over && matches!(entry, Some(Entry::TakeOver)) {
                self.is_deposed.send_replace(true);
                bail!("another node has taken it over");
            }
            if let Some(bytes) = self.joiner.take(entry) {
                missed(postcard::from_bytes(&bytes)?);
                self.tail_left = self.tail_left.saturating_sub(bytes.len() as u64);
            }
            self.next += 1;
            Ok(())
        })?;
        ensure!(self.next == end, "Kafka has yet to give all of topic {}", topics.log);
        Ok(())
    }

    fn finish_saving(&mut self, may_wait: bool) {
        let Some(saving) = self.saving.take_if(|saving| may_wait || saving.is_finished()) else { return };
        match saving.join().expect("a panic ends the process") {
            Ok(manifest) => self.saved = manifest,
            Err(error) => warn!("partition {} has no new checkpoint: {error:#}", self.pen.partition),
        }
    }
}

impl Log for KafkaLog {
    fn append(&mut self, commands: &[Command], missed: &mut dyn FnMut(Vec<Command>)) -> Result<()> {
        if let Some((cause, _)) = self.failure.as_ref().filter(|(_, at)| at.elapsed() < RESPITE) {
            bail!("{cause}");
        }
        let appended = self.try_to_append(commands, missed);
        appended.inspect_err(|error| self.failure = Some((format!("{error:#}"), Instant::now())))
    }

    /// Decisions follow from commands that are durable already, so only a checkpoint must wait for them.
    fn secure(&mut self, store: &mut Store) -> Result<()> {
        match control::record(&mut self.pen, &store.decisions) {
            Ok(()) => store.decisions.clear(),
            Err(error) => warn!("{error:#}"),
        }
        Ok(())
    }

    fn checkpoint(&mut self, store: &mut Store, is_last: bool) -> Result<()> {
        self.finish_saving(is_last);
        let is_due = is_last || self.tail_left == 0 || self.checkpointed.elapsed() >= self.checkpoint_every;
        let is_possible = self.saving.is_none() && store.decisions.is_empty() && !self.joiner.is_midway();
        // The last is taken in any case, which refills a storage that was lost.
        let has_news = is_last || self.next > self.saved.offset;
        if is_due && is_possible && has_news && !*self.is_deposed.borrow() {
            let log_end = store.seal()?;
            (self.tail_left, self.checkpointed) = (store.checkpoint()?.max(TAIL_BYTES), Instant::now());
            let (archive, runtime) = (self.archive.clone(), self.runtime.clone());
            let capture = archive.capture(self.next, store.trimmed..log_end, &self.saved)?;
            let (topics, partition, older) = (self.pen.topics.clone(), self.pen.partition, self.saved.offset);
            self.saving = Some(thread::spawn(move || {
                let saved = runtime.block_on(archive.save(capture))?;
                // The older checkpoint still needs the records after it. A short log is kept whole, as on disk.
                if saved.log_start > Cursor::default() {
                    topics.trim(partition, older).unwrap_or_else(|error| warn!("{error:#}"));
                }
                Ok(saved)
            }));
            self.finish_saving(is_last);
        }
        Ok(())
    }
}
