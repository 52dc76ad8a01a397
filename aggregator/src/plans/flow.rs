//! What one feed makes of its source. It does no I/O and reads no clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::bernoulli::{Refusal, Reply, Share};
use wattmesh_analytics::{Pipeline, Report, Supply};
use wattmesh_monitor::Change;
use wattmesh_protocol::{
    Alert, AlertId, AlertKind, Block, Catalog, Columns, Flags, Millis, Reading, Scope, Series, SeriesId,
    Severity,
};

use super::Spec;
use super::shelf::Shelf;
use super::spec::Shed;
use crate::destinations::{Load, Notice};
use crate::partition::record::Record;

#[derive(Serialize, Deserialize)]
pub struct Flow {
    pub pipeline: Pipeline,
    catalog: Catalog,
    /// Older readings and alerts are passed over.
    pub since: Millis,
    /// What the stages have given and the destination does not have yet. It suits any destination,
    /// so one that replaces another goes on with it.
    readings: VecDeque<(SeriesId, Reading)>,
    alerts: VecDeque<Notice>,
    /// The alerts that the destination was last told are firing.
    firing: BTreeMap<AlertId, Alert>,
    /// Only a feed of readings fills it.
    pub shelf: Arc<Shelf>,
    /// The delivery that is being read. Empty at a checkpoint.
    #[serde(skip)]
    columns: Columns,
    #[serde(skip)]
    unpacked: Columns,
    #[serde(skip)]
    pub losses: Losses,
}

/// What will never reach the destination, until the feed collects it.
#[derive(Default)]
pub struct Losses {
    /// By reason.
    pub counts: BTreeMap<&'static str, u64>,
    /// Of the last that was not meant to be lost.
    pub cause: Option<String>,
}

impl Losses {
    pub fn add(&mut self, reason: &'static str, count: u64, cause: Option<String>) {
        *self.counts.entry(reason).or_default() += count;
        self.cause = cause.or(self.cause.take());
    }
}

fn enlist(catalog: &mut Catalog, series: Series, readings: usize, losses: &mut Losses) -> Option<SeriesId> {
    let is_thinned = series.thinned;
    let id = catalog
        .intern(series)
        .map_err(|error| losses.add("unfit", readings as u64, Some(error.to_string())))
        .ok()?;
    catalog[id].thinned = is_thinned;
    Some(id)
}

/// What the flow's next step is done under.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// The revision for this place in the log.
    pub spec: &'a Spec,
    /// `None` for a destination of readings.
    pub min_severity: Option<Severity>,
}

impl Terms<'_> {
    /// Whether the feed reads the mesh's alerts, and not the readings.
    pub fn relays_alerts(&self) -> bool {
        self.min_severity.is_some() && !self.spec.stages.detects()
    }

    /// An alert about many meters is taken for its subject, or for any of them. Like one about a whole device, it
    /// stands for those of every channel.
    fn takes_alert(&self, Alert { scope, channel, kind, .. }: &Alert) -> bool {
        let is_about_all =
            matches!(scope, Scope::Many { .. }) || matches!(kind, AlertKind::Offline | AlertKind::NameClash);
        // A pattern matches itself.
        let channel = self.spec.sieve.source.channel.as_deref().filter(|_| is_about_all).unwrap_or(channel);
        let meters = if let Scope::Many { meters, .. } = scope { &meters[..] } else { &[] };
        meters.iter().chain([scope.name()]).any(|name| self.spec.sieve.takes(name, channel))
    }
}

impl Flow {
    pub fn new(spec: &Spec) -> Flow {
        Flow {
            pipeline: Pipeline::new(spec.stages.clone()),
            catalog: Catalog::default(),
            since: spec.delivery.start.since(),
            readings: VecDeque::new(),
            alerts: VecDeque::new(),
            firing: BTreeMap::new(),
            columns: Columns::default(),
            unpacked: Columns::default(),
            shelf: Arc::default(),
            losses: Losses::default(),
        }
    }

    /// Adds a batch to the delivery. The stages see it at [`end_delivery`](Self::end_delivery).
    pub fn take(&mut self, record: &Record, terms: Terms<'_>) -> Result<()> {
        let Flow { catalog, since, columns, unpacked, losses, .. } = self;
        let number = |series, readings| enlist(catalog, series, readings, losses);
        terms.spec.sieve.sift(record, *since, unpacked, columns, number)
    }

