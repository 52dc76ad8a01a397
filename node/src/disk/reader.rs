//! Reads a log while it is written and trimmed, stepping over damage.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};

use anyhow::{Context, Result};
use log::warn;
use serde::de::DeserializeOwned;

use super::held::Shared;
use super::record::{HEADER, Header};
use super::segment::Segments;
use super::{Cursor, is_unreadable};

#[derive(Debug, PartialEq)]
pub struct Entry<T> {
    /// `None` for a stretch that is damaged or gone.
    pub record: Option<T>,
    pub start: Cursor,
    pub end: Cursor,
}

impl<T> Entry<T> {
    pub fn lost_items(&self) -> u64 {
        if self.record.is_some() { 0 } else { self.end.items.saturating_sub(self.start.items) }
    }
}

pub struct Reader {
    segments: Segments,
    at: Cursor,
    open: Option<OpenSegment>,
    payload: Vec<u8>,
}

struct OpenSegment {
    start: Cursor,
    file: BufReader<File>,
    /// The log offset that the file is at.
    offset: u64,
}

impl Clone for Reader {
    fn clone(&self) -> Self {
        Reader::new(self.segments.clone(), self.at)
    }
}

impl Reader {
    pub(super) fn new(segments: Segments, at: Cursor) -> Reader {
        Reader { segments, at, open: None, payload: Vec::new() }
    }

    pub fn position(&self) -> Cursor {
        self.at
    }

    /// Where the log starts now.
    pub fn start(&self) -> Result<Cursor> {
        Ok(self.segments.list()?.first().copied().unwrap_or_default())
    }

    pub fn seek(&mut self, to: Cursor) {
        self.at = to;
    }

    /// The next entry before `limit`, which must be a place that the writer has flushed.
    pub fn next<T: DeserializeOwned>(&mut self, limit: Cursor) -> Result<Option<Entry<T>>> {
        self.next_revised(limit, |_| ())
    }

    /// The same, and `revise` may change the payload first.
    pub(super) fn next_revised<T: DeserializeOwned>(
        &mut self,
        limit: Cursor,
        revise: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Option<Entry<T>>> {
        let start = self.at;
        let Some(is_intact) = self.step(limit)? else { return Ok(None) };
        if is_intact {
            revise(&mut self.payload);
        }
        let record = is_intact.then(|| postcard::from_bytes(&self.payload).ok()).flatten();
        let entry = Entry { record, start, end: self.at };
        if let lost @ 1.. = entry.lost_items()
            && self.segments.held.as_ref().is_none_or(|held| held.lock().forgotten < entry.end)
        {
            let folder = self.segments.folder.display();
            warn!("{folder}: skipped a damaged record at offset {:#x}, with {lost} items", start.offset);
        }
        Ok(Some(entry))
    }

    /// Moves over one record or one damaged stretch, and says whether it was a record.
    pub(super) fn step(&mut self, mut limit: Cursor) -> Result<Option<bool>> {
        if self.at.offset >= limit.offset {
            return Ok(None);
        }
        if let Some(held) = self.segments.held.as_ref().map(Shared::lock) {
            if let Some((header, payload)) = held.record_at(self.at) {
                payload.clone_into(&mut self.payload);
                self.at = header.end();
                return Ok(Some(true));
            }
            if !held.bytes.is_empty() && self.at < held.start {
                limit = limit.min(held.start);
            }
        }
        let stepped = match self.try_step(limit) {
            Err(error) if self.segments.held.is_some() && is_unreadable(&error) => {
                Ok(self.skip_segment(limit))
            }
            stepped => stepped,
        };
        stepped.map(Some).with_context(|| format!("cannot read {}", self.segments.folder.display()))
    }

    /// A card may take seconds over each bad sector, so the rest of the file is not searched.
    fn skip_segment(&mut self, limit: Cursor) -> bool {
        let next = self.segments.list().unwrap_or_default().into_iter().find(|start| *start > self.at);
        (self.at, self.open) = (next.map_or(limit, |next| next.min(limit)), None);
        false
    }

    fn try_step(&mut self, limit: Cursor) -> Result<bool> {
        if self.open.as_ref().is_some_and(|open| open.start.offset <= self.at.offset) && self.read_record()? {
            return Ok(true);
        }
        let starts = self.segments.list()?;
        let later = starts.partition_point(|start| start.offset <= self.at.offset);
        self.open = later.checked_sub(1).map(|index| self.open_segment(starts[index])).transpose()?.flatten();
        if self.read_record()? {
            return Ok(true);
        }
        let end = starts.get(later).map_or(limit, |&next| next.min(limit));
        self.at = self.find_header(end.offset)?.unwrap_or(end);
        Ok(false)
    }

    fn open_segment(&self, start: Cursor) -> io::Result<Option<OpenSegment>> {
        match File::open(self.segments.path(start)) {
            Ok(file) => Ok(Some(OpenSegment { start, file: BufReader::new(file), offset: start.offset })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read_record(&mut self) -> io::Result<bool> {
        let Some(open) = &mut self.open else { return Ok(false) };
        let Some(header) = open.header_at(self.at.offset)? else { return Ok(false) };
        self.payload.clear();
        open.offset += (&mut open.file).take(header.length as u64).read_to_end(&mut self.payload)? as u64;
        let is_intact = header.matches(&self.payload);
        if is_intact {
            self.at = header.end();
        }
        Ok(is_intact)
    }

    fn find_header(&mut self, end: u64) -> io::Result<Option<Cursor>> {
        let Some(open) = &mut self.open else { return Ok(None) };
        let end = end.min(open.start.offset + open.file.get_ref().metadata()?.len());
        for offset in self.at.offset + 1..end {
            if let Some(header) = open.header_at(offset)? {
                return Ok(Some(header.start));
            }
        }
        Ok(None)
    }
}

impl OpenSegment {
    fn header_at(&mut self, offset: u64) -> io::Result<Option<Header>> {
        self.file.seek_relative(offset.wrapping_sub(self.offset) as i64)?;
        let mut bytes = [0; HEADER];
        let read = io::copy(&mut (&mut self.file).take(HEADER as u64), &mut &mut bytes[..])?;
        self.offset = offset + read;
        Ok(Header::decode(&bytes, offset))
    }
}
