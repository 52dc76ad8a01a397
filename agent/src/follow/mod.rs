//! Follows files and globs, and gives each line exactly once.
//!
//! A bookmark belongs to a file's content and not to its name. `scan` keeps each bookmark with its file
//! through renames, truncation and deletion; `succession` decides where a new file starts; `order` says
//! whose turn it is; and `file` reads, or `whole` if it is gzip or out of order.
//! Nothing here reads a clock or waits.

mod bookmark;
mod file;
mod identity;
mod order;
mod scan;
mod source;
mod succession;
#[cfg(test)]
mod tests;
mod whole;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

pub use bookmark::{Bookmarks, Moves};
pub use source::FileSource;
use wattmesh_formats::{BadLine, WINDOW};
use wattmesh_protocol::{Catalog, Millis, Rows, SECOND};

use self::bookmark::FileId;
use self::file::{Followed, Output};
use self::identity::Fingerprint;
use self::source::Source;

/// Ends a poll that finds lines but no readings.
const WINDOWS_PER_POLL: usize = 64;
/// Holding a file open saves its last lines if it is deleted, but descriptors are few.
const MAX_OPEN_FILES: usize = 64;
/// How often to look for changes while working through a backlog.
const BACKLOG_SCAN_INTERVAL: Millis = SECOND / 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Poll again as soon as there is room for rows.
    More,
    CaughtUp,
}

/// Something to tell the operator about a file or a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report<'a> {
    pub path: &'a Path,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    BadLine(BadLine),
    /// How a file is understood, or what became of it.
    Note(String),
    /// Why a file is not being read. It is said once, however long it lasts.
    Problem(String),
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        match &self.event {
            Event::BadLine(BadLine { line, cause }) => write!(f, "{path}:{line}: {cause}"),
            Event::Note(text) | Event::Problem(text) => write!(f, "{path}: {text}"),
        }
    }
}

type Reporter<'a> = dyn FnMut(Report<'_>) + 'a;

/// Store the rows of a [`poll`](Self::poll) and the [`take_moves`](Self::take_moves) after it in one
/// atomic write. A follower made from the stored bookmarks then gives exactly the rows that were not stored.
pub struct Follower {
    sources: Vec<Source>,
    /// In the order that they were found.
    files: Vec<Followed>,
    next_id: FileId,
    forgotten: Vec<FileId>,
    /// The places in `files` of those with something to read, oldest first.
    queue: Vec<usize>,
    /// The place in `queue` whose turn is next.
    turn: usize,
    /// When the backlog in hand was found.
    scanned: Option<Millis>,
    buffer: Vec<u8>,
    /// What makes the true time of the device's, for readings that have none.
    pub correction: Millis,
}

impl Follower {
    pub fn new(sources: Vec<FileSource>, bookmarks: Bookmarks) -> Self {
        let files: Vec<_> = bookmarks.0.into_iter().map(|(id, mark)| Followed::new(id, mark)).collect();
        Follower {
            sources: sources.into_iter().map(Source::new).collect(),
            next_id: files.last().map_or(0, |file| file.id + 1),
            files,
            forgotten: Vec::new(),
            queue: Vec::new(),
            turn: 0,
            scanned: None,
            buffer: vec![0; Fingerprint::SPAN + WINDOW],
            correction: 0,
        }
    }

    /// New settings apply from the next line of each file. Nothing is read again.
    pub fn set_sources(&mut self, sources: Vec<FileSource>) {
        self.sources = sources.into_iter().map(Source::new).collect();
        self.files.iter_mut().for_each(Followed::forget_source);
        self.scanned = None;
    }

    /// Appends readings until `rows` is `row_limit` long. `catalog` must be the same in every call, and
    /// `now` is the device's clock, which is compared with the files' own times.
    pub fn poll(
        &mut self,
        catalog: &mut Catalog,
        rows: &mut Rows,
        row_limit: usize,
        now: Millis,
        mut report: impl FnMut(Report<'_>),
    ) -> Progress {
        let scans = self.scanned.is_none_or(|then| (now - then).abs() >= BACKLOG_SCAN_INTERVAL);
        if scans {
            self.scan(now, &mut report);
            self.queue = order::oldest_first(&self.files, now);
            self.scanned = Some(now);
        }
        let mut output =
            Output { catalog, rows, row_limit, received: now + self.correction, report: &mut report };
        for _ in 0..WINDOWS_PER_POLL {
            let Some(index) = self.next_in_turn(now) else {
                self.scanned = None;
                // Since an earlier scan, more may have been written.
                return if scans { Progress::CaughtUp } else { Progress::More };
            };
            if output.rows.len() >= row_limit {
                break;
            }
            self.turn += 1;
            if let Err(error) = self.read(index, now, &mut output) {
                self.files[index].fail(&error, output.report);
            }
        }
        Progress::More
    }

    fn next_in_turn(&mut self, now: Millis) -> Option<usize> {
        self.turn = order::next(&self.files, &self.queue, self.turn, now)?;
        Some(self.queue[self.turn])
    }

    fn read(&mut self, index: usize, now: Millis, output: &mut Output<'_, '_>) -> std::io::Result<()> {
        if !self.files[index].has_begun && !self.begin(index, now, output.report)? {
            return Ok(());
        }
        let may_hold = self.files.iter().filter(|file| file.handle.is_some()).count() < MAX_OPEN_FILES;
        let file = &mut self.files[index];
        let Some(source) = file.source else { return Ok(()) };
        file.read(&self.sources[source], &mut self.buffer, may_hold, now, output)
    }

    /// The bookmarks that changed since the last call.
    pub fn take_moves(&mut self) -> Moves {
        let moved = self
            .files
            .iter_mut()
            .filter_map(|file| std::mem::take(&mut file.has_moved).then(|| (file.id, Some(file.bookmark()))));
        Moves(moved.chain(self.forgotten.drain(..).map(|id| (id, None))).collect())
    }

    /// Every bookmark as of the last poll, for a checkpoint.
    pub fn bookmarks(&self) -> Bookmarks {
        Bookmarks(self.files.iter().map(|file| (file.id, file.bookmark())).collect())
    }

    /// The directories in which a change may bring new lines. The set changes as directories appear.
    pub fn directories(&self) -> BTreeSet<PathBuf> {
        self.sources.iter().flat_map(Source::directories).collect()
    }
}
