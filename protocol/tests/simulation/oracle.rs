//! What really became of each reading. It trusts no batch id, since those are under test.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use wattmesh_protocol::{Batch, Columns, Key};

use crate::agent::Agent;

/// The first two share a key, so that key's catalog keeps changing.
pub const METERS: [&str; 4] = ["flat-1", "flat-6", "flat-2", "flat-3"];

/// A line of one agent's source. It travels with the line as its time and the agent as its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reading {
    pub agent: usize,
    pub line: usize,
}

impl Reading {
    pub fn meter(self) -> usize {
        self.line % METERS.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// Neither stored, queued nor counted as dropped.
    Lost,
    Miscounted,
    ReleasedButNotDurable,
    StoredTwice,
    OutOfOrder,
    /// The log holds something that no agent read.
    Garbled,
    NeverDrained,
}

#[derive(Default)]
struct Fate {
    /// The same meter's reading before it on the card.
    previous: Option<Reading>,
    malformed: bool,
    /// Agents that dropped it, or whose copy is damaged. It may have been stored all the same.
    given_up_by: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Oracle {
    fates: BTreeMap<Reading, Fate>,
    durable: BTreeSet<Reading>,
    audited_batches: usize,
}

fn require(holds: bool, otherwise: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Oracle {
    pub fn spooled<'a>(
        &mut self,
        earlier: impl DoubleEndedIterator<Item = &'a Reading> + Clone,
        readings: &'a [Reading],
    ) {
        for (at, &reading) in readings.iter().enumerate() {
            let before = earlier.clone().chain(&readings[..at]);
            let previous = before.copied().rfind(|other| other.meter() == reading.meter());
            self.fates.insert(reading, Fate { previous, ..Fate::default() });
        }
    }

    pub fn malformed(&mut self, readings: &[Reading], key: Key) {
        for &reading in readings.iter().filter(|reading| Key::of(METERS[reading.meter()]) == key) {
            self.fates.entry(reading).or_default().malformed = true;
        }
    }

    pub fn given_up(&mut self, readings: &[Reading], agent: usize) {
        for &reading in readings {
            self.fates.entry(reading).or_default().given_up_by.insert(agent);
        }
    }

    fn is_written_off(&self, reading: &Reading) -> bool {
        self.fates[reading].malformed || !self.fates[reading].given_up_by.is_empty()
    }

    /// Invariant 3: nothing is stored twice, and nothing overtakes a reading that is still owed.
    pub fn check_log(&mut self, log: &[Batch]) -> Result<(), Violation> {
        for batch in &log[self.audited_batches..] {
            let mut columns = Columns::default();
            let series = batch.block.unpack(&mut columns).map_err(|_| Violation::Garbled)?;
            for run in columns.runs() {
                for (time, value, _) in run.iter() {
                    let reading = Reading { agent: value as usize, line: time as usize };
                    self.check_stored(reading, &series[run.series.index()].meter)?;
                }
            }
        }
        self.audited_batches = log.len();
        Ok(())
    }

    fn check_stored(&mut self, reading: Reading, meter: &str) -> Result<(), Violation> {
        require(self.fates.contains_key(&reading) && meter == METERS[reading.meter()], Violation::Garbled)?;
        require(self.durable.insert(reading), Violation::StoredTwice)?;
        let mut earlier = successors(self.fates[&reading].previous, |other| self.fates[other].previous);
        let last_owed = earlier.find(|other| !self.is_written_off(other));
        require(last_owed.is_none_or(|other| self.durable.contains(&other)), Violation::OutOfOrder)
    }

    /// Invariant 2: all that was not refused is durable.
    ///
    /// Two cards that share a record share its fate: if one gave it up, that one has counted it.
    pub fn check_release(&self, readings: &[Reading], refused: usize, agent: usize) -> Result<(), Violation> {
        let sound: Vec<_> = readings.iter().filter(|reading| !self.fates[reading].malformed).collect();
        require(refused == readings.len() - sound.len(), Violation::Miscounted)?;
        let is_settled = |reading: &Reading| {
            self.durable.contains(reading) || self.fates[reading].given_up_by.iter().any(|&by| by != agent)
        };
        require(sound.into_iter().all(is_settled), Violation::ReleasedButNotDurable)
    }

    /// Invariant 1: what has left the queue is stored or written off, and the counters add up to it.
    pub fn check_accounts(&self, agent: &Agent) -> Result<(), Violation> {
        let progress = agent.progress;
        let gone = agent.card.spool.written[..progress.position].iter().flat_map(|record| &record.readings);
        let counted = progress.stored + progress.refused + progress.dropped;
        require(gone.clone().count() == counted, Violation::Miscounted)?;
        let mut missing = gone.filter(|reading| !self.durable.contains(reading));
        require(missing.all(|reading| self.is_written_off(reading)), Violation::Lost)
    }
}

#[test]
fn the_meters_cover_shared_and_separate_keys() {
    let keys = METERS.map(Key::of);
    assert_eq!((keys[0], BTreeSet::from(keys).len()), (keys[1], 3));
}
