//! Runs a sampler that draws from all series together, window by window.
//!
//! Each reading gets its ticket from its own series' generator. So a window in time yields the same
//! sample however its series were interleaved.

use std::collections::BTreeMap;
use std::ops::Range;

use rand::Rng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, MINUTE, Millis, Period, Reading, Run, Series, SeriesId, sort};

use super::clock::Poll;
use super::settings::{MAX_SIZE, Window};
use crate::chain::{Random, Seed, Supply, Transform};

/// Candidates in all open windows together. Past this, the oldest window ends early.
const MAX_CANDIDATES: usize = 4 * MAX_SIZE as usize;
const MAX_WINDOWS: usize = 1 << 17;

/// How long a window in time waits for agents that send later than others: some batch intervals.
pub fn default_lateness() -> Period {
    Period(5 * MINUTE)
}

/// A reading with its series, and its number within that series.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub series: SeriesId,
    pub number: u64,
    pub reading: Reading,
}

impl Entry {
    #[inline]
    pub fn of(run: &Run<'_>, index: usize, number: u64) -> Entry {
        Entry { series: run.series, number, reading: run.get(index) }
    }
}

pub trait Draw {
    /// The candidates of one window.
    type Pool: Clone + std::fmt::Debug + Serialize + DeserializeOwned;

    fn window(&self) -> (Window, Period);

    /// What the series belongs with.
    fn group(&self, _series: &Series, _seed: Seed) -> u64 {
        0
    }

    fn open(&self, window: i64) -> Self::Pool;

    /// Takes some readings of one group: a ticket for each, and a way to get each by its place among them.
    fn offer(
        &self,
        pool: &mut Self::Pool,
        group: u64,
        tickets: impl ExactSizeIterator<Item = u64>,
        entry: impl Fn(usize) -> Entry,
    );

    /// Sees the weights that offered readings came with. There are none while all are one.
    fn note_weights(_pool: &mut Self::Pool, _weights: &[f64]) {}

    fn candidates(pool: &Self::Pool) -> usize;

    /// The sample, weighted, in any order.
    fn draw(&self, pool: Self::Pool) -> Vec<Entry>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fleet<S: Draw> {
    pub settings: S,
    /// By series.
    pub(super) members: Vec<Option<Member>>,
    /// By the window's number, with the count of readings that it has seen.
    pub(super) open: BTreeMap<i64, (u64, S::Pool)>,
    pub(super) taken: u64,
    held: u64,
    candidates: usize,
    pub(super) poll: Poll,
    /// Set it to `Some` to be given the windows that end.
    #[serde(skip)]
    pub ended: Option<Vec<(i64, S::Pool)>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Member {
    random: Random,
    group: u64,
    /// Orders readings of one time by name, as series numbers differ from node to node.
    rank: u64,
    pub seen: u64,
}

impl Member {
    #[inline]
    fn offer<S: Draw>(&mut self, settings: &S, pool: &mut S::Pool, run: &Run<'_>, part: Range<usize>) {
        let (first, before) = (part.start, self.seen);
        self.seen += part.len() as u64;
        let entry = |place| Entry::of(run, first + place, before + place as u64);
        S::note_weights(pool, run.weights.get(part.clone()).unwrap_or_default());
        settings.offer(pool, self.group, part.map(|_| self.random.next_u64()), entry);
    }
}

impl<S: Draw> Fleet<S> {
    pub fn new(settings: S) -> Self {
        Fleet {
            settings,
            members: Vec::new(),
            open: BTreeMap::new(),
            taken: 0,
            held: 0,
            candidates: 0,
            poll: Poll::default(),
            ended: None,
        }
    }

    /// Lets `fill` offer `count` readings to a window.
    pub(super) fn fill(
        &mut self,
        window: i64,
        count: u64,
        fill: impl FnOnce(&S, &mut [Option<Member>], &mut S::Pool),
    ) {
        let (seen, pool) = self.open.entry(window).or_insert_with(|| (0, self.settings.open(window)));
        self.candidates -= S::candidates(pool);
        fill(&self.settings, &mut self.members, pool);
        self.candidates += S::candidates(pool);
        *seen += count;
        self.held += count;
        self.taken += count;
    }

    fn fill_by_time(&mut self, run: &Run<'_>, length: Millis) {
        for (window, part) in by_window(run.times, length) {
            self.fill(window, part.len() as u64, |settings, members, pool| {
                let Some(member) = &mut members[run.series.index()] else { return };
                member.offer(settings, pool, run, part);
            });
        }
    }

    /// Counts readings in order of time, as they would have arrived one by one.
    fn fill_by_count(&mut self, runs: &[Run<'_>], size: u64) {
        let mut runs = runs.to_vec();
        sort::by_key(&mut runs, |run| self.members[run.series.index()].as_ref().map(|member| member.rank));
        let (order, mut due) = (by_time(&runs), vec![0..0; runs.len()]);
        let mut rest = &order[..];
        while !rest.is_empty() {
            let room = usize::try_from(size - self.taken % size).unwrap_or(usize::MAX);
            let (piece, later) = rest.split_at(room.min(rest.len()));
            self.fill((self.taken / size) as i64, piece.len() as u64, |settings, members, pool| {
                let numbers = || piece.iter().map(|key| (key & RUN_MASK) as usize);
                numbers().for_each(|number| due[number].end += 1);
                for number in numbers() {
                    let (run, part) = (&runs[number], due[number].clone());
                    if !part.is_empty()
                        && let Some(member) = &mut members[run.series.index()]
                    {
                        due[number].start = part.end;
                        member.offer(settings, pool, run, part);
                    }
                }
            });
            rest = later;
        }
    }

    /// Ends the windows before `first_open`, and more if too much is held.
    pub(super) fn close_before(&mut self, first_open: i64, out: &mut Columns) {
        let mut sample = Vec::new();
        while let Some((&window, _)) = self.open.first_key_value()
            && (window < first_open || self.candidates > MAX_CANDIDATES || self.open.len() > MAX_WINDOWS)
            && let Some((seen, pool)) = self.open.remove(&window)
        {
            self.held -= seen;
            self.candidates -= S::candidates(&pool);
            self.ended.iter_mut().for_each(|ended| ended.push((window, pool.clone())));
            sample.append(&mut self.settings.draw(pool));
        }
        emit(sample, out);
    }
}

/// By series, in order of arrival.
#[inline(never)]
fn emit(mut sample: Vec<Entry>, out: &mut Columns) {
    sample.sort_unstable_by_key(|entry| (entry.series, entry.number));
    for entries in sample.chunk_by(|a, b| a.series == b.series) {
        entries.iter().for_each(|entry| out.add(entry.reading));
        out.end_run(entries[0].series);
    }
}

/// The stretches of `times` that lie in one window each, with that window's number.
#[inline]
pub fn by_window(times: &[Millis], length: Millis) -> impl Iterator<Item = (i64, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, window) = (end, times.get(end)?.div_euclid(length));
        let span = window * length..(window + 1) * length;
        end += times[start..].iter().take_while(|time| span.contains(time)).count();
        Some((window, start..end))
    })
}

