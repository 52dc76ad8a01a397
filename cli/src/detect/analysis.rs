//! Runs a plan over files, and keeps only the alerts and a few facts about each series.

use std::ops::Range;

use anyhow::Result;
use foldhash::HashSet;
use wattmesh_analytics::{Correlator, Pipeline, Report};
use wattmesh_protocol::{Alert, Catalog, Columns, Flags, Grouper, Millis, Rows, SeriesId};

use super::sources::Source;
use crate::input::Tour;

/// What an alert about many meters has in place of an agent's name.
const GROUP: &str = "files";

#[derive(Default)]
pub struct Outcome {
    pub catalog: Catalog,
    /// By series.
    pub extents: Vec<Extent>,
    /// Each one's last revision, by start.
    pub alerts: Vec<Alert>,
    pub readings: u64,
    /// Readings that repeat a time or go back in time.
    pub misplaced: u64,
    pub unjudged: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Extent {
    pub readings: u64,
    /// From its first reading to its last, or to the end of its last file if others there go on.
    pub span: Range<Millis>,
    /// The last file that had the series, counted from 1, and the time that it reached.
    file: usize,
    file_end: Millis,
}

#[derive(Default)]
pub struct Analysis {
    pipeline: Pipeline,
    correlator: Correlator,
    report: Report,
    grouper: Grouper,
    columns: Columns,
    files: usize,
    /// The series of the file being read.
    companions: Vec<SeriesId>,
    outcome: Outcome,
}

impl Analysis {
    pub fn new(pipeline: Pipeline) -> Self {
        Analysis { pipeline, ..Analysis::default() }
    }

    pub fn read(&mut self, source: &Source, tour: &mut Tour) -> Result<()> {
        self.files += 1;
        let mut catalog = std::mem::take(&mut self.outcome.catalog);
        tour.read(&source.path, &source.hints, &mut catalog, |catalog, rows| {
            self.take(catalog, rows);
            Ok(())
        })?;
        self.outcome.catalog = catalog;
        let end = self.companions.iter().filter_map(|&id| self.pipeline.newest(id)).max().unwrap_or_default();
        for id in self.companions.drain(..) {
            let extent = &mut self.outcome.extents[id.index()];
            (extent.span.end, extent.file_end) = (extent.span.end.max(end), end);
        }
        Ok(())
    }

    fn take(&mut self, catalog: &mut Catalog, rows: &Rows) {
        let Analysis { columns, report, outcome, .. } = self;
        self.grouper.group(rows, columns);
        self.pipeline.inspect(catalog, columns, report);
        for id in (outcome.extents.len() as u32..catalog.len() as u32).map(SeriesId) {
            self.correlator.enlist(&catalog[id].meter, &GROUP.into());
            outcome.extents.push(Extent::default());
        }
        self.correlator.count(report.votes.drain(..).map(|(id, vote)| (&*catalog[id].meter, id, vote)));
        report.findings.outliers.clear();

        for run in columns.runs() {
            let extent = &mut outcome.extents[run.series.index()];
            if extent.readings == 0 {
                extent.span = run.times[0]..run.times[0];
            }
            extent.span.start = extent.span.start.min(run.times[0]);
            extent.readings += run.times.len() as u64;
            if std::mem::replace(&mut extent.file, self.files) != self.files {
                self.companions.push(run.series);
            }
        }
        outcome.readings += rows.len() as u64;
        let misplaced = columns.flags.iter().map(|flags| flags.intersects(Flags::REPEATED | Flags::LATE));
        outcome.misplaced += u64::from(misplaced.map(u32::from).sum::<u32>());
    }

    /// Alerts are correlated only now, since files may come meter by meter.
    pub fn finish(self) -> Outcome {
        let Analysis { mut pipeline, mut correlator, mut report, outcome, .. } = self;
        for ((id, _), extent) in outcome.catalog.iter().zip(&outcome.extents) {
            let waited = pipeline.newest(id).map_or(0, |newest| extent.file_end - newest);
            pipeline.wait(id, &outcome.catalog, waited, &mut report);
        }
        let now = outcome.extents.iter().map(|extent| extent.span.end).max().unwrap_or_default();
        let (mut alerts, mut seen) = (correlator.correlate(report.findings.alerts, now), HashSet::default());
        alerts.reverse();
        alerts.retain(|alert| seen.insert(alert.id));
        alerts.sort_by_cached_key(|alert| (alert.start, alert.scope.name().clone(), alert.id));
        Outcome { alerts, unjudged: report.unjudged, ..outcome }
    }
}
