//! `--report`: picks the series worth a chart, reads them again to fill their `panels`, and lays out the `page`.

mod page;
mod panels;

use anyhow::Result;
use foldhash::HashMap;
use wattmesh_analytics::{Pipeline, Report, Trace};
use wattmesh_protocol::{Columns, Grouper, SeriesId};

use self::panels::Panel;
use super::analysis::Outcome;
use super::sources::Source;
use super::summary::Summary;
use crate::input::Tour;

/// `pipeline` is as it was before the analysis.
pub fn write(outcome: &Outcome, summary: &Summary, sources: &[Source], pipeline: Pipeline) -> Result<String> {
    let mut panels = panels::choose(outcome);
    fill(&mut panels, outcome, sources, pipeline)?;
    Ok(page::render(outcome, summary, &panels).into_string())
}

/// A series' findings depend on no other series, so the rest can be left out.
fn fill(
    panels: &mut [Panel<'_>],
    outcome: &Outcome,
    sources: &[Source],
    mut pipeline: Pipeline,
) -> Result<()> {
    let mut panels: HashMap<SeriesId, _> = panels.iter_mut().map(|panel| (panel.id, panel)).collect();
    let mut tour = Tour::of(sources.iter().map(|source| &*source.path), "Charting")?.quiet();
    let (mut catalog, mut grouper, mut columns) =
        (outcome.catalog.clone(), Grouper::default(), Columns::default());
    for source in sources {
        tour.read(&source.path, &source.hints, &mut catalog, |catalog, rows| {
            let mut report = Report { trace: Some(Trace::default()), ..Report::default() };
            grouper.group(rows, &mut columns);
            columns.retain_series(|id| panels.contains_key(&id));
            pipeline.inspect(catalog, &mut columns, &mut report);
            let trace = report.trace.unwrap_or_default();
            for (id, time, value) in trace.samples {
                panels.entry(id).and_modify(|panel| panel.add_reading(time, value));
            }
            for band in trace.bands {
                panels.entry(band.series).and_modify(|panel| panel.add_band(band));
            }
            Ok(())
        })?;
    }
    panels.values_mut().for_each(|panel| panel.unit = pipeline.unit(panel.id, &catalog));
    Ok(())
}
