//! Runs a plan over files.

use anyhow::Result;
use wattmesh_analytics::{Analysis, Pipeline};
pub use wattmesh_analytics::{Extent, Outcome};
use wattmesh_protocol::{Catalog, Columns, Grouper};

use super::sources::Source;
use crate::input::Tour;

pub fn run(pipeline: Pipeline, sources: &[Source], tour: &mut Tour) -> Result<Outcome> {
    let (mut analysis, mut catalog) = (Analysis::new(pipeline, "files"), Catalog::default());
    let (mut grouper, mut columns) = (Grouper::default(), Columns::default());
    for source in sources {
        tour.read(&source.path, &source.hints, &mut catalog, |catalog, rows| {
            grouper.group(rows, &mut columns);
            analysis.take(catalog, &mut columns);
            Ok(())
        })?;
        analysis.end_source();
    }
    Ok(analysis.finish(catalog))
}