/// The low bits of a key in [`by_time`]. The rest hold over thirty years.
const RUN_MASK: u64 = (1 << 24) - 1;

/// A key for each reading, with its run's number, in order of time. Where a run goes back in time it keeps its order.
fn by_time(runs: &[Run<'_>]) -> Vec<u64> {
    let start = runs.iter().map(|run| run.times[0]).min().unwrap_or(0);
    let mut keys = Vec::with_capacity(runs.iter().map(|run| run.times.len()).sum());
    for (run, number) in runs.iter().zip(0..) {
        let mut reached = start;
        keys.extend(run.times.iter().map(|&time| {
            reached = reached.max(time);
            reached.abs_diff(start).min(u64::MAX / (RUN_MASK + 1)) * (RUN_MASK + 1) + number
        }));
    }
    keys.sort_unstable();
    keys
}

impl<S: Draw> Transform for Fleet<S> {
    fn enlist(&mut self, id: SeriesId, catalog: &mut Catalog, seed: Seed) {
        let series = &catalog[id];
        let (group, rank) =
            (self.settings.group(series, seed), Seed(0).hash(&[&series.meter, &series.channel]));
        self.members.resize_with(id.index(), || None);
        self.members.push(Some(Member { random: seed.random(series), group, rank, seen: 0 }));
    }

    fn pass(&mut self, runs: &[Run<'_>], supply: Supply, out: &mut Columns) {
        let first_open = match self.settings.window() {
            (Window::Readings(size), _) => {
                self.fill_by_count(runs, size);
                (self.taken / size) as i64
            }
            (Window::Time(length), Period(lateness)) => {
                for run in runs {
                    self.fill_by_time(run, length);
                    self.poll.own.hear(run, length, lateness);
                }
                self.poll.by_own(self.taken).filter(|_| supply == Supply::Live).unwrap_or(i64::MIN)
            }
        };
        self.close_before(first_open, out);
    }

    fn flush(&mut self, out: &mut Columns) {
        self.close_before(i64::MAX, out);
        if let (Window::Readings(size), _) = self.settings.window() {
            self.taken = self.taken.next_multiple_of(size);
        }
    }

    fn held(&self) -> u64 {
        self.held
    }
}

/// Multiplies the entries' weights.
pub fn weighted(entries: impl Iterator<Item = Entry>, factor: f64) -> impl Iterator<Item = Entry> {
    entries.map(move |entry| Entry { reading: entry.reading.times(factor), ..entry })
}
