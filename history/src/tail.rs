//! The readings of a stretch of the log, held in memory and put into the history's order.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use wattmesh_protocol::codec::MAX_READINGS;
use wattmesh_protocol::{Columns, Millis, Run, Series, SeriesId};

use crate::Selection;
use crate::sheet::{Round, Sheet, Sheets, times_of, year_of};

#[derive(Default)]
pub struct Tail {
    series: IndexSet<Series, foldhash::fast::RandomState>,
    /// One run, of all series as they came.
    all: Columns,
    years: BTreeMap<i16, Vec<Piece>>,
    /// The year that the last reading was of.
    year: (i16, Range<Millis>),
}

/// Readings of one series whose times never fall.
#[derive(Clone, Copy)]
struct Piece {
    series: u32,
    start: u32,
    end: u32,
}

#[derive(Clone, Default)]
pub struct Sorted(Arc<Tail>);

impl Tail {
    pub fn add(&mut self, mut series: Series, run: Run<'_>, wanted: &Selection) {
        // As they will read from a file.
        series.labels.sort_by(|a, b| a.0.cmp(&b.0));
        series.labels.dedup_by(|a, b| a.0 == b.0);
        if !wanted.takes(&series) {
            return;
        }
        let (series, mut at) = (self.series.insert_full(series).0 as u32, 0);
        while let Some(&first) = run.times.get(at) {
            if !wanted.times.contains(&first) {
                at += 1;
                continue;
            }
            if !self.year.1.contains(&first) {
                self.year = (year_of(first), times_of(year_of(first)));
            }
            let limit = self.year.1.end.min(wanted.times.end);
            let goes_on = |pair: &&[Millis]| pair[0] <= pair[1] && pair[1] < limit;
            let (start, count) =
                (self.all.len() as u32, 1 + run.times[at..].windows(2).take_while(goes_on).count());
            self.all.push(Run { series: SeriesId(0), ..run.part(at..at + count) });
            self.years.entry(self.year.0).or_default().push(Piece {
                series,
                start,
                end: start + count as u32,
            });
            at += count;
        }
    }

    pub fn sort(mut self) -> Sorted {
        let (ranks, times) = (self.ranks(), &self.all.times);
        let rank = |piece: &Piece| ranks[piece.series as usize];
        for pieces in self.years.values_mut() {
            pieces.sort_by_key(rank);
            let mut sorted = Vec::with_capacity(pieces.len());
            for of_series in pieces.chunk_by(|a, b| rank(a) == rank(b)) {
                if of_series.is_sorted_by(|a, b| times[a.end as usize - 1] <= times[b.start as usize]) {
                    sorted.extend(of_series);
                } else {
                    sorted.extend(interleave(of_series, times));
                }
            }
            *pieces = sorted;
        }
        Sorted(Arc::new(self))
    }

    /// By series. Those that differ only in their labels or the like have the same.
    fn ranks(&self) -> Vec<u32> {
        let mut order: Vec<_> = self.series.iter().map(Series::identity).zip(0..).collect();
        order.sort_unstable();
        let mut ranks = vec![0; order.len()];
        for (alike, rank) in order.chunk_by(|a, b| a.0 == b.0).zip(0..) {
            alike.iter().for_each(|&(_, index): &(_, usize)| ranks[index] = rank);
        }
        ranks
    }
}

fn interleave(pieces: &[Piece], times: &[Millis]) -> Vec<Piece> {
    let singles = |&Piece { series, start, end }| (start..end).map(move |at| (series, at));
    let mut singles: Vec<_> = pieces.iter().flat_map(singles).collect();
    singles.sort_by_key(|&(_, at)| times[at as usize]);
    let joined = singles.chunk_by(|a, b| (a.0, a.1 + 1) == *b);
    joined.map(|run| Piece { series: run[0].0, start: run[0].1, end: run[0].1 + run.len() as u32 }).collect()
}

impl Sorted {
    /// An empty tail with this one's memory, if nothing else has it. Fresh pages would cost more than the sorting.
    pub fn recycle(self) -> Tail {
        let mut all = Arc::into_inner(self.0).map(|tail| tail.all).unwrap_or_default();
        all.clear();
        Tail { all, ..Tail::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.0.all.is_empty()
    }

    pub(crate) fn years(&self) -> impl Iterator<Item = i16> {
        self.0.years.keys().copied()
    }

    pub(crate) fn sheets(&self, year: i16, round: Round) -> Sheets {
        let (tail, mut next, mut taken) = (self.0.clone(), 0, 0);
        Box::new(iter::from_fn(move || {
            let pieces = tail.years.get(&year).filter(|pieces| next < pieces.len())?;
            let mut sheet = Sheet::with_room(tail.all.len());
            while sheet.len() < MAX_READINGS
                && let Some(&Piece { series, start, end }) = pieces.get(next)
            {
                let (start, end) = (start as usize + taken, end as usize);
                let count = (end - start).min(MAX_READINGS - sheet.len());
                let run = tail.all.run(0).part(start..start + count);
                sheet.push(&tail.series[series as usize], run, iter::repeat_n(round, count));
                (next, taken) = if start + count == end { (next + 1, 0) } else { (next, taken + count) };
            }
            Some(Ok(sheet))
        }))
    }
}
