//! What one partition makes of its own readings. The same records always give the same state and words.

mod adopted;
mod ahead;
mod clashes;
pub mod limits;
pub mod names;
pub mod replays;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_monitor::{Change, Monitor, Testimony};
use wattmesh_protocol::delivery::{Admission, Ledger, Parcel};
use wattmesh_protocol::{Alert, AlertId, Catalog, Columns, Findings, Millis, Run, Scope, Series};
use wattmesh_topology::{Account, Tallies};

use self::adopted::Adopted;
use self::ahead::Ahead;
use self::clashes::Clashes;
use self::names::Names;
use self::replays::{Origin, Replays};
use crate::board::Posted;
use crate::board::census::Census;
use crate::partition::record::Record;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Detection {
    pub agents: BTreeMap<Arc<str>, Agent>,
    pub monitor: Monitor,
    pub replays: Replays,
    pub census: Posted<Census>,
    /// `None` until a grid has a meter.
    pub tallies: Option<Tallies>,
    clashes: Clashes,
    /// Empty at a checkpoint.
    #[serde(skip)]
    delivery: Delivery,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Agent {
    ledger: Ledger,
    adopted: Adopted,
    ahead: Ahead,
    /// Those that were left at its last retirement, and those that it was the first to send since.
    series: usize,
    /// The meters of its findings, which claim names even if they have no series.
    named: BTreeSet<Arc<str>>,
    pub readings: u64,
    pub last_batch: Millis,
}

/// The batches since the last conclusion.
#[derive(Debug, Default)]
struct Delivery {
    agent: Option<Arc<str>>,
    columns: Columns,
    findings: Findings,
    clashes: Vec<Alert>,
}

/// What a partition has to tell the home partition of one delivery or one change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Word {
    /// `None` for a change.
    pub sender: Option<Arc<str>>,
    pub testimony: Testimony,
    /// They are dated by the wall clock, so they pass the correlator by.
    pub clashes: Vec<Alert>,
    pub accounts: Vec<Account>,
    /// They pass it by too.
    pub ahead: Vec<Alert>,
}

impl Detection {
    pub fn admit(&self, agent: &str, parcel: &Parcel) -> Admission {
        self.agents.get(agent).map_or(&Ledger::default(), |agent| &agent.ledger).admit(parcel)
    }

    /// Whose batches wait for [`conclude`](Self::conclude).
    pub fn delivering(&self) -> Option<&Arc<str>> {
        self.delivery.agent.as_ref()
    }

    /// Takes the log's next batch, unpacked. Detection waits for the end of its delivery.
    pub fn take(&mut self, record: &Record, series: Vec<Series>, columns: &Columns, names: &Names) {
        let (Detection { agents, monitor, replays, clashes, delivery, .. }, batch) = (self, &record.batch);
        let monitor = replays.monitor(&record.agent, monitor);
        delivery.agent = Some(record.agent.clone());
        let agent = agents.entry(record.agent.clone()).or_default();
        agent.ledger.record(batch.key, batch.id);
        agent.readings += u64::from(batch.readings);
        agent.last_batch = record.received;
        if Origin::of(&record.agent) == Origin::Backfill {
            return gather_history(
                series,
                columns,
                record.received,
                &mut monitor.catalog,
                &mut delivery.columns,
            );
        }

        let known = monitor.catalog.len();
        for (mut series, run) in series.into_iter().zip(columns.runs()) {
            let (reported, is_thinned) = (series.meter.clone(), series.thinned);
            record.rename(&mut series.meter);
            let owner = names.owner(&reported).unwrap_or(&record.agent);
            delivery.clashes.extend(clashes.note(
                &reported,
                &series.meter,
                &record.agent,
                owner,
                record.received,
            ));
            // Past the catalog's limit, readings are still stored.
            if let Ok(id) = monitor.catalog.intern(series) {
                monitor.catalog[id].thinned = is_thinned;
                delivery.columns.push(Run { series: id, ..run });
            }
        }
        agent.series += monitor.catalog.len() - known;
        agent.named.extend(limits::meters(&batch.findings).cloned());
        let Findings { alerts, outliers } = &mut delivery.findings;
        for alert in &batch.findings.alerts {
            agent.adopted.take(
                (batch.key, alert.id),
                renamed(alert.clone(), |meter| record.rename(meter)),
                alerts,
            );
        }
        if let Some(firing) = batch.roll_call.clone() {
            agent.adopted.call_the_roll(batch.key, firing, alerts);
        }
        for outlier in &batch.findings.outliers {
            record.rename(&mut outliers.push_mut(outlier.clone()).meter);
        }
    }

