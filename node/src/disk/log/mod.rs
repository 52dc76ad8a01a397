//! An append-only log of checksummed records, in segment files that are deleted whole.
//!
//! Damage costs only the records that it touches, and never stops the log from opening. A failed write is an
//! error, unless the log is [hardy](Log::open_hardy).

mod hardy;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use log::warn;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::hardy::Refuge;
use super::record::{HEADER, Header};
use super::segment::Segments;
use super::{Cursor, Reader, create_folder, sync_name};

pub struct Log {
    segments: Segments,
    segment_bytes: u64,
    /// Of its files; the last one is being written.
    starts: VecDeque<Cursor>,
    /// `None` while a hardy log holds its records in memory.
    file: Option<File>,
    /// Where its files end. Whatever follows in them was left by a write that failed.
    written: Cursor,
    /// A segment that it could not finish making.
    stray: Option<Cursor>,
    unwritten: Vec<u8>,
    is_synced: bool,
    end: Cursor,
    refuge: Option<Refuge>,
    /// Bytes cut from its end when it was opened. A torn write and a damaged last record look alike.
    pub torn_bytes: u64,
}

impl Log {
    /// `floor` is the furthest place that the caller has on record. Even if damage has cut the log
    /// short of it, new records go after it.
    pub fn open(folder: &Path, version: u8, segment_bytes: u64, floor: Cursor) -> Result<Log> {
        let mut log = Log::inspect(Segments::new(folder, version), segment_bytes, floor)?;
        log.resume(log.end, &[])?;
        Ok(log)
    }

    /// Writes nothing.
    fn inspect(segments: Segments, segment_bytes: u64, floor: Cursor) -> Result<Log> {
        let starts = VecDeque::from(if segments.folder.exists() { segments.list()? } else { Vec::new() });
        let (written, torn_bytes) =
            starts.back().map(|&start| intact_end(&segments, start)).transpose()?.unwrap_or_default();
        Ok(Log {
            segments,
            segment_bytes,
            starts,
            file: None,
            written,
            stray: None,
            unwritten: Vec::new(),
            is_synced: true,
            end: written.max(floor),
            refuge: None,
            torn_bytes,
        })
    }

    /// Opens its files for writing, and adds the records that lie between `from` and its end.
    fn resume(&mut self, from: Cursor, records: &[u8]) -> Result<()> {
        create_folder(&self.segments.folder)?;
        if let Some(stray) = self.stray {
            self.remove(stray)?;
            self.stray = None;
        }
        ensure!(
            self.segments.list()?.last() <= self.starts.back(),
            "{} has files that were not there at the start; restart to read them",
            self.segments.folder.display()
        );
        let mut file = self.reopen(from).with_context(|| self.cannot_write())?;
        if !records.is_empty() {
            file.write_all(records).and_then(|()| file.sync_data()).with_context(|| self.cannot_write())?;
        }
        self.starts.extend(self.stray.take());
        (self.file, self.written, self.is_synced) = (Some(file), self.end, true);
        Ok(())
    }

    /// Cuts the last segment back to its last whole record, and returns the one in which `from` comes next.
    fn reopen(&mut self, from: Cursor) -> io::Result<File> {
        if let Some(&last) = self.starts.back() {
            let (file, length) =
                (open_segment(&self.segments.path(last))?, self.written.offset - last.offset);
            if file.metadata()?.len() > length {
                file.set_len(length)?;
            }
            if from == self.written && file.metadata()?.len() == length {
                return Ok(file);
            }
        }
        open_segment(&self.segments.path(*self.stray.insert(from)))
    }

    /// Where the log in a folder starts, without opening it.
    pub fn start_of(folder: &Path, version: u8) -> Result<Cursor> {
        let reader = Reader::new(Segments::new(folder, version), Cursor::default());
        if folder.exists() { reader.start() } else { Ok(Cursor::default()) }
    }

    pub fn start(&self) -> Cursor {
        self.starts.front().copied().unwrap_or(self.written)
    }

    pub fn end(&self) -> Cursor {
        self.end
    }

    /// Where the segment that is being written starts.
    fn last_segment(&self) -> Cursor {
        self.starts.back().copied().unwrap_or(self.written)
    }

    /// The log's start if its oldest segment were deleted.
    pub fn second_segment(&self) -> Option<Cursor> {
        self.starts.get(1).copied()
    }

    pub fn bytes(&self) -> u64 {
        let forgotten = self.held_from().map_or(0, |from| from.offset - self.written.offset);
        self.end.offset - self.start().offset - forgotten
    }

    /// What a [`trim`](Self::trim) would free.
    pub fn bytes_before(&self, keep: Cursor) -> u64 {
        self.starts
            .iter()
            .rfind(|start| **start <= keep)
            .map_or(0, |start| start.offset - self.start().offset)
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
        if self.file.is_some() && self.end > self.last_segment() {
            self.sync()?;
            if self.file.is_some() {
                match open_segment(&self.segments.path(*self.stray.insert(self.end))) {
                    Ok(file) => self.file = Some(file),
                    Err(error) => return self.fail(error),
                }
                self.starts.extend(self.stray.take());
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write(false)
    }

    pub fn sync(&mut self) -> Result<()> {
        if !self.is_synced {
            self.write(true)?;
            self.is_synced = true;
        }
        Ok(())
    }

    fn write(&mut self, syncs: bool) -> Result<()> {
        if let Some(file) = &mut self.file {
            match file.write_all(&self.unwritten).and_then(|()| if syncs { file.sync_data() } else { Ok(()) })
            {
                Ok(()) => self.written = self.end,
                Err(error) => self.fail(error)?,
            }
        }
        if self.file.is_none() {
            self.shelter(syncs);
        }
        self.unwritten.clear();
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
            if let Err(error) = self.remove(self.start()) {
                return self.fail(error);
            }
            self.starts.pop_front();
        }
        Ok(())
    }

    /// Synced, so that a crash never revives records that were given up.
    fn remove(&self, start: Cursor) -> io::Result<()> {
        let path = self.segments.path(start);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => sync_name(&path),
        }
    }

    fn fail(&mut self, error: io::Error) -> Result<()> {
        let error = anyhow::Error::new(error).context(self.cannot_write());
        if self.refuge.is_none() {
            return Err(error);
        }
        self.hold(&error);
        Ok(())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.segments.folder.display())
    }
}

/// Syncs what it finds: a killed process may have left records that only the page cache has.
fn open_segment(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    file.sync_data().and(sync_name(path)).map(|()| file)
}

/// The end of the segment's last intact record, and how many bytes follow it.
fn intact_end(segments: &Segments, start: Cursor) -> Result<(Cursor, u64)> {
    let path = segments.path(start);
    let length = path.metadata().with_context(|| format!("cannot read {}", path.display()))?.len();
    let limit = Cursor { offset: start.offset + length, ..start };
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
    }
    Ok((end, limit.offset - end.offset))
}
