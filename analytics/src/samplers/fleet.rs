//! Runs a sampler that draws from all series together, window by window.
//!
//! Each reading gets its ticket from its own series' generator. So a window in time yields the same
//! sample however its series were interleaved.

use std::collections::BTreeMap;

use rand::Rng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, MINUTE, Millis, Period, Reading, Run, Series, SeriesId};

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
    number: u64,
    pub reading: Reading,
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

    fn offer(&self, pool: &mut Self::Pool, group: u64, ticket: u64, entry: impl FnOnce() -> Entry);

    fn candidates(pool: &Self::Pool) -> usize;

    /// The sample, weighted, in any order.
    fn draw(&self, pool: Self::Pool) -> Vec<Entry>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fleet<S: Draw> {
    settings: S,
    /// By series.
    members: Vec<Option<Member>>,
    /// By the window's number, with the count of readings that it has seen.
    open: BTreeMap<i64, (u64, S::Pool)>,
    taken: u64,
    held: u64,
    candidates: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Member {
    random: Random,
    group: u64,
    /// Orders readings of one time by name, as series numbers differ from node to node.
    rank: u64,
    seen: u64,
}

impl Member {
    #[inline]
    fn offer<S: Draw>(&mut self, settings: &S, pool: &mut S::Pool, run: &Run<'_>, index: usize) {
        self.seen += 1;
        let entry = || Entry { series: run.series, number: self.seen, reading: run.get(index) };
        settings.offer(pool, self.group, self.random.next_u64(), entry);
    }
}

impl<S: Draw> Fleet<S> {
    pub fn new(settings: S) -> Self {
        Fleet { settings, members: Vec::new(), open: BTreeMap::new(), taken: 0, held: 0, candidates: 0 }
    }

    /// Lets `fill` offer `count` readings to a window.
    fn fill(
        &mut self,
        window: i64,
        count: usize,
        fill: impl FnOnce(&S, &mut [Option<Member>], &mut S::Pool),
    ) {
        let (seen, pool) = self.open.entry(window).or_insert_with(|| (0, self.settings.open(window)));
        self.candidates -= S::candidates(pool);
        fill(&self.settings, &mut self.members, pool);
        self.candidates += S::candidates(pool);
        *seen += count as u64;
        self.held += count as u64;
        self.taken += count as u64;
    }

    fn fill_by_time(&mut self, run: &Run<'_>, length: Millis) {
        let mut from = 0;
        while let Some(time) = run.times.get(from) {
            let window = time.div_euclid(length);
            let span = window * length..(window + 1) * length;
            let count = run.times[from..].iter().take_while(|time| span.contains(time)).count();
            self.fill(window, count, |settings, members, pool| {
                let Some(member) = &mut members[run.series.index()] else { return };
                (from..from + count).for_each(|index| member.offer(settings, pool, run, index));
            });
            from += count;
        }
    }

    /// Counts readings in order of time, as they would have arrived one by one.
    fn fill_by_count(&mut self, runs: &[Run<'_>], size: u64) {
        let mut runs = runs.to_vec();
        runs.sort_by_key(|run| self.members[run.series.index()].as_ref().map(|member| member.rank));
        let order = by_time(&runs);
        let mut rest = &order[..];
        while !rest.is_empty() {
            let room = usize::try_from(size - self.taken % size).unwrap_or(usize::MAX);
            let (piece, later) = rest.split_at(room.min(rest.len()));
            self.fill((self.taken / size) as i64, piece.len(), |settings, members, pool| {
                for &(_, run, index) in piece {
                    let run = &runs[run as usize];
                    members[run.series.index()]
                        .iter_mut()
                        .for_each(|member| member.offer(settings, pool, run, index as usize));
                }
            });
            rest = later;
        }
    }

    /// Ends the windows before `first_open`, and more if too much is held.
    fn close_before(&mut self, first_open: i64, out: &mut Columns) {
        let mut sample = Vec::new();
        while let Some((&window, _)) = self.open.first_key_value()
            && (window < first_open || self.candidates > MAX_CANDIDATES || self.open.len() > MAX_WINDOWS)
            && let Some((seen, pool)) = self.open.remove(&window)
        {
            self.held -= seen;
            self.candidates -= S::candidates(&pool);
            sample.append(&mut self.settings.draw(pool));
        }
        sample.sort_unstable_by_key(|entry| (entry.series, entry.number));
        for entries in sample.chunk_by(|a, b| a.series == b.series) {
            entries.iter().for_each(|entry| out.add(entry.reading));
            out.end_run(entries[0].series);
        }
    }
}

/// Each reading's time, run and index. Where a run goes back in time it keeps its order.
fn by_time(runs: &[Run<'_>]) -> Vec<(Millis, u32, u32)> {
    let mut order = Vec::with_capacity(runs.iter().map(|run| run.times.len()).sum());
    for (run, number) in runs.iter().zip(0..) {
        let mut reached = Millis::MIN;
        order.extend(run.times.iter().zip(0..).map(|(&time, index)| {
            reached = reached.max(time);
            (reached, number, index)
        }));
    }
    order.sort_by_key(|&(time, ..)| time);
    order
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
                runs.iter().for_each(|run| self.fill_by_time(run, length));
                let newest = runs.iter().flat_map(|run| run.times).max().filter(|_| supply == Supply::Live);
                newest.map_or(i64::MIN, |newest| (newest - lateness).div_euclid(length))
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
