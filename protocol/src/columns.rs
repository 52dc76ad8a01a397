//! Readings grouped by series: the shape that stages and the codec work on.

use std::ops::Range;

use crate::{Flags, Millis, Reading, Rows, SeriesId};

/// Runs of readings laid end to end. A run belongs to one series and is in order of arrival.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns {
    runs: Vec<(SeriesId, Range<usize>)>,
    pub times: Vec<Millis>,
    pub values: Vec<f64>,
    pub flags: Vec<Flags>,
    /// How many readings each stands for after sampling. Empty while they all stand for themselves.
    pub weights: Vec<f64>,
}

/// Some readings of one series; never none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run<'a> {
    pub series: SeriesId,
    pub times: &'a [Millis],
    pub values: &'a [f64],
    pub flags: &'a [Flags],
    /// May be empty, as in [`Columns`].
    pub weights: &'a [f64],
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
    #[inline]
    pub fn get(&self, index: usize) -> Reading {
        let weight = self.weights.get(index).copied().unwrap_or(1.0);
        Reading { time: self.times[index], value: self.values[index], flags: self.flags[index], weight }
    }

    /// The range must not be empty.
    #[inline]
    pub fn part(self, range: Range<usize>) -> Run<'a> {
        Run {
            series: self.series,
            times: &self.times[range.clone()],
            values: &self.values[range.clone()],
            flags: &self.flags[range.clone()],
            weights: self.weights.get(range).unwrap_or_default(),
        }
    }

    pub fn readings(self) -> impl Iterator<Item = Reading> + 'a {
        (0..self.times.len()).map(move |index| self.get(index))
    }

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
    pub fn with_capacity(readings: usize) -> Columns {
        let mut columns = Columns::default();
        columns.times.reserve_exact(readings);
        columns.values.reserve_exact(readings);
        columns.flags.reserve_exact(readings);
        columns
    }

    /// The number of readings.
    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.times.clear();
        self.values.clear();
        self.flags.clear();
        self.weights.clear();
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

    /// Adds a reading to the run that [`end_run`](Self::end_run) will make.
    #[inline]
    pub fn add(&mut self, Reading { time, value, flags, weight }: Reading) {
        if weight != 1.0 || !self.weights.is_empty() {
            self.weights.resize(self.len(), 1.0);
            self.weights.push(weight);
        }
        self.times.push(time);
        self.values.push(value);
        self.flags.push(flags);
    }

    pub fn push(&mut self, run: Run<'_>) {
        if !(run.weights.is_empty() && self.weights.is_empty()) {
            self.weights.resize(self.len(), 1.0);
            self.weights.extend(run.readings().map(|reading| reading.weight));
        }
        self.times.extend_from_slice(run.times);
        self.values.extend_from_slice(run.values);
        self.flags.extend_from_slice(run.flags);
        self.end_run(run.series);
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = Run<'_>> + Clone {
        (0..self.runs.len()).map(|index| self.run(index))
    }

    #[inline]
    pub fn run(&self, index: usize) -> Run<'_> {
        let (series, range) = &self.runs[index];
        Run {
            series: *series,
            times: &self.times[range.clone()],
            values: &self.values[range.clone()],
            flags: &self.flags[range.clone()],
            weights: self.weights.get(range.clone()).unwrap_or_default(),
        }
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

    pub fn retain_series(&mut self, keep: impl Fn(SeriesId) -> bool) {
        let mut kept = Columns::default();
        self.runs().filter(|run| keep(run.series)).for_each(|run| kept.push(run));
        *self = kept;
    }

    /// Moves the runs from one catalog's numbers to another's.
    pub fn renumber(&mut self, mut new_id: impl FnMut(SeriesId) -> SeriesId) {
        self.runs.iter_mut().for_each(|(series, _)| *series = new_id(*series));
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
        columns.weights.clear();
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
    fn grouping_keeps_each_series_in_order() {
        let mut rows = Rows::default();
        for (time, series) in [7, 2, 7, 0, 2, 7].into_iter().enumerate() {
            rows.push(SeriesId(series), time as Millis, 1.0, Flags::empty());
        }
        let (mut grouper, mut columns) = (Grouper::default(), Columns::default());
        for _ in 0..2 {
            grouper.group(&rows, &mut columns);
            assert_eq!(times_by_series(&columns), [(7, vec![0, 2, 5]), (2, vec![1, 4]), (0, vec![3])]);
        }
    }

    #[test]
    fn weights_appear_with_the_first_that_is_not_one() {
        let (mut columns, mut copy) = (Columns::default(), Columns::default());
        for (series, weight) in [(0, 1.0), (1, 5.0), (2, 1.0)] {
            columns.add(Reading { time: 0, value: 0.0, flags: Flags::empty(), weight });
            columns.end_run(SeriesId(series));
            assert_eq!(columns.weights.is_empty(), series == 0);
        }
        columns.runs().for_each(|run| copy.push(run));
        assert_eq!((&copy, &copy.weights[..]), (&columns, &[1.0, 5.0, 1.0][..]));
    }
}