    /// The same for a block of the history. It returns the number of readings in that.
    pub fn take_block(&mut self, block: &Block, terms: Terms<'_>) -> Result<u64> {
        let Flow { catalog, since, columns, unpacked, losses, .. } = self;
        let number = |series, readings| enlist(catalog, series, readings, losses);
        terms.spec.sieve.sift_runs(block.unpack(unpacked)?, *since, unpacked, columns, number);
        Ok(unpacked.len() as u64)
    }

    /// The same for what a topic gave.
    pub fn take_rows(&mut self, rows: Vec<(Series, Reading)>, terms: Terms<'_>) {
        let (Flow { catalog, since, columns, losses, .. }, sieve) = (self, &terms.spec.sieve);
        let mut rows: Vec<_> = (rows.into_iter())
            .filter(|(series, reading)| reading.time >= *since && sieve.takes(&series.meter, &series.channel))
            .filter_map(|(series, reading)| Some((enlist(catalog, series, 1, losses)?, reading)))
            .collect();
        rows.sort_by_key(|(series, _)| *series);
        for (series, reading) in rows {
            columns.add(reading);
            columns.end_run(series);
        }
        sieve.unflag(&mut columns.flags);
    }

    /// In place of deliveries: takes in what the sites offer of them.
    pub fn gather(
        &mut self,
        step: &[Share],
        replies: &[Reply],
        terms: Terms<'_>,
        shed: Option<Shed>,
    ) -> Result<(), Refusal> {
        self.run(terms, shed, |pipeline, catalog, out, report| {
            pipeline.gather(step, replies, catalog, out, report)
        })
    }

    pub fn abandon_delivery(&mut self) {
        self.columns.clear();
    }

    pub fn end_delivery(&mut self, terms: Terms<'_>, shed: Option<Shed>) {
        if !self.columns.is_empty() {
            self.run(terms, shed, |pipeline, catalog, columns, report| {
                pipeline.inspect(catalog, columns, report);
                pipeline.transform(catalog, Supply::Live, columns, report);
            });
        }
    }

    /// Takes what the aggregator learned between two deliveries.
    pub fn learn(&mut self, change: Change, terms: Terms<'_>) {
        let Flow { pipeline, catalog, .. } = self;
        let mut report = Report::default();
        match change {
            Change::Weather(temperatures) => {
                temperatures.into_iter().for_each(|(time, celsius)| pipeline.weather.add(time, celsius));
            }
            Change::Retired(gone) => {
                for series in gone {
                    if let Some(id) = catalog.find(&series).filter(|id| pipeline.newest(*id).is_some()) {
                        pipeline.forget(id, catalog, &mut report);
                    }
                }
            }
            Change::Plan { .. } | Change::Waited(_) | Change::Health(_) | Change::Stepped(_) => {}
        }
        report.findings.alerts.into_iter().for_each(|alert| self.tell(alert, terms));
    }

    pub fn retune(&mut self, terms: Terms<'_>) {
        let stages = terms.spec.stages.clone();
        let draws_alike = stages.draws_like(self.pipeline.plan());
        self.run(terms, None, |pipeline, catalog, out, report| pipeline.retune(stages, catalog, out, report));
        if !terms.spec.stages.samples_the_fleet() {
            self.shelf = Arc::default();
        } else if !draws_alike {
            Arc::make_mut(&mut self.shelf).seal();
        }
    }

    /// Ends the old source's windows and alerts, and forgets what the stages learned of it.
    pub fn change_source(&mut self, now: Millis, terms: Terms<'_>) {
        self.flush(terms);
        self.resolve_all(now, terms);
        Arc::make_mut(&mut self.shelf).seal();
        (self.pipeline, self.since) =
            (Pipeline::new(terms.spec.stages.clone()), terms.spec.delivery.start.since());
    }

    /// Ends the windows that are open.
    pub fn flush(&mut self, terms: Terms<'_>) {
        self.run(terms, None, Pipeline::flush);
    }

