//! Reads one file, a window at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use wattmesh_formats::{Decoder, Sink, State, Step, Untimed};
use wattmesh_protocol::{Catalog, DAY, HOUR, MINUTE, Millis, Rows};

use super::bookmark::{Bookmark, FileId};
use super::identity::{Fingerprint, Found, Stamp};
use super::source::Source;
use super::whole::Progress;
use super::{Event, Report, Reporter};

/// A last line with no end counts once the file has been still for this long.
const QUIET: Millis = MINUTE;
/// A buffered writer stops in mid-line at a multiple of this size, and may take hours to go on.
pub const WRITE_BLOCK: u64 = 4096;
const QUIET_AT_BLOCK: Millis = DAY;
/// A file that has been still for this long keeps neither a descriptor nor a decoder.
pub const IDLE: Millis = HOUR;

pub struct Output<'a, 'r> {
    pub catalog: &'a mut Catalog,
    pub rows: &'a mut Rows,
    pub row_limit: usize,
    /// The time of readings that have none.
    pub received: Millis,
    pub report: &'a mut Reporter<'r>,
}

pub struct Followed {
    pub id: FileId,
    /// Its state is out of date while there is a decoder.
    pub mark: Bookmark,
    pub has_moved: bool,
    /// `None` when no source asks for it any more.
    pub source: Option<usize>,
    /// As of the last scan; `None` when it is gone.
    pub stamp: Option<Stamp>,
    pub handle: Option<Arc<File>>,
    /// Only the handle leads to it.
    pub is_adrift: bool,
    /// Where it starts has been decided.
    pub has_begun: bool,
    /// Its writer has moved on to another file.
    pub is_abandoned: bool,
    /// Another file has begun under its name, so it is not coming back.
    pub is_succeeded: bool,
    /// Left alone until the next scan.
    pub is_deferred: bool,
    /// The stamp at which it was last read to its end, and whether as a finished file.
    drained: Option<(Stamp, bool)>,
    decoder: Option<Box<Decoder>>,
    /// Of a file that is read as a whole.
    pub progress: Option<Box<Progress>>,
    /// Since when it has been waited for to come to rest.
    pub restless_since: Option<Millis>,
    /// The stamp at which it was last surveyed.
    pub surveyed: Option<Stamp>,
    pub is_described: bool,
    problem: Option<String>,
}

impl Followed {
    pub fn new(id: FileId, mark: Bookmark) -> Self {
        Followed {
            id,
            has_begun: mark.state.offset() > 0 || mark.whole.is_some(),
            mark,
            has_moved: false,
            source: None,
            stamp: None,
            handle: None,
            is_adrift: false,
            is_abandoned: false,
            is_succeeded: false,
            is_deferred: false,
            drained: None,
            decoder: None,
            progress: None,
            restless_since: None,
            surveyed: None,
            is_described: false,
            problem: None,
        }
    }

    pub fn found(id: FileId, source: usize, Found { path, stamp }: Found) -> Self {
        let mark = Bookmark {
            origin: path.clone(),
            path,
            identity: stamp.identity,
            modified: stamp.modified,
            fingerprint: Fingerprint::default(),
            state: State::default(),
            whole: None,
            is_superseded: false,
            gone_since: None,
        };
        Followed { has_moved: true, source: Some(source), stamp: Some(stamp), ..Followed::new(id, mark) }
    }

    pub fn offset(&self) -> u64 {
        let marked = self.mark.whole.map_or(self.mark.state.offset(), |whole| whole.len);
        self.decoder.as_ref().map_or(marked, |decoder| decoder.offset())
    }

    pub fn is_past_header(&self) -> bool {
        self.mark.whole.is_some()
            || self
                .decoder
                .as_ref()
                .map_or(self.mark.state.is_past_header(), |decoder| decoder.is_past_header())
    }

    pub fn state(&self) -> State {
        self.decoder.as_ref().map_or_else(|| self.mark.state.clone(), |decoder| decoder.state())
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { state: self.state(), ..self.mark.clone() }
    }

    /// Frees the decoder, which the next read makes again.
    pub fn park(&mut self) {
        if let Some(decoder) = self.decoder.take() {
            self.mark.state = decoder.state();
        }
    }

    pub fn forget_source(&mut self) {
        self.park();
        (self.source, self.drained, self.surveyed) = (None, None, None);
    }

    /// Whether `file` has the content that was read from this one.
    pub fn is_continued_by(&self, file: &File) -> io::Result<bool> {
        self.mark.fingerprint.fits(file, self.offset())
    }

    pub fn open(&self) -> io::Result<Arc<File>> {
        self.handle.clone().map_or_else(|| Found::open(&self.mark.path, self.mark.identity).map(Arc::new), Ok)
    }

