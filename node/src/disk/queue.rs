//! A log as a queue, with one producer and one consumer that may live on different threads.

use std::path::{Path, PathBuf};

use anyhow::Result;
use log::debug;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Cursor, Entry, Log, Reader, snapshot};

const CURSOR_VERSION: u8 = 1;

type Revise = Box<dyn Fn(&mut Vec<u8>) + Send + Sync>;

pub struct Producer {
    pub log: Log,
    offered: watch::Sender<Cursor>,
    released: watch::Sender<Cursor>,
}

pub struct Consumer {
    reader: Reader,
    revise: Revise,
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
        Producer::around(folder, |saved| Log::open(folder, version, segment_bytes, floor.max(saved)))
    }

    /// See [`Log::open_hardy`].
    pub fn open_hardy(
        folder: &Path,
        version: u8,
        segment_bytes: u64,
        floor: Cursor,
    ) -> Result<(Producer, Consumer)> {
        Producer::around(folder, |saved| Log::open_hardy(folder, version, segment_bytes, floor.max(saved)))
    }

    fn around(folder: &Path, open: impl FnOnce(Cursor) -> Result<Log>) -> Result<(Producer, Consumer)> {
        let cursor_file = folder.join("released");
        let saved: Cursor = snapshot::load_hardily(&cursor_file, CURSOR_VERSION)?.unwrap_or_default();
        let log = open(saved)?;
        let reader = log.reader(saved.max(log.forgotten()));
        let (released, offered) = (watch::Sender::new(reader.position()), watch::Sender::new(log.end()));
        let consumer = Consumer {
            reader,
            revise: Box::new(|_| ()),
            offered: offered.subscribe(),
            released: released.clone(),
            cursor_file,
            saved,
        };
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
        self.reader.next_revised(limit, &self.revise)
    }

    /// From now on, an entry is what `revise` makes of its record, unless that is `None`.
    pub fn revise_with<T: DeserializeOwned + 'static, U: Serialize + 'static>(
        &mut self,
        revise: fn(T) -> Option<U>,
    ) {
        self.revise = Box::new(move |payload| {
            if let Some(revised) = postcard::from_bytes(payload).ok().and_then(revise) {
                *payload = wattmesh_protocol::to_bytes(&revised);
            }
        });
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
    /// not synced, and a disk that refuses it is no error: falling back only repeats entries.
    pub fn save(&mut self, slack: u64) {
        let released = self.released();
        if released.offset - self.saved.offset > slack {
            match snapshot::overwrite(&self.cursor_file, CURSOR_VERSION, &released) {
                Ok(()) => self.saved = released,
                Err(error) => debug!("{error:#}"),
            }
        }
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
