//! An append-only log of checksummed records, in segment files that are deleted whole.
//!
//! Damage costs only the records that it touches, and never stops the log from opening.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use log::warn;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::{HEADER, Header};
use super::segment::Segments;
use super::{Cursor, Reader, create_folder, sync_name};

pub struct Log {
    segments: Segments,
    segment_bytes: u64,
    /// Never empty; the last one is being written.
    starts: VecDeque<Cursor>,
    file: File,
    unwritten: Vec<u8>,
    is_synced: bool,
    end: Cursor,
    /// Bytes cut from its end when it was opened. A torn write and a damaged last record look alike.
    pub torn_bytes: u64,
}

impl Log {
    /// `floor` is the furthest place that the caller has on record. Even if damage has cut the log
    /// short of it, new records go after it.
    pub fn open(folder: &Path, version: u8, segment_bytes: u64, floor: Cursor) -> Result<Log> {
        create_folder(folder)?;
        let segments = Segments { folder: folder.into(), version };
        let mut starts = VecDeque::from(segments.list()?);
        let (intact, torn_bytes) =
            starts.back().map(|&start| trim_torn_tail(&segments, start)).transpose()?.unzip();
        let torn_bytes = torn_bytes.unwrap_or(0);
        let end = intact.unwrap_or_default().max(floor);
        if intact != Some(end) {
            starts.push_back(end);
        }
        let file = open_segment(&segments.path(starts[starts.len() - 1]))?;
        Ok(Log {
            segments,
            segment_bytes,
            starts,
            file,
            unwritten: Vec::new(),
            is_synced: true,
            end,
            torn_bytes,
        })
    }

    /// Where the log in a folder starts, without opening it.
    pub fn start_of(folder: &Path, version: u8) -> Result<Cursor> {
        let reader = Reader::new(Segments { folder: folder.into(), version }, Cursor::default());
        if folder.exists() { reader.start() } else { Ok(Cursor::default()) }
    }

    pub fn start(&self) -> Cursor {
        self.starts[0]
    }

    pub fn end(&self) -> Cursor {
        self.end
    }

    /// Where the segment that is being written starts.
    fn last_segment(&self) -> Cursor {
        self.starts[self.starts.len() - 1]
    }

    /// The log's start if its oldest segment were deleted.
    pub fn second_segment(&self) -> Option<Cursor> {
        self.starts.get(1).copied()
    }

    pub fn bytes(&self) -> u64 {
        self.end.offset - self.start().offset
    }

    pub fn reader(&self, from: Cursor) -> Reader {
        Reader::new(self.segments.clone(), from.max(self.start()))
    }

    /// The newest intact record of the newest segment.
    pub fn last<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let (mut reader, mut last) = (self.reader(self.last_segment()), None);
        while let Some(entry) = reader.next(self.end)? {
            last = entry.record.or(last);
        }
        Ok(last)
    }

    /// Adds a record that stands for `items` things, and returns its end. Readers see it after a
    /// [`flush`](Self::flush), and it survives a power cut after a [`sync`](Self::sync).
    pub fn append(&mut self, record: &impl Serialize, items: u32) -> Result<Cursor> {
        if self.end.offset - self.last_segment().offset >= self.segment_bytes {
            self.seal()?;
        }
        let at = self.unwritten.len();
        self.unwritten.resize(at + HEADER, 0);
        postcard::to_io(record, &mut self.unwritten)?;
        let header = Header::new(self.end, items, &self.unwritten[at + HEADER..]);
        self.unwritten[at..at + HEADER].copy_from_slice(&header.encode());
        self.end = header.end();
        self.is_synced = false;
        Ok(self.end)
    }

    /// Ends the segment that is being written, unless it is empty. Its file then never changes.
    pub fn seal(&mut self) -> Result<()> {
        if self.end > self.last_segment() {
            self.sync()?;
            self.file = open_segment(&self.segments.path(self.end))?;
            self.starts.push_back(self.end);
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.write_all(&self.unwritten).with_context(|| self.cannot_write())?;
        self.unwritten.clear();
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        if !self.is_synced {
            self.flush()?;
            self.file.sync_data().with_context(|| self.cannot_write())?;
            self.is_synced = true;
        }
        Ok(())
    }

    /// Takes in older segments that have been copied into its folder since it was opened.
    pub fn relist(&mut self) -> Result<()> {
        let start = self.start();
        self.segments
            .list()?
            .into_iter()
            .rev()
            .filter(|&older| older < start)
            .for_each(|older| self.starts.push_front(older));
        Ok(())
    }

    /// Deletes the segments that lie wholly before `keep`.
    pub fn trim(&mut self, keep: Cursor) -> Result<()> {
        while self.second_segment().is_some_and(|next| next.offset <= keep.offset) {
            // Synced, so that a crash never revives records that were given up.
            let path = self.segments.path(self.start());
            fs::remove_file(&path).and_then(|()| sync_name(&path)).with_context(|| self.cannot_write())?;
            self.starts.pop_front();
        }
        Ok(())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.segments.folder.display())
    }
}

/// Syncs what it finds: a killed process may have left records that only the page cache has.
fn open_segment(path: &Path) -> Result<File> {
    let opened = File::options().append(true).create(true).open(path);
    let synced = opened.and_then(|file| file.sync_data().and(sync_name(path)).map(|()| file));
    synced.with_context(|| format!("cannot write {}", path.display()))
}

/// Cuts the segment back to its last intact record, and returns that record's end and the bytes cut.
fn trim_torn_tail(segments: &Segments, start: Cursor) -> Result<(Cursor, u64)> {
    let path = segments.path(start);
    let file = open_segment(&path)?;
    let limit = Cursor { offset: start.offset + file.metadata()?.len(), ..start };
    let (mut reader, mut end) = (Reader::new(segments.clone(), start), start);
    while let Some(is_intact) = reader.step(limit)? {
        if is_intact {
            end = reader.position();
        }
    }
    if end.offset < limit.offset {
        warn!(
            "{}: removed {} bytes of a torn or damaged last record",
            path.display(),
            limit.offset - end.offset
        );
        file.set_len(end.offset - start.offset)?;
    }
    Ok((end, limit.offset - end.offset))
}
