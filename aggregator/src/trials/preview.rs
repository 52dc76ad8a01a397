//! Passes a bounded excerpt through a plan, and shows what becomes of it. It does no I/O.

use anyhow::Result;
use jiff::tz::TimeZone;
use wattmesh_analytics::{Pipeline, Report, Selection, Supply};
use wattmesh_chart::{Chart, Mark, Plot};
use wattmesh_protocol::{Alert, Catalog, Columns, Flags, Reading, Run, Series, SeriesId};

use super::types::{Preview, SeriesPreview};
use super::{Trial, gather};
use crate::plans::types::StageStatus;

const MAX_READINGS: usize = 50_000;
/// Few enough that a chart shows single ones, and that other series have room.
const MAX_OF_A_SERIES: usize = 1000;
/// The search for series that the plan takes ends here.
const MAX_SEARCHED: usize = 2_000_000;
const MAX_LISTED: usize = 100;
const MAX_CHARTS: usize = 3;

pub struct Excerpt {
    zone: TimeZone,
    pipeline: Pipeline,
    source: Selection,
    catalog: Catalog,
    columns: Columns,
    /// By series.
    counts: Vec<usize>,
    searched: usize,
    is_cut: bool,
}

impl Excerpt {
    pub fn new(pipeline: Pipeline, source: Selection, zone: TimeZone) -> Excerpt {
        let (catalog, columns, counts) = Default::default();
        Excerpt { zone, pipeline, source, catalog, columns, counts, searched: 0, is_cut: false }
    }
}

/// One series of the excerpt.
#[derive(Clone, Default)]
struct Fate {
    before: Vec<Reading>,
    after: Vec<Reading>,
    derived: Vec<Reading>,
}

impl Trial for Excerpt {
    type Result = Preview;

    fn take(&mut self, series: &Series, run: Run<'_>) -> Result<()> {
        self.searched += run.times.len();
        if !self.source.takes(&series.meter, &series.channel) {
            return Ok(());
        }
        let place = self.catalog.find(series).map_or(self.counts.len(), SeriesId::index);
        let room = MAX_OF_A_SERIES - self.counts.get(place).unwrap_or(&0);
        let count = run.times.len().min(room).min(MAX_READINGS - self.columns.len());
        self.is_cut |= count < run.times.len();
        if count > 0 {
            gather(series, run.part(0..count), &mut self.catalog, &mut self.columns)?;
            self.counts.resize(self.catalog.len(), 0);
            self.counts[place] += count;
        }
        Ok(())
    }

    fn has_enough(&self) -> bool {
        self.columns.len() == MAX_READINGS || self.searched >= MAX_SEARCHED
    }

    fn finish(self) -> Preview {
        let cut = self.is_cut || self.has_enough();
        let Excerpt { zone, mut pipeline, mut catalog, mut columns, .. } = self;
        let (mut fates, mut report) = (vec![Fate::default(); catalog.len()], Report::default());
        columns.runs().for_each(|run| fates[run.series.index()].before.extend(run.readings()));
        let (taken, mut last) = (columns.len(), Columns::default());
        if pipeline.plan().flags_outliers() {
            columns.flags.iter_mut().for_each(|flags| flags.remove(Flags::OUTLIER));
        }
        pipeline.inspect(&mut catalog, &mut columns, &mut report);
        pipeline.transform(&mut catalog, Supply::Recorded, &mut columns, &mut report);
        pipeline.flush(&mut catalog, &mut last, &mut report);
        for run in columns.runs().chain(last.runs()) {
            if let Some(fate) = fates.get_mut(run.series.index()) {
                fate.after.extend(run.readings());
            } else if let Some(fate) = origin(run.series, &catalog).and_then(|id| fates.get_mut(id.index())) {
                fate.derived.extend(run.readings());
            }
        }
        let alerts = latest(report.findings.alerts);

        let mut fates: Vec<_> = catalog.iter().map(|(_, series)| series).zip(fates).collect();
        fates.sort_by_cached_key(|(series, fate)| {
            let is_changed = fate.before != fate.after || !fate.derived.is_empty();
            let is_alerted = alerts.iter().any(|alert| is_about(alert, series));
            (fate.after.is_empty() && fate.derived.is_empty(), !is_alerted, !is_changed)
        });
        let series = fates.iter().take(MAX_LISTED).zip(0..).map(|((series, fate), place)| SeriesPreview {
            meter: series.meter.clone(),
            channel: series.channel.clone(),
            unit: series.unit.clone(),
            taken: fate.before.len(),
            passed: fate.after.len() + fate.derived.len(),
            flagged: fate.flagged().count(),
            chart: (place < MAX_CHARTS).then(|| fate.chart(series, &alerts, &zone)),
        });
        Preview {
            taken,
            passed: columns.len() + last.len(),
            cut,
            alerts: alerts.len(),
            stages: StageStatus::of(&pipeline),
            series: series.collect(),
        }
    }
}

fn origin(derived: SeriesId, catalog: &Catalog) -> Option<SeriesId> {
    let series = &catalog[derived];
    catalog.find(&Series { channel: series.label(Series::DERIVED_FROM)?.into(), ..series.clone() })
}

fn latest(mut revisions: Vec<Alert>) -> Vec<Alert> {
    revisions.sort_by_key(|alert| (alert.id, std::cmp::Reverse(alert.revision)));
    revisions.dedup_by_key(|alert| alert.id);
    revisions
}

fn is_about(alert: &Alert, series: &Series) -> bool {
    *alert.scope.name() == series.meter && alert.channel == series.channel
}

impl Fate {
    fn flagged(&self) -> impl Iterator<Item = &Reading> {
        self.after.iter().filter(|reading| reading.flags.intersects(Flags::OUTLIER | Flags::OUT_OF_RANGE))
    }

    /// Where the plan derives a channel, that is what it shows as the result.
    fn chart(&self, series: &Series, alerts: &[Alert], zone: &TimeZone) -> String {
        let times = || self.before.iter().map(|reading| reading.time);
        let span = times().min().unwrap_or_default()..times().max().unwrap_or_default() + 1;
        let mut plot = Plot::new(span.clone(), 2000);
        self.before.iter().for_each(|reading| plot.add_reading(reading.time, reading.value));
        let after = if self.derived.is_empty() { &self.after } else { &self.derived };
        after.iter().for_each(|reading| plot.add_result(reading.time, reading.value));
        self.flagged().for_each(|reading| plot.add_outlier(reading.time, reading.value));
        let mark = |alert: &Alert| Mark {
            span: alert.start..alert.end.unwrap_or(span.end),
            severity: alert.severity,
            title: alert.message.clone(),
            link: None,
        };
        let marks: Vec<_> = alerts.iter().filter(|alert| is_about(alert, series)).map(mark).collect();
        let label = &format!("{} ({}), before and after the plan", series.meter, series.channel);
        Chart { plot: &plot, marks: &marks, unit: &series.unit, zone, label }.render().into_string()
    }
}
