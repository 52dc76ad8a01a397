//! What one feed makes of the stored stream. It does no I/O and reads no clock.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::{Pipeline, Report, Supply};
use wattmesh_monitor::Change;
use wattmesh_protocol::{
    Alert, AlertId, Catalog, Columns, Flags, Millis, Reading, Run, Scope, SeriesId, Severity,
};

use super::Spec;
use super::spec::{Shed, Start};
use crate::destinations::{Load, Notice};
use crate::detection::replays;
use crate::partition::record::Record;

#[derive(Serialize, Deserialize)]
pub struct Flow {
    pub pipeline: Pipeline,
    catalog: Catalog,
    /// Older readings and alerts are passed over.
    since: Millis,
    /// What the stages have given and the destination does not have yet. It suits any destination,
    /// so one that replaces another goes on with it.
    readings: VecDeque<(SeriesId, Reading)>,
    alerts: VecDeque<Notice>,
    /// The alerts that the destination was last told are firing.
    firing: BTreeMap<AlertId, Alert>,
    /// The delivery that is being read. Empty at a checkpoint.
    #[serde(skip)]
    columns: Columns,
    #[serde(skip)]
    unpacked: Columns,
    /// Readings that stages left out and that were shed, until the feed collects the counts.
    #[serde(skip)]
    pub left_out: (u64, u64),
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

    fn takes(&self, meter: &str, channel: &str) -> bool {
        (self.spec.delivery.replayed || !meter.starts_with(replays::PREFIX))
            && self.spec.source.takes(meter, channel)
    }

    /// An alert about many meters is taken for its subject, or for any of them. With no channel it is about all.
    fn takes_alert(&self, Alert { scope, channel, .. }: &Alert) -> bool {
        let channel =
            if channel.is_empty() { self.spec.source.channel.as_deref().unwrap_or("") } else { channel };
        let meters = if let Scope::Many { meters, .. } = scope { &meters[..] } else { &[] };
        meters.iter().chain([scope.name()]).any(|name| self.takes(name, channel))
    }
}

impl Flow {
    pub fn new(spec: &Spec) -> Flow {
        Flow {
            pipeline: Pipeline::new(spec.stages.clone()),
            catalog: Catalog::default(),
            since: if let Start::Time(time) = spec.delivery.start { time } else { Millis::MIN },
            readings: VecDeque::new(),
            alerts: VecDeque::new(),
            firing: BTreeMap::new(),
            columns: Columns::default(),
            unpacked: Columns::default(),
            left_out: (0, 0),
        }
    }

    /// Adds a batch to the delivery. The stages see it at [`end_delivery`](Self::end_delivery).
    pub fn take(&mut self, record: &Record, terms: Terms<'_>) -> Result<()> {
        let unpacked = &mut self.unpacked;
        if !record.summary.overlaps(&(self.since..Millis::MAX)) {
            return Ok(());
        }
        let all_series = record.batch.block.unpack(unpacked)?;
        if terms.spec.stages.flags_outliers() {
            unpacked.flags.iter_mut().for_each(|flags| flags.remove(Flags::OUTLIER));
        }
        for (mut series, run) in all_series.into_iter().zip(unpacked.runs()) {
            record.rename(&mut series.meter);
            if !terms.takes(&series.meter, &series.channel) {
                continue;
            }
            let is_thinned = series.thinned;
            let id = self.catalog.intern(series)?;
            self.catalog[id].thinned = is_thinned;
            if run.times.iter().all(|time| *time >= self.since) {
                self.columns.push(Run { series: id, ..run });
            } else {
                run.readings()
                    .filter(|reading| reading.time >= self.since)
                    .for_each(|kept| self.columns.add(kept));
                self.columns.end_run(id);
            }
        }
        Ok(())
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
            Change::Plan { .. } | Change::Waited(_) => {}
        }
        report.findings.alerts.into_iter().for_each(|alert| self.tell(alert, terms));
    }

    pub fn retune(&mut self, terms: Terms<'_>) {
        let stages = terms.spec.stages.clone();
        self.run(terms, None, |pipeline, catalog, out, report| pipeline.retune(stages, catalog, out, report));
    }

    /// Ends the windows that are open.
    pub fn flush(&mut self, terms: Terms<'_>) {
        self.run(terms, None, Pipeline::flush);
    }

    fn run(
        &mut self,
        terms: Terms<'_>,
        shed: Option<Shed>,
        step: impl FnOnce(&mut Pipeline, &mut Catalog, &mut Columns, &mut Report),
    ) {
        let mut report = Report::default();
        step(&mut self.pipeline, &mut self.catalog, &mut self.columns, &mut report);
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
            self.left_out.0 += report.left_out;
            self.left_out.1 += (before + self.columns.len() - self.readings.len()) as u64;
        }
        self.columns.clear();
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
