//! Readings grouped by series: the shape that stages and the codec work on.

use std::ops::Range;

use crate::{Flags, Millis, Rows, SeriesId};

/// Runs of readings laid end to end. A run belongs to one series and is in order of arrival.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns {
    runs: Vec<(SeriesId, Range<usize>)>,
    pub times: Vec<Millis>,
    pub values: Vec<f64>,
    pub flags: Vec<Flags>,
}

/// Some readings of one series; never none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run<'a> {
    pub series: SeriesId,
    pub times: &'a [Millis],
    pub values: &'a [f64],
    pub flags: &'a [Flags],
}

/// A [`Run`] for stages, which may flag a reading but never change it.
#[derive(Debug)]
pub struct RunMut<'a> {
    pub series: SeriesId,
    pub times: &'a [Millis],
    pub values: &'a [f64],
    pub flags: &'a mut [Flags],
}

impl<'a> Run<'a> {
    pub fn iter(self) -> impl Iterator<Item = (Millis, f64, Flags)> + 'a {
        self.times
            .iter()
            .zip(self.values)
            .zip(self.flags)
            .map(|((&time, &value), &flags)| (time, value, flags))
    }
}

impl RunMut<'_> {
    pub fn iter(&mut self) -> impl Iterator<Item = (Millis, f64, &mut Flags)> {
        let readings = self.times.iter().zip(self.values).zip(self.flags.iter_mut());
        readings.map(|((&time, &value), flags)| (time, value, flags))
    }
}

impl Columns {
    /// The number of readings.
    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.truncate(0);
    }

    fn truncate(&mut self, len: usize) {
        self.times.truncate(len);
        self.values.truncate(len);
        self.flags.truncate(len);
    }

    /// Makes a run of what was pushed onto the columns since the last run, joining it if it has the same series.
    pub fn end_run(&mut self, series: SeriesId) {
        let start = self.runs.last().map_or(0, |(_, range)| range.end);
        let end = self.times.len();
        match self.runs.last_mut() {
            Some((last, range)) if *last == series => range.end = end,
            _ if start < end => self.runs.push((series, start..end)),
            _ => {}
        }
    }

    pub fn push(&mut self, run: Run<'_>) {
        self.times.extend_from_slice(run.times);
        self.values.extend_from_slice(run.values);
        self.flags.extend_from_slice(run.flags);
        self.end_run(run.series);
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = Run<'_>> + Clone {
        self.runs.iter().map(|(series, range)| Run {
            series: *series,
            times: &self.times[range.clone()],
            values: &self.values[range.clone()],
            flags: &self.flags[range.clone()],
        })
    }

    pub fn for_each_run(&mut self, mut visit: impl FnMut(RunMut<'_>)) {
        for (series, range) in &self.runs {
            visit(RunMut {
                series: *series,
                times: &self.times[range.clone()],
                values: &self.values[range.clone()],
                flags: &mut self.flags[range.clone()],
            });
        }
    }

    /// Moves the runs from one catalog's numbers to another's.
    pub fn renumber(&mut self, mut new_id: impl FnMut(SeriesId) -> SeriesId) {
        self.runs.iter_mut().for_each(|(series, _)| *series = new_id(*series));
    }

    /// Keeps the readings that `keep` accepts, visiting each once and in order.
    pub fn retain(&mut self, mut keep: impl FnMut(SeriesId, Millis, f64, Flags) -> bool) {
        let mut kept = 0;
        self.runs.retain_mut(|(series, range)| {
            let start = kept;
            for at in range.clone() {
                let (time, value, flags) = (self.times[at], self.values[at], self.flags[at]);
                if keep(*series, time, value, flags) {
                    (self.times[kept], self.values[kept], self.flags[kept]) = (time, value, flags);
                    kept += 1;
                }
            }
            *range = start..kept;
            start < kept
        });
        self.truncate(kept);
    }
}

/// Turns [`Rows`] into [`Columns`] by counting sort, at a cost that ignores the size of the catalog.
#[derive(Debug, Default)]
pub struct Grouper {
    /// By series: first its count, then its next free place. All zero between calls.
    slots: Vec<u32>,
}

impl Grouper {
    /// Replaces `columns` with one run per series, in order of first appearance.
    pub fn group(&mut self, rows: &Rows, columns: &mut Columns) {
        columns.runs.clear();
        for &series in &rows.series {
            if series.index() >= self.slots.len() {
                self.slots.resize(series.index() + 1, 0);
            }
            let count = &mut self.slots[series.index()];
            if *count == 0 {
                columns.runs.push((series, 0..0));
            }
            *count += 1;
        }
        let mut start = 0;
        for (series, range) in &mut columns.runs {
            let count = std::mem::replace(&mut self.slots[series.index()], start as u32);
            *range = start..start + count as usize;
            start = range.end;
        }
        columns.times.resize(rows.len(), 0);
        columns.values.resize(rows.len(), 0.0);
        columns.flags.resize(rows.len(), Flags::empty());
        for (series, time, value, flags) in rows.iter() {
            let slot = &mut self.slots[series.index()];
            let at = *slot as usize;
            (columns.times[at], columns.values[at], columns.flags[at]) = (time, value, flags);
            *slot += 1;
        }
        columns.runs.iter().for_each(|(series, _)| self.slots[series.index()] = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times_by_series(columns: &Columns) -> Vec<(u32, Vec<Millis>)> {
        columns.runs().map(|run| (run.series.0, run.times.to_vec())).collect()
    }

    #[test]
    fn grouping_and_thinning_keep_each_series_in_order() {
        let mut rows = Rows::default();
        for (time, series) in [7, 2, 7, 0, 2, 7].into_iter().enumerate() {
            rows.push(SeriesId(series), time as Millis, 1.0, Flags::empty());
        }
        let (mut grouper, mut columns) = (Grouper::default(), Columns::default());
        for _ in 0..2 {
            grouper.group(&rows, &mut columns);
            assert_eq!(times_by_series(&columns), [(7, vec![0, 2, 5]), (2, vec![1, 4]), (0, vec![3])]);
        }
        columns.retain(|_, time, _, _| time % 2 == 0);
        assert_eq!(times_by_series(&columns), [(7, vec![0, 2]), (2, vec![4])]);
    }
}
