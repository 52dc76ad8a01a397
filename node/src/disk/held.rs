//! The end of a log that its files could not take, kept in memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Cursor;
use super::record::{HEADER, Header};

/// Whole records, framed as in a segment.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub start: Cursor,
    pub bytes: Vec<u8>,
    /// Nothing before this place is needed again, so a gap there is no loss.
    pub forgotten: Cursor,
}

impl Held {
    /// The record that starts at `place`, with its payload.
    pub fn record_at(&self, place: Cursor) -> Option<(Header, &[u8])> {
        let rest = self.bytes.get(usize::try_from(place.offset.checked_sub(self.start.offset)?).ok()?..)?;
        let header = Header::decode(rest.first_chunk()?, place.offset)?;
        Some((header, rest.get(HEADER..HEADER + header.length)?))
    }

    /// Where the first record ends.
    pub fn second(&self) -> Option<Cursor> {
        self.record_at(self.start).map(|(header, _)| header.end())
    }

    /// Drops the records before `place`.
    pub fn forget(&mut self, place: Cursor) {
        self.bytes.drain(..(place.offset - self.start.offset) as usize);
        (self.start, self.forgotten) = (place, place);
    }
}

/// What a log shares with its readers.
#[derive(Clone, Debug, Default)]
pub struct Shared(Arc<Mutex<Held>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
