//! Detection on the grid as it was at the time of each reading.
//!
//! Each partition keeps a `tally` of its meters. At home, `outages` and `balances` judge those by event time. An alert
//! that the grid may explain waits for a while first, for its neighbours' readings and for a record of switching.

mod area;
mod balances;
mod climb;
mod explanation;
mod losses;
mod meter;
mod outages;
mod suspects;
mod switching;
mod tally;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, AlertKind, DAY, HOUR, Millis, Scope, Severity};

use self::balances::Balances;
use self::climb::TOGETHER;
use self::explanation::{is_deep, is_of_load, is_of_supply};
use self::meter::{Meter, Sign, Spell};
use self::outages::{Outages, Verdicts};
use self::switching::split_overdue;
pub use self::tally::{Account, Tallies};
use crate::{Grids, Kind, Moment, Node, Tracer};

/// Days of energy are kept for meters that are late: this many over all meters, and for each within these bounds.
const METER_DAYS: usize = 200_000;
const DAYS_EACH: (usize, usize) = (8, 400);
/// With more waiting, the oldest wait no longer.
const MAX_WAITING: usize = 4_000_000;
/// A spell waits for its neighbours until readings are this far past its start, and at most so many times.
const ALL_HAVE_TOLD: Millis = 4 * HOUR;
const MAX_TURNS: u8 = 60;

type Meters = HashMap<Arc<str>, Meter>;

/// The same calls give the same alerts. Each returns those that users may hear of now.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Watch {
    meters: Meters,
    outages: Outages,
    balances: Balances,
    /// Alerts that wait or are hidden.
    held: BTreeMap<AlertId, Held>,
    /// Each with the clock at its arrival. The clock runs only while something waits.
    waiting: VecDeque<(Millis, Task)>,
    clock: Millis,
    /// By meter: the start of a spell that waits for its neighbours' readings, as its alerts then do.
    put_off: BTreeMap<Arc<str>, Millis>,
    /// The start of the earliest spell that waits.
    needed: Option<Millis>,
    /// The event time that the latest delivery reached.
    newest: Millis,
    is_sweep_waiting: bool,
    #[serde(skip)]
    tracer: Tracer,
}

#[derive(Debug, Serialize, Deserialize)]
struct Held {
    revisions: Vec<Alert>,
    is_hidden: bool,
}

/// Those that fall due together are done in this order.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Task {
    /// A spell's start, its meter, and how often it has been put off.
    Investigate(Millis, Arc<str>, u8),
    Decide(AlertId),
    /// Look for hidden alerts that have outlasted what hid them.
    Sweep,
}

struct Scene<'a> {
    grids: &'a Grids,
    meters: &'a mut Meters,
    tracer: &'a mut Tracer,
}

/// Where a meter is at some time: in the first grid by name that has it then.
struct Site<'a> {
    name: &'a str,
    grid: Moment<'a>,
    vertex: Node,
}

impl<'a> Site<'a> {
    fn of(grids: &'a Grids, meter: &str, time: Millis) -> Option<Site<'a>> {
        grids.iter().find_map(|(name, network)| {
            let grid = network.at(time);
            Some(Site { name, grid, vertex: grid.place(meter)? })
        })
    }

    fn may_be_feeder(&self) -> bool {
        !matches!(self.grid.kind(self.vertex), Some(Kind::Load | Kind::Generator))
    }
}

/// Such as `line LINE25 (line/24)`.
fn title(grid: Moment<'_>, node: Node) -> String {
    let (kind, id) = (grid.kind(node).map_or("element", Kind::name), grid.network.id(node));
    grid.name(node)
        .filter(|name| name != id)
        .map_or(format!("{kind} {id}"), |name| format!("{kind} {name} ({id})"))
}

fn meters_of(alert: &Alert) -> &[Arc<str>] {
    match &alert.scope {
        Scope::Meter(meter) => std::slice::from_ref(meter),
        Scope::Many { meters, .. } => meters,
    }
}

/// Those of the alert's meters that were on a grid when it began.
fn sites<'a>(grids: &'a Grids, alert: &'a Alert) -> impl Iterator<Item = (&'a Arc<str>, Site<'a>)> {
    meters_of(alert).iter().filter_map(|meter| Some((meter, Site::of(grids, meter, alert.start)?)))
}

