//! `ksample`: one reading, at random, from each slot of a series. It holds a fixed share of an endless stream.

use rand::RngExt;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Reading, Run, SeriesId};

use super::settings::Share;
use crate::chain::{PerSeries, Random, Seed};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KSample {
    rate: Share,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    random: Random,
    /// Slots and readings before this slot.
    slots: u64,
    before: u64,
    seen: u64,
    candidate: Option<Reading>,
}

impl KSample {
    /// A slot opens whenever the sample would fall below its share, so at an odd rate their lengths differ by one.
    fn length(&self, slot: &Slot) -> u64 {
        (((slot.slots + 1) as f64 / self.rate.0 * (1.0 + 1e-14)) as u64).saturating_sub(slot.before).max(1)
    }
}

impl PerSeries for KSample {
    type Memory = Slot;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, seed: Seed) -> Slot {
        Slot { random: seed.random(&catalog[id]), slots: 0, before: 0, seen: 0, candidate: None }
    }

    fn pass(&self, slot: &mut Slot, run: Run<'_>, out: &mut Columns) {
        let mut length = self.length(slot);
        for index in 0..run.times.len() {
            slot.seen += 1;
            if slot.random.random::<f64>() * (slot.seen as f64) < 1.0 {
                slot.candidate = Some(run.get(index));
            }
            if slot.seen == length {
                self.flush(slot, out);
                length = self.length(slot);
            }
        }
    }

    fn flush(&self, slot: &mut Slot, out: &mut Columns) {
        if let Some(candidate) = slot.candidate.take() {
            out.add(candidate.times(slot.seen as f64));
            (slot.slots, slot.before, slot.seen) = (slot.slots + 1, slot.before + slot.seen, 0);
        }
    }

    fn held(slot: &Slot) -> u64 {
        slot.seen
    }
}
