//! `reservoir`: a uniform sample of a fixed size from each window of a series.

use rand::Rng;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Reading, Run, SeriesId};

use super::lowest::Lowest;
use super::settings::{Progress, Size, Window};
use crate::chain::{PerSeries, Random, Seed};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reservoir {
    size: Size,
    window: Window,
}

/// One series' candidates in its open window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Urn {
    pub random: Random,
    pub progress: Progress,
    pub candidates: Lowest<Reading>,
}

impl Urn {
    pub fn new(random: Random) -> Urn {
        Urn { random, progress: Progress::default(), candidates: Lowest::default() }
    }

    /// Offers each reading the same chance, and calls `close` at the end of each window.
    #[inline]
    pub fn fill(&mut self, run: Run<'_>, size: usize, window: Window, mut close: impl FnMut(&mut Urn)) {
        for (index, &time) in run.times.iter().enumerate() {
            if window.ends_before(&mut self.progress, time) {
                close(self);
            }
            self.progress.seen += 1;
            self.candidates.offer(size, self.random.next_u64(), || run.get(index));
            if window.is_full(&self.progress) {
                close(self);
            }
        }
    }

    pub fn close(&mut self, size: usize, out: &mut Columns) {
        self.candidates.draw_for(size, std::mem::take(&mut self.progress.seen), out);
    }
}

impl PerSeries for Reservoir {
    type Memory = Urn;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, seed: Seed) -> Urn {
        Urn::new(seed.random(&catalog[id]))
    }

    fn pass(&self, urn: &mut Urn, run: Run<'_>, out: &mut Columns) {
        urn.fill(run, self.size.get(), self.window, |urn| urn.close(self.size.get(), out));
    }

    fn flush(&self, urn: &mut Urn, out: &mut Columns) {
        urn.close(self.size.get(), out);
    }

    fn held(urn: &Urn) -> u64 {
        urn.progress.seen
    }
}
