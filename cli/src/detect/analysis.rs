//! Runs a plan over files. One thread parses while another detects, and the two have about as much to do.

use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use wattmesh_analytics::{Analysis, Pipeline};
pub use wattmesh_analytics::{Extent, Outcome};
use wattmesh_protocol::{Catalog, Columns, Grouper, Rows, Series, SeriesId};

use super::sources::Source;
use crate::input::{CHUNK, Tour};

/// So many are on their way between the threads, and each is used again and again.
const PARCELS: usize = 4;

#[derive(Default)]
struct Parcel {
    rows: Rows,
    /// What keeps the other thread's catalog the same: the series that are new or may have changed.
    series: Vec<Series>,
    ends_source: bool,
}

pub fn run(pipeline: Pipeline, sources: &[Source], tour: &mut Tour) -> Result<Outcome> {
    let ((filled, to_judge), (emptied, to_fill)) = (mpsc::channel(), mpsc::channel());
    for _ in 0..PARCELS {
        emptied.send(Parcel::default())?;
    }
    let judging = thread::spawn(move || judge(pipeline, to_judge, &emptied));
    let mut catalog = Catalog::default();
    for source in sources {
        let mut visit = tour.open(&source.path, &source.hints);
        while let Some(open) = visit {
            let (mut parcel, known, edits) = (to_fill.recv()?, catalog.len(), catalog.edits());
            visit = tour.step(open, &mut catalog, &mut parcel.rows, chunk(known));
            let mut ids: Vec<_> = (known as u32..catalog.len() as u32).map(SeriesId).collect();
            if catalog.edits() != edits {
                ids.extend(parcel.rows.iter().map(|(id, ..)| id));
                ids.sort_unstable();
                ids.dedup();
            }
            parcel.series.extend(ids.into_iter().map(|id| catalog[id].clone()));
            parcel.ends_source = visit.is_none();
            filled.send(parcel)?;
        }
    }
    drop(filled);
    judging.join().expect("a panic ends the process")
}

/// With many series, each is long out of the processor's cache when its turn comes. So a turn takes several readings.
fn chunk(series: usize) -> usize {
    (8 * series).clamp(CHUNK, 1 << 21)
}

fn judge(
    pipeline: Pipeline,
    parcels: mpsc::Receiver<Parcel>,
    emptied: &mpsc::Sender<Parcel>,
) -> Result<Outcome> {
    let (mut analysis, mut catalog) = (Analysis::new(pipeline, "files"), Catalog::default());
    let (mut grouper, mut columns) = (Grouper::default(), Columns::default());
    for mut parcel in parcels {
        parcel.series.drain(..).try_for_each(|series| catalog.intern(series).map(drop))?;
        grouper.group(&parcel.rows, &mut columns);
        let ends_source = parcel.ends_source;
        emptied.send(parcel)?;
        analysis.take(&mut catalog, &mut columns);
        if ends_source {
            analysis.end_source();
        }
    }
    Ok(analysis.finish(catalog))
}