    pub fn is_finished(&self, stamp: Stamp, now: Millis) -> bool {
        let quiet = if stamp.len.is_multiple_of(WRITE_BLOCK) { QUIET_AT_BLOCK } else { QUIET };
        !self.mark.is_superseded && (self.is_abandoned || now.saturating_sub(stamp.modified) > quiet)
    }

    pub fn is_pending(&self, now: Millis) -> bool {
        let has_news = |stamp: Stamp| {
            let is_unread = self.mark.whole.is_some_and(|whole| !whole.is_done && !self.mark.is_superseded);
            (is_unread || stamp.len > self.offset())
                && self.drained != Some((stamp, self.is_finished(stamp, now)))
        };
        self.source.is_some() && !self.is_deferred && self.stamp.is_some_and(has_news)
    }

    /// Whether it has been read to its end before, so that what it has now is no backlog.
    pub fn is_live(&self) -> bool {
        self.drained.is_some()
    }

    pub fn read(
        &mut self,
        source: &Source,
        buffer: &mut [u8],
        may_hold: bool,
        now: Millis,
        output: &mut Output<'_, '_>,
    ) -> io::Result<()> {
        let Some(stamp) = self.stamp else { return Ok(()) };
        let file = self.open()?;
        if may_hold && now.saturating_sub(stamp.modified) < IDLE {
            self.handle = Some(file.clone());
        }
        if !self.is_past_header()
            && self.surveyed != Some(stamp)
            && !self.prepare(source, &file, stamp, now)?
        {
            self.is_deferred = true;
            return Ok(());
        }
        if self.mark.whole.is_some() {
            return self.read_whole(source, file, stamp, now, output);
        }
        let is_finished = self.is_finished(stamp, now);
        let Bookmark { origin, path, state, fingerprint, modified, .. } = &mut self.mark;
        let resume =
            || Box::new(Decoder::new(source.hints.clone(), &source.meter(origin), std::mem::take(state)));
        let decoder = self.decoder.get_or_insert_with(resume);
        decoder.set_untimed(Untimed::Stamp(output.received));

        let (offset, wanted) = (decoder.offset(), decoder.wanted());
        let behind = Fingerprint::span(wanted);
        let start = wanted - behind as u64;
        let count = file.read_at(buffer, start)?;
        let end = start + count as u64;
        // Checking after the read proves that the bytes are not those of a rewrite.
        if count < behind || end < stamp.len && count < buffer.len() || !fingerprint.fits(&file, offset)? {
            self.park();
            self.is_deferred = true;
            return Ok(());
        }
        let Output { catalog, rows, row_limit, report, .. } = output;
        let rows_before = rows.len();
        let on_bad_line = &mut |bad| report(Report { path, event: Event::BadLine(bad) });
        let mut sink = Sink { catalog, rows, limit: *row_limit, on_bad_line };
        let step = decoder.decode(&buffer[behind..count], is_finished && end == stamp.len, &mut sink);

        if decoder.offset() > offset {
            fingerprint.advance(start, &buffer[..(decoder.offset() - start) as usize]);
            (*modified, self.has_moved) = (stamp.modified, true);
        }
        if rows.len() > rows_before && !std::mem::replace(&mut self.is_described, true) {
            report(Report { path, event: Event::Note(decoder.description()) });
        }
        let problem = match step {
            Ok(Step::Drained) if end >= stamp.len => decoder.waiting().map(ToString::to_string),
            Ok(_) => return Ok(()),
            Err(error) => Some(error.to_string()),
        };
        // Of a thousand files, only the few that are held open keep a decoder between reads.
        if self.handle.is_none() && problem.is_none() {
            self.park();
        }
        self.set_drained(stamp, now, problem, report);
        Ok(())
    }

    pub fn set_drained(
        &mut self,
        stamp: Stamp,
        now: Millis,
        problem: Option<String>,
        report: &mut Reporter<'_>,
    ) {
        self.drained = Some((stamp, self.is_finished(stamp, now)));
        self.set_problem(problem, report);
    }

    pub fn fail(&mut self, error: &io::Error, report: &mut Reporter<'_>) {
        self.is_deferred = true;
        // The next scan finds where it went.
        if error.kind() != io::ErrorKind::NotFound {
            self.set_problem(Some(error.to_string()), report);
        }
    }

    fn set_problem(&mut self, problem: Option<String>, report: &mut Reporter<'_>) {
        if let Some(new) = problem.as_ref().filter(|_| problem != self.problem) {
            report(Report { path: &self.mark.path, event: Event::Problem(new.clone()) });
        }
        self.problem = problem;
    }

    pub fn note(&self, text: impl Into<String>, report: &mut Reporter<'_>) {
        report(Report { path: &self.mark.path, event: Event::Note(text.into()) });
    }
}
