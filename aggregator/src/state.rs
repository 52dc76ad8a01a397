//! All that follows from the log. Applying the same records always gives the same state and news.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_analytics::Report;
use wattmesh_monitor::Monitor;
use wattmesh_protocol::delivery::{Admission, Ledger, Parcel};
use wattmesh_protocol::{Alert, AlertId, Catalog, Columns, Findings, Millis, Run, Scope, Series};

use crate::adopted::Adopted;
use crate::clashes::Clashes;
use crate::control::Order;
use crate::desk::{Desk, News};
use crate::names::Names;
use crate::record::{Event, Record};
use crate::replays::{self, Origin, Replays};
use crate::roster::Roster;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub agents: BTreeMap<Arc<str>, Agent>,
    pub monitor: Monitor,
    pub roster: Roster,
    pub desk: Desk,
    pub replays: Replays,
    clashes: Clashes,
    /// Empty at a checkpoint.
    #[serde(skip)]
    delivery: Delivery,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Agent {
    ledger: Ledger,
    adopted: Adopted,
    pub readings: u64,
    pub last_batch: Millis,
}

/// The batches since the last [`Event::Delivered`].
#[derive(Debug, Default)]
struct Delivery {
    agent: Option<Arc<str>>,
    columns: Columns,
    findings: Findings,
}

impl State {
    pub fn admit(&self, agent: &str, parcel: &Parcel) -> Admission {
        self.agents.get(agent).map_or(&Ledger::default(), |agent| &agent.ledger).admit(parcel)
    }

    pub fn is_mid_delivery(&self) -> bool {
        self.delivery.agent.is_some()
    }

    /// Takes the log's next batch, unpacked. Detection waits for the end of its delivery.
    pub fn take(&mut self, record: &Record, series: Vec<Series>, columns: &Columns, names: &Names) -> News {
        let (batch, mut news) = (&record.batch, News::default());
        // Damage has taken the end of the last one.
        if self.delivery.agent.as_ref().is_some_and(|agent| *agent != record.agent) {
            self.conclude(&mut news);
        }
        let State { agents, monitor, desk, replays, clashes, delivery, .. } = self;
        let monitor = replays.monitor(&record.agent, monitor);
        delivery.agent = Some(record.agent.clone());
        let agent = agents.entry(record.agent.clone()).or_default();
        agent.ledger.record(batch.key, batch.id);
        agent.readings += u64::from(batch.readings);
        agent.last_batch = record.received;
        if Origin::of(&record.agent) == Origin::Backfill {
            gather_history(series, columns, record.received, &mut monitor.catalog, &mut delivery.columns);
            return news;
        }

        for (mut series, run) in series.into_iter().zip(columns.runs()) {
            let (reported, is_thinned) = (series.meter.clone(), series.thinned);
            record.rename(&mut series.meter);
            let owner = names.owner(&reported).unwrap_or(&record.agent);
            if let Some(alert) = clashes.note(&reported, &series.meter, &record.agent, owner, record.received)
            {
                desk.take(alert, &mut news);
            }
            // Past the catalog's limit, readings are still stored.
            if let Ok(id) = monitor.catalog.intern(series) {
                monitor.catalog[id].thinned = is_thinned;
                delivery.columns.push(Run { series: id, ..run });
            }
        }
        let Findings { alerts, outliers } = &mut delivery.findings;
        for alert in &batch.findings.alerts {
            agent.adopted.take((batch.key, alert.id), renamed(alert.clone(), record), alerts);
        }
        if let Some(firing) = batch.roll_call.clone() {
            agent.adopted.call_the_roll(batch.key, firing, alerts);
        }
        for outlier in &batch.findings.outliers {
            record.rename(&mut outliers.push_mut(outlier.clone()).meter);
        }
        news
    }