impl Watch {
    /// Takes what came of one delivery, before any correlator has seen it.
    pub fn hear(
        &mut self,
        grids: &Grids,
        accounts: Vec<Account>,
        alerts: Vec<Alert>,
        retired: &[Arc<str>],
    ) -> Vec<Alert> {
        let (mut news, mut found, mut heard, mut advanced) =
            (Vec::new(), Vec::new(), BTreeSet::new(), BTreeSet::new());
        let newest = accounts.iter().map(|account| account.newest).max().unwrap_or(self.newest);
        for account in
            accounts.into_iter().filter(|account| grids.values().any(|grid| grid.knows(&account.meter)))
        {
            let name = account.meter.clone();
            let meter = self.meters.entry(name.clone()).or_default();
            if meter.newest().map(|time| time.div_euclid(DAY)) != Some(account.newest.div_euclid(DAY)) {
                advanced.insert(name.clone());
            }
            meter
                .take(account)
                .into_iter()
                .for_each(|start| self.wait(Task::Investigate(start, name.clone(), 0)));
            heard.insert(name);
        }
        for alert in alerts {
            self.note_spells(grids, &alert, &mut heard);
            let may_be_explained = |(_, site): (_, Site<'_>)| {
                is_of_supply(alert.kind) || (is_of_load(alert.kind) && site.may_be_feeder())
            };
            let waits = sites(grids, &alert).any(may_be_explained);
            self.take(alert, waits, &mut news);
        }
        let Watch { meters, balances, tracer, .. } = self;
        balances.advance(&mut Scene { grids, meters, tracer }, &advanced, &mut found);
        let days = (METER_DAYS / meters.len().max(1)).clamp(DAYS_EACH.0, DAYS_EACH.1);
        for name in &heard {
            meters
                .get_mut(name)
                .into_iter()
                .for_each(|meter| meter.forget(days, self.needed.unwrap_or(Millis::MAX)));
        }
        for name in retired {
            meters.remove(name);
            found.extend(balances.retire(name));
            heard.insert(name.clone());
        }
        found.into_iter().for_each(|alert| self.take(alert, true, &mut news));
        self.outages.follow(&heard, &self.meters);
        self.outages.review(&mut news);
        if std::mem::replace(&mut self.newest, newest).div_euclid(HOUR) != newest.div_euclid(HOUR) {
            self.plan_sweep();
        }
        news
    }

    /// Call it when a grid has a new version.
    pub fn reconsider(&mut self, grids: &Grids) -> Vec<Alert> {
        let (Watch { meters, outages, tracer, .. }, mut news) = (&mut *self, Vec::new());
        outages.reconsider(&mut Scene { grids, meters, tracer }, &mut news);
        self.plan_sweep();
        news
    }

    /// While it is true, time must [`pass`](Self::pass).
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Lets so much of the wall clock pass, and decides on all that has waited for `patience`.
    pub fn pass(&mut self, grids: &Grids, time: Millis, patience: Millis) -> Vec<Alert> {
        self.clock += time;
        let due = self.waiting.partition_point(|(since, _)| since + patience <= self.clock);
        let due = due.max(self.waiting.len().saturating_sub(MAX_WAITING));
        let mut tasks: Vec<_> = self.waiting.drain(..due).map(|(_, task)| task).collect();
        tasks.sort();
        let (spells, rest) =
            tasks.split_at(tasks.partition_point(|task| matches!(task, Task::Investigate(..))));
        let (mut news, mut verdicts) = (Vec::new(), Verdicts::default());
        for task in spells {
            if let Task::Investigate(start, name, turns) = task {
                self.investigate(grids, name, *start, *turns, &mut verdicts, &mut news);
            }
        }
        self.outages.review(&mut news);
        for task in rest {
            match task {
                Task::Decide(id) => self.decide(grids, *id, &mut news),
                _ => self.sweep(grids),
            }
        }
        if !spells.is_empty() {
            let start =
                |task: &Task| if let Task::Investigate(start, ..) = task { Some(*start) } else { None };
            self.needed = self.waiting.iter().filter_map(|(_, task)| start(task)).min();
        }
        news
    }

    fn investigate(
        &mut self,
        grids: &Grids,
        name: &Arc<str>,
        start: Millis,
        turns: u8,
        verdicts: &mut Verdicts,
        news: &mut Vec<Alert>,
    ) {
        let Watch { meters, outages, tracer, newest, .. } = self;
        let newest = Some(*newest).filter(|&newest| turns < MAX_TURNS && newest < start + ALL_HAVE_TOLD);
        if outages
            .investigate(&mut Scene { grids, meters, tracer }, (name, start), newest, verdicts, news)
            .is_some()
        {
            self.put_off.insert(name.clone(), start);
            self.wait(Task::Investigate(start, name.clone(), turns + 1));
        } else {
            self.put_off.remove(name);
        }
    }

