//! Runs a stage that treats each series by itself.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, SeriesId};

use super::{Seed, Supply, Transform};

pub trait PerSeries {
    type Memory: Clone + std::fmt::Debug + Serialize + DeserializeOwned;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, seed: Seed) -> Self::Memory;

    /// Adds what it keeps to `out`. The caller ends the run.
    fn pass(&self, memory: &mut Self::Memory, run: Run<'_>, out: &mut Columns);

    fn flush(&self, _memory: &mut Self::Memory, _out: &mut Columns) {}

    fn held(_memory: &Self::Memory) -> u64 {
        0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Each<S: PerSeries> {
    settings: S,
    /// By series.
    memories: Vec<Option<S::Memory>>,
    held: u64,
}

impl<S: PerSeries> Each<S> {
    pub fn new(settings: S) -> Self {
        Each { settings, memories: Vec::new(), held: 0 }
    }
}

impl<S: PerSeries> Transform for Each<S> {
    fn enlist(&mut self, id: SeriesId, catalog: &mut Catalog, seed: Seed) {
        self.memories.resize_with(id.index(), || None);
        self.memories.push(Some(self.settings.start(id, catalog, seed)));
    }

    fn pass(&mut self, runs: &[Run<'_>], _: Supply, out: &mut Columns) {
        for &run in runs {
            let Some(memory) = &mut self.memories[run.series.index()] else { continue };
            self.held -= S::held(memory);
            self.settings.pass(memory, run, out);
            self.held += S::held(memory);
            out.end_run(run.series);
        }
    }

    fn flush(&mut self, out: &mut Columns) {
        for (memory, id) in self.memories.iter_mut().zip(0..) {
            memory.iter_mut().for_each(|memory| self.settings.flush(memory, out));
            out.end_run(SeriesId(id));
        }
        self.held = 0;
    }

    fn held(&self) -> u64 {
        self.held
    }
}