    /// `order` is the one that an [`Event::Ordered`] stands for.
    pub fn apply(&mut self, event: Event, order: Option<Order>) -> News {
        let mut news = News::default();
        match event {
            Event::Delivered => self.conclude(&mut news),
            Event::Changed(change) => announce(self.monitor.apply(change), &mut self.desk, &mut news),
            Event::Sighted(sighting) => {
                let alert = self.roster.apply(sighting, &self.monitor);
                alert.into_iter().for_each(|alert| self.desk.take(alert, &mut news));
            }
            Event::ReplayEnded(replay) => {
                self.replays.end(&replay);
                self.agents.get_mut(&replay).into_iter().for_each(|agent| agent.adopted = Adopted::default());
                self.desk.abandon(|alert| replays::is_of(&replay, alert.scope.name()), &mut news);
            }
            Event::Ordered => order.into_iter().for_each(|order| self.obey(order, &mut news)),
        }
        news
    }

    fn conclude(&mut self, news: &mut News) {
        let Delivery { agent, columns, findings } = &mut self.delivery;
        let Some(agent) = agent.take() else { return };
        news.published.outliers.append(&mut findings.outliers);
        let monitor = self.replays.monitor(&agent, &mut self.monitor);
        match Origin::of(&agent) {
            Origin::Backfill => monitor.train(columns),
            _ => monitor.inspect(&agent, columns, std::mem::take(&mut findings.alerts)),
        }
        columns.clear();
        announce(monitor.conclude(), &mut self.desk, news);
    }

    fn obey(&mut self, order: Order, news: &mut News) {
        match order {
            Order::Acknowledge(id, acknowledgement) => self.desk.acknowledge(id, acknowledgement, news),
            Order::Silence(silence) => self.desk.begin_silence(silence, news),
            Order::EndSilence(id) => self.desk.end_silence(id, news),
            Order::RetireMeter { agent, meter } => self.retire(&agent, |name| *name == *meter, news),
            Order::RetireAgent { agent, now } => {
                self.roster.retire(&agent, now).into_iter().for_each(|alert| self.desk.take(alert, news));
                self.retire(&agent, |_| true, news);
            }
        }
    }

    fn retire(&mut self, agent: &Arc<str>, is_gone: impl Fn(&str) -> bool, news: &mut News) {
        let mut resolved = Vec::new();
        self.agents
            .get_mut(agent)
            .into_iter()
            .for_each(|agent| agent.adopted.retire(&is_gone, &mut resolved));
        self.monitor.inspect(agent, &mut Columns::default(), resolved);
        let report = match self.monitor.retire(agent, is_gone) {
            Some(change) => self.monitor.apply(change),
            None => self.monitor.conclude(),
        };
        announce(report, &mut self.desk, news);
    }
}

/// A known series stays as its agent describes it, and a date in the future would make all its readings late.
fn gather_history(
    series: Vec<Series>,
    columns: &Columns,
    now: Millis,
    catalog: &mut Catalog,
    out: &mut Columns,
) {
    for (series, run) in series.into_iter().zip(columns.runs()) {
        if let Some(id) = catalog.find(&series).or_else(|| catalog.intern(series).ok()) {
            run.readings().filter(|reading| reading.time <= now).for_each(|reading| out.add(reading));
            out.end_run(id);
        }
    }
}

fn announce(Report { findings, .. }: Report, desk: &mut Desk, news: &mut News) {
    findings.alerts.into_iter().for_each(|alert| desk.take(alert, news));
    news.published.outliers.extend(findings.outliers);
}

/// An alert about a renamed meter needs an id of its own: the other meter may have the same problem.
fn renamed(mut alert: Alert, record: &Record) -> Alert {
    match &mut alert.scope {
        Scope::Many { meters, .. } => meters.iter_mut().for_each(|meter| record.rename(meter)),
        Scope::Meter(meter) => {
            let reported = meter.clone();
            record.rename(meter);
            if *meter != reported {
                alert.id = AlertId::of(&[meter, &alert.id.to_string()], alert.start);
                alert.message = alert.message.replacen(&*reported, meter, 1);
            }
        }
    }
    alert
}
