//! A bounded part of the files: the start of each, unbroken, so that periods and noise show as they are.

use anyhow::{Result, ensure};
use wattmesh_analytics::{Pipeline, Plan, Report};
use wattmesh_protocol::{Catalog, Columns, Grouper, Reading, Rows, SeriesId};

use crate::detect::sources::Source;
use crate::input::Tour;

const MAX_READINGS: usize = 400_000;
const MAX_FILES: usize = 40;
/// As in an agent's batch, since samplers across series see no further ahead.
const CHUNK: usize = 16_384;

#[derive(Default)]
pub struct Excerpt {
    pub catalog: Catalog,
    /// As they were read, and flagged.
    pub chunks: Vec<Columns>,
    /// By series.
    pub readings: Vec<Vec<Reading>>,
    pub is_counter: Vec<bool>,
    pub files_given: usize,
    pub files_read: usize,
    /// Of which only the start was read.
    pub files_cut: usize,
}

impl Excerpt {
    pub fn read(sources: &[Source]) -> Result<Excerpt> {
        let chosen = sources.iter().step_by(sources.len().div_ceil(MAX_FILES));
        let mut excerpt =
            Excerpt { files_given: sources.len(), files_read: chosen.len(), ..Excerpt::default() };
        let Excerpt { catalog, chunks, readings, files_cut, .. } = &mut excerpt;
        let (mut tour, mut cleaner) = (Tour::default(), Pipeline::new(Plan::default()));
        let (mut rows, mut grouper, share) =
            (Rows::default(), Grouper::default(), MAX_READINGS / chosen.len());
        for source in chosen {
            let (mut visit, mut room) = (tour.open(&source.path, &source.hints), share);
            while let Some(open) = visit.take_if(|_| room > 0) {
                visit = tour.step(open, catalog, &mut rows, room.min(CHUNK));
                room = room.saturating_sub(rows.len());
                let chunk = chunks.push_mut(Columns::default());
                grouper.group(&rows, chunk);
                cleaner.inspect(catalog, chunk, &mut Report::default());
                readings.resize(catalog.len(), Vec::new());
                sort_into(readings, chunk);
            }
            if let Some(unfinished) = visit {
                tour.leave(unfinished);
                *files_cut += 1;
            }
        }
        tour.finish()?;
        ensure!(chunks.iter().any(|chunk| !chunk.is_empty()), "the files hold no readings");
        let is_counter = |id: SeriesId| cleaner.unit(id, catalog) != *catalog[id].unit;
        excerpt.is_counter = catalog.iter().map(|(id, _)| is_counter(id)).collect();
        Ok(excerpt)
    }

    /// Each series that is no running total, with its usable values.
    pub fn levels(&self) -> impl Iterator<Item = (SeriesId, Vec<f64>)> {
        self.catalog.iter().filter(|(id, _)| !self.is_counter[id.index()]).map(|(id, _)| {
            let values = self.readings[id.index()].iter().map(|reading| reading.value);
            (id, values.filter(|value| value.is_finite()).collect())
        })
    }
}

pub fn sort_into(by_series: &mut [Vec<Reading>], columns: &Columns) {
    columns.runs().for_each(|run| by_series[run.series.index()].extend(run.readings()));
}