    pub fn conclude(&mut self) -> Option<Word> {
        let Delivery { agent, columns, findings, clashes } = &mut self.delivery;
        let (agent, Findings { alerts, outliers }) = (agent.take()?, std::mem::take(findings));
        let monitor = self.replays.monitor(&agent, &mut self.monitor);
        match Origin::of(&agent) {
            Origin::Backfill => monitor.train(columns),
            _ => monitor.inspect(&agent, columns, alerts),
        }
        self.census.write().take(&agent, &monitor.catalog, columns, self.agents[&agent].last_batch);
        let tallies = self.tallies.as_mut().filter(|_| Origin::of(&agent) == Origin::Agent);
        let accounts = tallies.map(|tallies| tallies.read(&monitor.catalog, columns)).unwrap_or_default();
        columns.clear();
        let mut testimony = monitor.testify();
        testimony.findings.outliers.splice(..0, outliers);
        Some(Word {
            sender: Some(agent),
            testimony,
            clashes: std::mem::take(clashes),
            accounts,
            ahead: Vec::new(),
        })
    }

    pub fn hear_ahead(&mut self, agent: Arc<str>, mut alerts: Vec<Alert>) -> Word {
        let agent = self.agents.entry(agent).or_default();
        agent.named.extend(alerts.iter().map(|alert| alert.scope.name().clone()));
        agent.ahead.take(&mut alerts, &agent.adopted);
        Word { ahead: alerts, ..Word::default() }
    }

    /// Whether an agent that has caught up would leave alerts behind that it sent ahead.
    pub fn has_overtaken(&self, agent: &str) -> bool {
        self.agents.get(agent).is_some_and(|agent| agent.ahead.has_any_over(&agent.adopted))
    }

    pub fn catch_up(&mut self, agent: &str) -> Option<Word> {
        let Agent { ahead, adopted, .. } = self.agents.get_mut(agent)?;
        Some(Word { ahead: ahead.end(|alert| !adopted.has(alert)), ..Word::default() })
    }

    pub fn change(&mut self, change: Change) -> Word {
        Word { testimony: self.monitor.apply(change, Monitor::testify), ..Word::default() }
    }

    pub fn end_replay(&mut self, replay: &str) {
        self.replays.end(replay);
        self.agents.get_mut(replay).into_iter().for_each(|agent| agent.adopted = Adopted::default());
    }

    /// A series that returns is still in the catalog, so it is never refused. It counts again from the next retirement.
    pub fn retire(&mut self, agent: &Arc<str>, is_gone: impl Fn(&str) -> bool) -> Word {
        let (mut resolved, mut ahead) = (Vec::new(), Vec::new());
        if let Some(agent) = self.agents.get_mut(agent) {
            agent.adopted.retire(&is_gone, &mut resolved);
            ahead = agent.ahead.end(|alert| is_gone(alert.scope.name()));
        }
        self.monitor.inspect(agent, &mut Columns::default(), resolved);
        let testimony = match self.monitor.retire(agent, &is_gone) {
            Some(change) => self.change(change).testimony,
            None => self.monitor.testify(),
        };
        if let Some(Agent { series, named, .. }) = self.agents.get_mut(agent) {
            *series = self.monitor.watched(agent);
            named.retain(|meter| !is_gone(meter));
        }
        Word { testimony, ahead, ..Word::default() }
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

/// An alert about a renamed meter needs an id of its own: the other meter may have the same problem.
pub fn renamed(mut alert: Alert, mut rename: impl FnMut(&mut Arc<str>)) -> Alert {
    match &mut alert.scope {
        Scope::Many { meters, .. } => meters.iter_mut().for_each(rename),
        Scope::Meter(meter) => {
            let reported = meter.clone();
            rename(meter);
            if *meter != reported {
                alert.id = AlertId::of(&[meter, &alert.id.to_string()], alert.start);
                alert.message = alert.message.replacen(&*reported, meter, 1);
            }
        }
    }
    alert
}
