//! A log as a queue, with one producer and one consumer that may live on different threads.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Cursor, Entry, Log, Reader, snapshot};

const CURSOR_VERSION: u8 = 1;

pub struct Producer {
    pub log: Log,
    offered: watch::Sender<Cursor>,
    released: watch::Sender<Cursor>,
}

pub struct Consumer {
    reader: Reader,
    offered: watch::Receiver<Cursor>,
    released: watch::Sender<Cursor>,
    cursor_file: PathBuf,
    saved: Cursor,
}

/// A way to wait for entries without holding the consumer.
pub struct Offers(watch::Receiver<Cursor>);

impl Offers {
    /// Returns when more may have been offered since the last call; with the producer gone, never.
    pub async fn wait(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Producer {
    /// See [`Log::open`].
    pub fn open(
        folder: &Path,
        version: u8,
        segment_bytes: u64,
        floor: Cursor,
    ) -> Result<(Producer, Consumer)> {
        let cursor_file = folder.join("released");
        let saved: Cursor = snapshot::load(&cursor_file, CURSOR_VERSION)?.unwrap_or_default();
        let log = Log::open(folder, version, segment_bytes, floor.max(saved))?;
        let reader = log.reader(saved);
        let (released, offered) = (watch::Sender::new(reader.position()), watch::Sender::new(log.end()));
        let consumer =
            Consumer { reader, offered: offered.subscribe(), released: released.clone(), cursor_file, saved };
        Ok((Producer { log, offered, released }, consumer))
    }

    /// Lets the consumer have all that was appended.
    pub fn offer(&mut self) -> Result<()> {
        self.log.flush()?;
        self.offered.send_if_modified(|offered| std::mem::replace(offered, self.log.end()) != *offered);
        Ok(())
    }

    pub fn released(&self) -> Cursor {
        *self.released.borrow()
    }

    pub fn watch_releases(&self) -> watch::Receiver<Cursor> {
        self.released.subscribe()
    }

    /// Releases everything before `place` on the consumer's behalf, and says how many items it had yet to take.
    pub fn give_up(&mut self, place: Cursor) -> u64 {
        advance(&self.released, place)
    }
}

impl Consumer {
    /// The next entry, or `None` when it has caught up.
    pub fn try_next<T: DeserializeOwned>(&mut self) -> Result<Option<Entry<T>>> {
        self.reader.seek(self.reader.position().max(self.released()));
        let limit = *self.offered.borrow();
        self.reader.next(limit)
    }

    pub fn offers(&self) -> Offers {
        Offers(self.offered.clone())
    }

    /// How many items the entries after `place` stand for.
    pub fn items_after(&self, place: Cursor) -> u64 {
        self.offered.borrow().items.saturating_sub(place.items)
    }

    pub fn is_drained(&self) -> bool {
        self.released() >= *self.offered.borrow()
    }

    /// Goes back to the oldest entry that is not released.
    pub fn rewind(&mut self) {
        self.reader.seek(self.released());
    }

    pub fn released(&self) -> Cursor {
        *self.released.borrow()
    }

    /// Lets go of everything before `place`, and says how many items that newly covers.
    pub fn release(&mut self, place: Cursor) -> u64 {
        advance(&self.released, place)
    }

    /// Remembers the released place across restarts, if it has moved more than `slack` bytes. It is
    /// not synced: falling back only repeats entries.
    pub fn save(&mut self, slack: u64) -> Result<()> {
        let released = self.released();
        if released.offset - self.saved.offset > slack {
            snapshot::overwrite(&self.cursor_file, CURSOR_VERSION, &released)?;
            self.saved = released;
        }
        Ok(())
    }
}

fn advance(released: &watch::Sender<Cursor>, place: Cursor) -> u64 {
    let mut items = 0;
    released.send_modify(|released| {
        items = place.items.saturating_sub(released.items);
        *released = place.max(*released);
    });
    items
}