    fn run<T>(
        &mut self,
        terms: Terms<'_>,
        shed: Option<Shed>,
        step: impl FnOnce(&mut Pipeline, &mut Catalog, &mut Columns, &mut Report) -> T,
    ) -> T {
        let mut report = Report::default();
        if terms.min_severity.is_none() {
            self.pipeline.keep_samples();
        }
        let outcome = step(&mut self.pipeline, &mut self.catalog, &mut self.columns, &mut report);
        for sample in self.pipeline.take_samples() {
            Arc::make_mut(&mut self.shelf).add(sample);
        }
        if terms.min_severity.is_some() {
            report.findings.alerts.into_iter().for_each(|alert| self.tell(alert, terms));
        } else {
            let before = self.readings.len();
            for run in self.columns.runs() {
                let kept = run
                    .readings()
                    .filter_map(|reading| shed.map_or(Some(reading), |shed| shed.draw(reading)));
                self.readings.extend(kept.map(|reading| (run.series, reading)));
            }
            self.losses.add("thinned", report.left_out, None);
            self.losses.add("shed", (before + self.columns.len() - self.readings.len()) as u64, None);
        }
        self.columns.clear();
        outcome
    }

    /// Queues a revision if the destination wants it. One that has heard of an alert hears it to its end.
    pub fn tell(&mut self, alert: Alert, terms: Terms<'_>) {
        let is_wanted = terms.min_severity.is_some_and(|least| alert.severity >= least)
            && alert.revised >= self.since
            && terms.takes_alert(&alert);
        if alert.is_silenced || !(is_wanted || self.firing.contains_key(&alert.id)) {
            return;
        }
        let earlier = if alert.is_firing() {
            self.firing.insert(alert.id, alert.clone())
        } else {
            self.firing.remove(&alert.id)
        };
        self.alerts.push_back(Notice { alert, earlier_severity: earlier.map(|earlier| earlier.severity) });
    }

    /// For when nothing will tell of these alerts again.
    pub fn resolve_all(&mut self, now: Millis, terms: Terms<'_>) {
        for alert in self.firing.clone().into_values() {
            self.tell(alert.resolved(now), terms);
        }
    }

    /// Queues again the alerts that still fire.
    pub fn remind(&mut self) {
        self.alerts.extend(
            self.firing.values().map(|alert| Notice { alert: alert.clone(), earlier_severity: None }),
        );
    }

    /// Readings or alerts that wait for the destination.
    pub fn waiting(&self) -> usize {
        self.readings.len() + self.alerts.len()
    }

    /// The first of them, of which there must be so many.
    pub fn load(&mut self, count: usize) -> Load<'_> {
        let (readings, alerts) = (self.readings.make_contiguous(), self.alerts.make_contiguous());
        let (readings, alerts) =
            (readings.get(..count).unwrap_or_default(), alerts.get(..count).unwrap_or_default());
        Load { catalog: &self.catalog, readings, alerts }
    }

    pub fn settle(&mut self, count: usize) {
        self.readings.drain(..count.min(self.readings.len()));
        self.alerts.drain(..count.min(self.alerts.len()));
    }
}

impl Shed {
    /// Outliers all pass with the weight that they have, so totals stay unbiased.
    fn draw(self, reading: Reading) -> Option<Reading> {
        if reading.flags.contains(Flags::OUTLIER) {
            return Some(reading);
        }
        (fastrand::f64() < self.keep).then(|| reading.times(1.0 / self.keep))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_for_one_channel_hears_of_the_alerts_that_stand_for_all() {
        let spec = Spec::parse("source = { meter = 'flat-*', channel = 'pow?r*' }").unwrap();
        let terms = Terms { spec: &spec, min_severity: Some(Severity::Warning) };
        let one = |meter: &str| Scope::Meter(meter.into());
        let many = |meter: &str| Scope::Many { subject: "pi".into(), meters: vec![meter.into()] };
        for (kind, scope, channel, is_taken) in [
            (AlertKind::Spike, one("flat-1"), "power", true),
            (AlertKind::Spike, one("flat-1"), "voltage", false),
            (AlertKind::Dropout, many("flat-1"), "meters", true),
            (AlertKind::Dropout, many("shop"), "meters", false),
            (AlertKind::Offline, one("flat-1"), "device", true),
            (AlertKind::Offline, one("shop"), "device", false),
        ] {
            let alert = Alert::warning(kind, scope, channel, 0, String::new());
            assert_eq!(terms.takes_alert(&alert), is_taken, "{alert:?}");
        }
    }
}
