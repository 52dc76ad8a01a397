//! Runs a plan over recorded readings, and keeps only the alerts and a few facts about each series.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use wattmesh_protocol::{Alert, Catalog, Columns, Flags, Millis, SeriesId};

use crate::{Correlator, Pipeline, Report, Vote};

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
    /// From its first reading to its last, or to the end of its last source if others there go on.
    pub span: Range<Millis>,
    /// The last source that had the series, counted from 1, and the time that it reached.
    source: usize,
    source_end: Millis,
}

/// Call [`take`](Self::take) for a source's readings and then [`end_source`](Self::end_source), always with
/// the same catalog.
#[derive(Default)]
pub struct Analysis {
    pipeline: Pipeline,
    group: Arc<str>,
    correlator: Correlator,
    report: Report,
    ended_sources: usize,
    /// The series of the source being read.
    companions: Vec<SeriesId>,
    outcome: Outcome,
}

impl Analysis {
    /// `group` is what an alert about many meters has in place of an agent's name.
    pub fn new(pipeline: Pipeline, group: &str) -> Self {
        Analysis { pipeline, group: group.into(), ..Analysis::default() }
    }

    /// A series that stops before the others of its source do has fallen silent.
    pub fn end_source(&mut self) {
        self.ended_sources += 1;
        let end = self.companions.iter().filter_map(|&id| self.pipeline.newest(id)).max().unwrap_or_default();
        for id in self.companions.drain(..) {
            let extent = &mut self.outcome.extents[id.index()];
            (extent.span.end, extent.source_end) = (extent.span.end.max(end), end);
        }
    }

    /// The revisions of alerts that it holds so far.
    pub fn revisions(&self) -> usize {
        self.report.findings.alerts.len()
    }

    pub fn take(&mut self, catalog: &mut Catalog, columns: &mut Columns) {
        let (report, outcome, source) = (&mut self.report, &mut self.outcome, self.ended_sources + 1);
        self.pipeline.inspect(catalog, columns, report);
        for id in (outcome.extents.len() as u32..catalog.len() as u32).map(SeriesId) {
            self.correlator.enlist(&catalog[id].meter, &self.group);
            outcome.extents.push(Extent::default());
        }
        Vote::sort(&mut report.votes);
        self.correlator.count(report.votes.drain(..).map(|(id, vote)| (&*catalog[id].meter, id, vote)));
        report.findings.outliers.clear();

        for run in columns.runs() {
            let extent = &mut outcome.extents[run.series.index()];
            if extent.readings == 0 {
                extent.span = run.times[0]..run.times[0];
            }
            extent.span.start = extent.span.start.min(run.times[0]);
            extent.readings += run.times.len() as u64;
            if std::mem::replace(&mut extent.source, source) != source {
                self.companions.push(run.series);
            }
        }
        outcome.readings += columns.len() as u64;
        let misplaced = columns.flags.iter().map(|flags| flags.intersects(Flags::REPEATED | Flags::LATE));
        outcome.misplaced += u64::from(misplaced.map(u32::from).sum::<u32>());
    }

    /// Alerts are correlated only now, since sources may come meter by meter.
    pub fn finish(self, catalog: Catalog) -> Outcome {
        let Analysis { mut pipeline, mut correlator, mut report, outcome, .. } = self;
        for ((id, _), extent) in catalog.iter().zip(&outcome.extents) {
            let waited = pipeline.newest(id).map_or(0, |newest| extent.source_end - newest);
            pipeline.wait(id, &catalog, waited, &mut report);
        }
        let now = outcome.extents.iter().map(|extent| extent.span.end).max().unwrap_or_default();
        let (mut alerts, mut seen) = (correlator.correlate(report.findings.alerts, now), HashSet::default());
        alerts.reverse();
        alerts.retain(|alert| seen.insert(alert.id));
        alerts.sort_by_cached_key(|alert| (alert.start, alert.scope.name().clone(), alert.id));
        Outcome { catalog, alerts, unjudged: report.unjudged, ..outcome }
    }
}
