//! A log that outlives its disk: once a write has failed, it holds new records in memory until it is mended.
//!
//! Its readers notice nothing. Its owner bounds the memory, and must never take a sync for a promise while there
//! is a [`fault`](Log::fault), so an aggregator has no such log.

use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use log::debug;

use super::Log;
use crate::disk::Cursor;
use crate::disk::held::{Held, Shared};
use crate::disk::segment::Segments;
use crate::disk::spare::Spare;

pub struct Refuge {
    held: Shared,
    spare: Spare,
    fault: String,
}

impl Log {
    /// What [`provide_spare`](Self::provide_spare) takes of the disk.
    pub const SPARE_BYTES: u64 = Spare::BYTES;

    /// Like [`open`](Self::open), but it writes nothing before its first [`mend`](Self::mend).
    pub fn open_hardy(folder: &Path, version: u8, segment_bytes: u64, floor: Cursor) -> Result<Log> {
        let held = Shared::default();
        let segments = Segments { held: Some(held.clone()), ..Segments::new(folder, version) };
        let mut log = Log::inspect(segments, segment_bytes, floor)?;
        let spare;
        (spare, *held.lock(), log.end) = Spare::open(folder.join("spare"), log.written, log.end);
        log.refuge = Some(Refuge { held, spare, fault: "it has not been tried".into() });
        Ok(log)
    }

    /// Sets aside the room in which held records survive a crash on a full disk. Not every file system can.
    pub fn provide_spare(&self) {
        if let Some(Err(error)) = self.refuge.as_ref().map(|refuge| refuge.spare.provide()) {
            debug!("{} has no spare file: {error}", self.segments.folder.display());
        }
    }

    /// Why it holds its records in memory, if it does.
    pub fn fault(&self) -> Option<&str> {
        self.sheltering().map(|refuge| &*refuge.fault)
    }

    /// Where the records in memory start, while it holds them there.
    pub fn held_from(&self) -> Option<Cursor> {
        self.sheltering().map(|refuge| refuge.held.lock().start)
    }

    /// Where they would start without the oldest.
    pub fn second_held(&self) -> Option<Cursor> {
        self.sheltering()?.held.lock().second()
    }

    fn sheltering(&self) -> Option<&Refuge> {
        self.refuge.as_ref().filter(|_| self.file.is_none())
    }

    /// Writes no more records to its files. It closes them, so that their file system can be repaired.
    pub fn hold(&mut self, cause: &dyn Display) {
        let Some(refuge) = &mut self.refuge else { return };
        refuge.fault = format!("{cause:#}");
        if self.file.take().is_some() {
            refuge.held.lock().start = self.written;
        }
    }

    pub(super) fn shelter(&mut self, syncs: bool) {
        let Some(Refuge { held, spare, .. }) = &mut self.refuge else { return };
        let mut held = held.lock();
        held.bytes.extend_from_slice(&self.unwritten);
        // The lock is let go first: no reader should wait for a failing card.
        let copy = syncs.then(|| spare.prepare(&held)).flatten();
        drop(held);
        if let Some(Err(error)) = copy.map(|copy| spare.write(copy)) {
            debug!("{} has no copy of what is in memory: {error}", self.segments.folder.display());
        }
    }

    /// Frees the memory of the held records before `place`. Nothing before it may be needed again.
    pub fn forget(&mut self, place: Cursor) {
        if let Some(mut held) =
            self.sheltering().map(|refuge| refuge.held.lock()).filter(|held| held.start < place)
        {
            held.forget(place);
        }
    }

    /// The last place that was given to [`forget`](Self::forget), even before a crash.
    pub fn forgotten(&self) -> Cursor {
        self.refuge.as_ref().map_or_else(Cursor::default, |refuge| refuge.held.lock().forgotten)
    }

    /// Tries its files again, and writes to them what it holds.
    pub fn mend(&mut self) -> Result<()> {
        let Some(held) = self.sheltering().map(|refuge| refuge.held.clone()) else { return Ok(()) };
        self.flush()?;
        let Held { start, bytes, .. } = held.lock().clone();
        self.resume(start, &bytes).inspect_err(|error| self.hold(error))?;
        held.lock().bytes = Vec::new();
        Ok(())
    }
}
