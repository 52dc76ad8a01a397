//! `priority`: a sample of each window that favours values which keep coming back.
//!
//! A reading's priority is u^(1/w), where w counts its value's occurrences in the window so far. The
//! method has no estimator, so weights stay as they are.

use foldhash::HashMap;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, SeriesId};

use super::reservoir::Urn;
use super::settings::{Size, Window};
use crate::chain::{PerSeries, Seed};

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
            let (urn, bits) = (&mut tally.urn, (value + 0.0).to_bits());
            let count = if tally.occurrences.len() < MAX_VALUES {
                Some(tally.occurrences.entry(bits).or_default())
            } else {
                tally.occurrences.get_mut(&bits)
            };
            let count = count.map_or(1.0, |count| {
                *count = count.saturating_add(1);
                f64::from(*count)
            });
            urn.progress.seen += 1;
            // The highest u^(1/w) is the lowest −ln(u)/w, and the bits of a positive number sort as it
            // does. Since −ln(u) is at least 1−u, most readings lose before the logarithm is taken.
            let shortfall: f64 = urn.random.random();
            if (shortfall / count).to_bits() <= urn.candidates.bar() {
                let ticket = (-(1.0 - shortfall).ln() / count + 0.0).to_bits();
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
