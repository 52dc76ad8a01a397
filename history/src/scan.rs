//! Reads the history in its order, as it was at one round, however long that takes.

use std::sync::Arc;
use std::thread;

use anyhow::Result;

use crate::file::Want;
use crate::history::{History, Replaced};
use crate::manifest::File;
use crate::merge::Merge;
use crate::sheet::{Place, Round, Sheets, overlap, year_of};
use crate::tail::Sorted;
use crate::{Chunk, Selection};

/// Threads, for the cores and for the round trips to S3.
const AT_ONCE: usize = 4;

pub struct Scan {
    history: Arc<History>,
    want: Want,
    tail: Sorted,
    /// Those before it are done.
    year: i16,
    place: Option<Place>,
    merge: Option<Merge>,
}

impl Scan {
    /// `tail` has the selected readings that the log had beyond that round.
    pub fn new(history: Arc<History>, selection: Selection, as_of: Round, tail: Sorted) -> Scan {
        Scan {
            history,
            want: Want { selection, as_of, skips_damage: true },
            tail,
            year: i16::MIN,
            place: None,
            merge: None,
        }
    }

    /// Goes on from where a scan of the same readings was.
    pub fn after(self, place: Option<Place>) -> Scan {
        Scan { year: place.as_ref().map_or(i16::MIN, |place| year_of(place.time)), place, ..self }
    }

    /// After the last chunk.
    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// Each fits in a block.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            match self.try_next() {
                Err(error) if error.is::<Replaced>() => {}
                outcome => return outcome,
            }
        }
    }

    fn try_next(&mut self) -> Result<Option<Chunk>> {
        loop {
            let Some(mut merge) =
                self.merge.take().map_or_else(|| self.open_year(), |open| Ok(Some(open)))?
            else {
                return Ok(None);
            };
            if let Some(sheet) = merge.next_sheet()? {
                (self.place, self.merge) = (merge.place.clone(), Some(merge));
                return Ok(Some(sheet.chunk));
            }
            (self.year, self.place) = (self.year + 1, None);
        }
    }

    fn open_year(&mut self) -> Result<Option<Merge>> {
        let (manifest, Want { selection, as_of, .. }) = (self.history.manifest(), &self.want);
        let is_wanted = |file: &&File| file.rounds.start() <= as_of && overlap(&file.times, &selection.times);
        let files = manifest.files.iter().filter(is_wanted);
        let years = files.clone().map(File::year).chain(self.tail.years());
        let Some(year) = years.filter(|&year| year >= self.year).min() else { return Ok(None) };
        if std::mem::replace(&mut self.year, year) != year {
            self.place = None;
        }
        let mut sources = self.open_files(&files.filter(|file| file.year() == year).collect::<Vec<_>>())?;
        sources.push(self.tail.sheets(year, *as_of));
        Merge::new(sources, self.place.clone()).map(Some)
    }

    /// Reads the first sheet of each, several at once. For one meter that is all the work there is.
    fn open_files(&self, files: &[&File]) -> Result<Vec<Sheets>> {
        let (history, want, place) = (&self.history, &self.want, self.place.as_ref());
        let open = |file: &&File| {
            let mut sheets = history.sheets(file, want, place)?;
            Ok(Box::new(sheets.next().into_iter().chain(sheets)) as Sheets)
        };
        thread::scope(|scope| {
            let shares = files.chunks(files.len().div_ceil(AT_ONCE).max(1));
            let threads: Vec<_> =
                shares.map(|share| scope.spawn(|| share.iter().map(open).collect::<Vec<_>>())).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("a panic ends the process")).collect()
        })
    }
}
