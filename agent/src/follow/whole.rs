//! Files that cannot be followed line by line: gzip, and those that must be sorted.
//!
//! Such a file is read as it was when it came to rest. It gives the same readings in the same order each time,
//! so its place is the number that it has given, and a restart passes over that many.

use std::fs::File;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_formats::{Decoder, Hints, Input, Reader, Sink, Untimed, survey};
use wattmesh_protocol::{Millis, Rows, SECOND};
use xxhash_rust::xxh3::xxh3_64;

use super::file::{Followed, Output, WRITE_BLOCK};
use super::identity::{Fingerprint, Stamp};
use super::source::Source;
use super::{Event, Report};

/// How long a file must be still to count as whole, and how long if it ends where a buffered writer would.
const REST: Millis = 2 * SECOND;
const REST_AT_BLOCK: Millis = 10 * SECOND;
/// A file that is still written to after this long is a log, and is read in its own order.
const PATIENCE: Millis = 60 * SECOND;

/// Frozen, as part of a bookmark.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Whole {
    /// The stored bytes that are read.
    pub len: u64,
    pub given: u64,
    /// A hash of the settings that they were given under.
    settings: u64,
    pub is_done: bool,
}

pub(super) struct Progress {
    reader: Reader,
    /// Including those that were passed over.
    read: u64,
}

fn settings(hints: &Hints) -> u64 {
    let rest = Hints { timezone: None, labels: None, ..hints.clone() };
    xxh3_64(format!("{:?}{rest:?}", hints.timezone.as_ref().map(ToString::to_string)).as_bytes())
}

pub(super) fn is_at_rest(stamp: Stamp, now: Millis) -> bool {
    now.abs_diff(stamp.modified) as Millis
        >= if stamp.len.is_multiple_of(WRITE_BLOCK) { REST_AT_BLOCK } else { REST }
}

impl Followed {
    /// Surveys a file that has shown no reading yet. False if it must come to rest first.
    pub(super) fn prepare(
        &mut self,
        source: &Source,
        file: &Arc<File>,
        stamp: Stamp,
        now: Millis,
    ) -> io::Result<bool> {
        let mut input = Input::new(file.clone(), Some(stamp.len))?;
        let (is_gzip, is_at_rest) = (input.is_gzip(), is_at_rest(stamp, now));
        if is_gzip && !is_at_rest {
            return Ok(false);
        }
        self.park();
        let mut state = survey(&mut input, &source.hints, &source.meter(&self.mark.origin), self.state());
        if state.needs_sorting() && !is_at_rest {
            if now - *self.restless_since.get_or_insert(now) < PATIENCE {
                return Ok(false);
            }
            state = state.unsorted();
        }
        if is_gzip || state.needs_sorting() {
            self.take_whole(source, file, stamp.len)?;
        }
        (self.mark.state, self.surveyed) = (state, Some(stamp));
        Ok(true)
    }

    /// From the bookmark's state on.
    pub(super) fn take_whole(&mut self, source: &Source, file: &File, len: u64) -> io::Result<()> {
        self.mark.fingerprint = Fingerprint::of(file, len)?;
        self.mark.whole = Some(Whole { len, given: 0, settings: settings(&source.hints), is_done: false });
        self.has_moved = true;
        Ok(())
    }

    pub(super) fn read_whole(
        &mut self,
        source: &Source,
        file: Arc<File>,
        stamp: Stamp,
        now: Millis,
        output: &mut Output<'_, '_>,
    ) -> io::Result<()> {
        let Some(mut whole) = self.mark.whole else { return Ok(()) };
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None if stamp.len > whole.len && !is_at_rest(stamp, now) => {
                self.is_deferred = true;
                return Ok(());
            }
            None => self.resume(&mut whole, source, &file, stamp, output)?,
        };
        let Output { catalog, rows, row_limit, received, report } = output;
        let (path, is_catching_up) = (&self.mark.path, progress.read < whole.given);
        let on_bad_line = &mut |bad| {
            if !is_catching_up {
                report(Report { path, event: Event::BadLine(bad) });
            }
        };
        let (mut fresh, limit) = (Rows::default(), row_limit.saturating_sub(rows.len()));
        progress.reader.set_untimed(Untimed::Stamp(*received));
        let more = progress.reader.step(&mut Sink { catalog, rows: &mut fresh, limit, on_bad_line });
        // Checking after the read proves that the bytes are not those of a rewrite.
        if !self.is_continued_by(&file)? {
            self.is_deferred = true;
            return Ok(());
        }
        let known = whole.given.saturating_sub(progress.read) as usize;
        fresh
            .iter()
            .skip(known)
            .for_each(|(series, time, value, flags)| rows.push(series, time, value, flags));
        progress.read += fresh.len() as u64;
        whole.given = whole.given.max(progress.read);
        whole.is_done = matches!(more, Ok(false));
        if !fresh.is_empty() && !std::mem::replace(&mut self.is_described, true) {
            self.note(progress.reader.description(), report);
        }
        self.has_moved |= self.mark.whole.replace(whole) != Some(whole);
        self.mark.modified = stamp.modified;
        match more {
            Ok(true) => self.progress = Some(progress),
            Ok(false) if progress.reader.is_gzip() => self.set_drained(stamp, now, None, report),
            // Lines that are added to it are followed as usual.
            Ok(false) => {
                (self.mark.state, self.mark.whole) = (progress.reader.decoder().state().unsorted(), None);
                self.mark.fingerprint = Fingerprint::of(&file, self.offset())?;
            }
            Err(error) => self.set_drained(stamp, now, Some(error.to_string()), report),
        }
        Ok(())
    }

    fn resume(
        &mut self,
        whole: &mut Whole,
        source: &Source,
        file: &Arc<File>,
        stamp: Stamp,
        output: &mut Output<'_, '_>,
    ) -> io::Result<Box<Progress>> {
        let has_grown = stamp.len > whole.len && Input::new(file.clone(), Some(whole.len))?.is_gzip();
        let is_other_order = has_grown && self.mark.state.needs_sorting();
        if (is_other_order || whole.settings != settings(&source.hints)) && whole.given > 0 {
            self.note(
                "it or its settings changed since it was begun; reading it from its start",
                output.report,
            );
            whole.given = 0;
        }
        whole.settings = settings(&source.hints);
        if has_grown {
            (whole.len, self.mark.fingerprint) = (stamp.len, Fingerprint::of(file, stamp.len)?);
        }
        (self.mark.whole, self.has_moved) = (Some(*whole), true);
        let decoder =
            Decoder::new(source.hints.clone(), &source.meter(&self.mark.origin), self.mark.state.clone());
        let reader = Reader::resume(Input::new(file.clone(), Some(whole.len))?, decoder);
        Ok(Box::new(Progress { reader, read: 0 }))
    }
}