    fn wait(&mut self, task: Task) {
        if let Task::Investigate(start, ..) = task {
            self.needed = Some(self.needed.map_or(start, |needed| needed.min(start)));
        }
        self.waiting.push_back((self.clock, task));
    }

    fn plan_sweep(&mut self) {
        if !self.is_sweep_waiting && self.held.values().any(|held| held.is_hidden) {
            self.is_sweep_waiting = true;
            self.wait(Task::Sweep);
        }
    }

    fn note_spells(&mut self, grids: &Grids, alert: &Alert, heard: &mut BTreeSet<Arc<str>>) {
        let (sign, is_telling) = match alert.kind {
            AlertKind::Silent | AlertKind::Offline => (Sign::Unheard(alert.id), true),
            AlertKind::Dropout => (
                Sign::Low(alert.id),
                is_deep(alert) && alert.severity > Severity::Info && alert.raised - alert.start <= TOGETHER,
            ),
            _ => return,
        };
        for (name, site) in sites(grids, alert) {
            let meter = self.meters.entry(name.clone()).or_default();
            // Its gas may stop while its power goes on.
            if alert.kind != AlertKind::Offline
                && meter.channel.as_ref().is_some_and(|own| *own != alert.channel)
            {
                continue;
            }
            let is_own =
                |spell: &Spell| matches!(spell.sign, Sign::Low(id) | Sign::Unheard(id) if id == alert.id);
            let spell = match meter.spells.iter().rposition(is_own) {
                Some(place) => &mut meter.spells[place],
                None => meter.spells.push_back_mut(Spell::new(sign.clone(), alert.start)),
            };
            spell.end = alert.end;
            let has_told = is_telling && spell.told.is_none();
            spell.told = spell.told.or(has_told.then_some(alert.raised));
            if has_told || (alert.revision == 1 && site.may_be_feeder()) {
                self.wait(Task::Investigate(alert.start, name.clone(), 0));
            }
            heard.insert(name.clone());
        }
    }

    /// The later revisions of an alert that has passed do so at once.
    fn take(&mut self, alert: Alert, waits: bool, news: &mut Vec<Alert>) {
        let id = alert.id;
        if !(self.held.contains_key(&id) || (waits && alert.revision == 1 && alert.is_firing())) {
            return news.push(alert);
        }
        let held = self.held.entry(id).or_insert(Held { revisions: Vec::new(), is_hidden: true });
        held.revisions.push(alert);
        if std::mem::take(&mut held.is_hidden) {
            self.wait(Task::Decide(id));
        }
    }

    fn decide(&mut self, grids: &Grids, id: AlertId, news: &mut Vec<Alert>) {
        let Some(Held { revisions, .. }) = self.held.remove(&id) else { return };
        let (Some(last), Watch { meters, balances, tracer, put_off, .. }) = (revisions.last(), &mut *self)
        else {
            return;
        };
        if balances.withdraw(&mut Scene { grids, meters, tracer }, last) {
            return;
        }
        let is_put_off = |name| put_off.get(name).is_some_and(|start| last.raised + TOGETHER >= *start);
        if is_of_supply(last.kind) && sites(grids, last).any(|(name, _)| is_put_off(name)) {
            self.held.insert(id, Held { revisions, is_hidden: false });
            self.wait(Task::Decide(id));
        } else if !self.is_explained(grids, last) {
            news.extend(revisions);
        } else if last.is_firing() {
            self.held.insert(id, Held { revisions, is_hidden: true });
        }
    }

    /// They wait once more, since their resolutions may be on the way.
    fn sweep(&mut self, grids: &Grids) {
        self.is_sweep_waiting = false;
        let mut held = std::mem::take(&mut self.held);
        for (id, Held { revisions, is_hidden }) in held.iter_mut().filter(|(_, held)| held.is_hidden) {
            let Some(last) = revisions.last() else { continue };
            for name in meters_of(last) {
                let Watch { meters, tracer, newest, .. } = self;
                for start in split_overdue(&mut Scene { grids, meters, tracer }, name, *newest) {
                    self.wait(Task::Investigate(start, name.clone(), 0));
                }
            }
            if !self.is_explained(grids, last) {
                *is_hidden = false;
                self.wait(Task::Decide(*id));
            }
        }
        self.held = held;
    }
}
