//! What a plan has let out and no batch has taken yet. A window's sample can be far larger than a batch.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Reading, SeriesId, sort};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outflow(VecDeque<(SeriesId, Reading)>);

impl Outflow {
    /// In order of name, because a replay must take the same readings and numbers its series otherwise.
    pub fn add(&mut self, columns: &Columns, catalog: &Catalog) {
        let mut runs: Vec<_> = columns.runs().collect();
        sort::by_key(&mut runs, |run| catalog[run.series].identity());
        self.0.extend(
            runs.into_iter().flat_map(|run| run.readings().map(move |reading| (run.series, reading))),
        );
    }

    /// Replaces `out` with the oldest readings.
    pub fn take(&mut self, most: usize, out: &mut Columns) {
        out.clear();
        for (series, reading) in self.0.drain(..most.min(self.0.len())) {
            out.add(reading);
            out.end_run(series);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
