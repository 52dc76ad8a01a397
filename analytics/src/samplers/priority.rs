//! `priority`: a sample of each window that favours values which keep coming back.
//!
//! A reading's priority is u^(1/w), where w counts its value's occurrences in the window so far. The
//! method has no estimator, so weights stay as they are.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, SeriesId};

use super::reservoir::Urn;
use super::settings::{Size, Window};
use crate::chain::{PerSeries, Seed, value_key};

/// Further distinct values in one window each count as new.
const MAX_VALUES: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Priority {
    size: Size,
    window: Window,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    urn: Urn,
    /// By a value's bits.
    occurrences: HashMap<u64, u32>,
}

impl Tally {
    /// The value's occurrences, this one included.
    #[inline]
    fn count(&mut self, value: f64) -> f64 {
        let has_room = self.occurrences.len() < MAX_VALUES;
        match self.occurrences.entry(value_key(value)) {
            Entry::Occupied(mut known) => f64::from(known.insert(known.get().saturating_add(1))) + 1.0,
            Entry::Vacant(new) if has_room => f64::from(*new.insert(1)),
            Entry::Vacant(_) => 1.0,
        }
    }
}

impl PerSeries for Priority {
    type Memory = Tally;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, seed: Seed) -> Tally {
        Tally { urn: Urn::new(seed.random(&catalog[id])), occurrences: HashMap::default() }
    }

    fn pass(&self, tally: &mut Tally, run: Run<'_>, out: &mut Columns) {
        for (index, (&time, &value)) in run.times.iter().zip(run.values).enumerate() {
            if self.window.ends_before(&mut tally.urn.progress, time) {
                self.flush(tally, out);
            }
            let (count, urn) = (tally.count(value), &mut tally.urn);
            urn.progress.seen += 1;
            // The ticket is 1 − u^(1/w), as the bits of a positive number sort as it does. That is at
            // least (1 − u)/w, so most readings lose before the root is taken.
            let shortfall: f64 = urn.random.random();
            if shortfall <= count * f64::from_bits(urn.candidates.bar().min(1f64.to_bits())) {
                let ticket =
                    if count == 1.0 { shortfall } else { 1.0 - libm::pow(1.0 - shortfall, 1.0 / count) }
                        .to_bits();
                urn.candidates.offer(self.size.get(), ticket, || run.get(index));
            }
            if self.window.is_full(&urn.progress) {
                self.flush(tally, out);
            }
        }
    }

    fn flush(&self, tally: &mut Tally, out: &mut Columns) {
        tally.urn.candidates.draw(self.size.get()).for_each(|reading| out.add(reading));
        tally.urn.progress.seen = 0;
        tally.occurrences.clear();
    }

    fn held(tally: &Tally) -> u64 {
        tally.urn.progress.seen
    }
}
