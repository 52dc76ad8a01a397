//! Hides alerts behind one that covers them: those of a meter's other channels, or of a group's many meters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, AlertKind, HOUR, MINUTE, Millis, Scope, Severity};

use super::census::{Census, FLEET};

/// Problems that start this close together have one cause.
const TOGETHER: Millis = 30 * MINUTE;
/// What a cover hid gets its own alert if it outlasts the cover by this much.
const GRACE: Millis = HOUR;

/// A meter or a group, a kind, and when the problem began.
type Cause = (Arc<str>, AlertKind, Millis);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Folds {
    /// Each firing alert of a meter that users have heard of.
    shown: BTreeMap<Cause, (AlertId, Severity)>,
    /// The meters that a cause has hit, by group, until they are enough for an outage.
    hit: BTreeMap<Cause, BTreeSet<Arc<str>>>,
    outages: BTreeMap<Cause, Outage>,
    hidden: HashMap<AlertId, Hidden>,
    /// By cover: what it has hidden. Some may have resolved or found another cover since.
    behind: HashMap<AlertId, HashSet<AlertId>>,
    /// When hidden alerts lose their cover.
    uncovered: BTreeSet<(Millis, AlertId)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Hidden {
    alert: Alert,
    cover: AlertId,
}

/// Many meters of one group that went dark together.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Outage {
    alert: Alert,
    meters: BTreeSet<Arc<str>>,
    dark: BTreeSet<Arc<str>>,
}

fn near<'a, T>(causes: &'a BTreeMap<Cause, T>, name: &Arc<str>, alert: &Alert) -> Option<(&'a Cause, &'a T)> {
    causes
        .range(
            (name.clone(), alert.kind, alert.start - TOGETHER)
                ..=(name.clone(), alert.kind, alert.start + TOGETHER),
        )
        .next()
}

fn cause(name: &Arc<str>, alert: &Alert) -> Cause {
    (name.clone(), alert.kind, alert.start)
}

/// The group, if the alert is one that an outage would cause.
fn group<'a>(alert: &Alert, census: &'a Census) -> Option<(&'a Arc<str>, usize)> {
    let Scope::Meter(meter) = &alert.scope else { return None };
    census.group(meter).filter(|_| matches!(alert.kind, AlertKind::Dropout | AlertKind::Silent))
}

impl Folds {
    /// Takes the revisions of one instant.
    pub fn take(&mut self, alerts: Vec<Alert>, census: &Census, news: &mut Vec<Alert>) {
        let Some(now) = alerts.first().map(|alert| alert.revised) else { return };
        for alert in alerts.iter().filter(|alert| alert.is_firing() && alert.revision == 1) {
            self.gather(alert, census);
        }
        for outage in self.outages.values_mut().filter(|outage| outage.alert.revision == 0) {
            news.push(outage.revise());
        }
        for alert in alerts {
            self.route(alert, census, news);
        }
        // Once most are back it is no outage any more, and the rest have problems of their own.
        let ended: Vec<_> =
            self.outages.extract_if(.., |_, outage| 2 * outage.dark.len() < outage.meters.len()).collect();
        for (_, mut outage) in ended {
            (outage.alert.end, outage.alert.revised) = (Some(now), now);
            self.uncover(outage.alert.id, now);
            news.push(outage.revise());
        }
    }

    fn gather(&mut self, alert: &Alert, census: &Census) {
        let Some((group, size)) = group(alert, census) else { return };
        let meter = alert.scope.name().clone();
        if let Some(outage) = near(&self.outages, group, alert)
            .map(|(cause, _)| cause.clone())
            .and_then(|cause| self.outages.get_mut(&cause))
        {
            outage.meters.insert(meter.clone());
            outage.dark.insert(meter);
            return;
        }
        let cause =
            near(&self.hit, group, alert).map_or_else(|| cause(group, alert), |(cause, _)| cause.clone());
        let meters = self.hit.entry(cause.clone()).or_default();
        meters.insert(meter);
        // In a large group, some always fail together by chance.
        let topic = (group.clone(), alert.kind, Millis::MIN)..=(group.clone(), alert.kind, Millis::MAX);
        if meters.len() >= FLEET.max(size.isqrt()) && self.outages.range(topic).next().is_none() {
            let meters = self.hit.remove(&cause).unwrap_or_default();
            self.outages.insert(cause.clone(), Outage::new(&cause, meters, alert.revised));
        }
    }

    fn route(&mut self, alert: Alert, census: &Census, news: &mut Vec<Alert>) {
        let Scope::Meter(meter) = alert.scope.clone() else { return news.push(alert) };
        let outage = group(&alert, census).and_then(|(group, _)| {
            if !alert.is_firing() {
                self.forget_hit(group, &meter, &alert);
            }
            let cause = near(&self.outages, group, &alert)?.0.clone();
            self.outages.get_mut(&cause).filter(|outage| outage.meters.contains(&meter))
        });
        let mut cover = None;
        if let Some(outage) = outage {
            if !alert.is_firing() {
                outage.dark.remove(&meter);
            } else if alert.severity > outage.alert.severity {
                (outage.alert.severity, outage.alert.revised) = (alert.severity, alert.revised);
                news.push(outage.revise());
            }
            cover = Some(outage.alert.id);
        }
        let was_hidden = self.hidden.remove(&alert.id);
        if was_hidden.is_some() && !alert.is_firing() {
            return;
        }
        let sibling = near(&self.shown, &meter, &alert)
            .map(|(_, shown)| *shown)
            .filter(|_| alert.kind != AlertKind::Limit);
        let sibling = sibling.filter(|&(id, severity)| id != alert.id && severity >= alert.severity);
        let may_hide = alert.is_firing() && (was_hidden.is_some() || alert.revision == 1);
        match cover.or(sibling.map(|(id, _)| id)).filter(|_| may_hide) {
            Some(cover) => self.hide(alert, cover),
            None => self.show(alert, news),
        }
    }

    fn forget_hit(&mut self, group: &Arc<str>, meter: &str, alert: &Alert) {
        let Some(cause) = near(&self.hit, group, alert).map(|(cause, _)| cause.clone()) else { return };
        if self.hit.get_mut(&cause).is_some_and(|meters| meters.remove(meter) && meters.is_empty()) {
            self.hit.remove(&cause);
        }
    }

    fn show(&mut self, alert: Alert, news: &mut Vec<Alert>) {
        let cause = cause(alert.scope.name(), &alert);
        if alert.is_firing() {
            let shown = self.shown.entry(cause).or_insert((alert.id, alert.severity));
            if shown.0 == alert.id {
                shown.1 = alert.severity;
            }
        } else if self.shown.get(&cause).is_some_and(|(id, _)| *id == alert.id) {
            self.shown.remove(&cause);
            self.uncover(alert.id, alert.revised);
        }
        news.push(alert);
    }

    fn hide(&mut self, alert: Alert, cover: AlertId) {
        self.behind.entry(cover).or_default().insert(alert.id);
        self.hidden.insert(alert.id, Hidden { alert, cover });
    }

    fn uncover(&mut self, cover: AlertId, now: Millis) {
        let behind = self.behind.remove(&cover).into_iter().flatten();
        let behind = behind.filter(|id| self.hidden.get(id).is_some_and(|hidden| hidden.cover == cover));
        self.uncovered.extend(behind.map(|id| (now + GRACE, id)));
    }

    pub fn advance(&mut self, now: Millis, news: &mut Vec<Alert>) {
        while let Some((due, id)) = self.uncovered.first().copied().filter(|(due, _)| *due <= now) {
            self.uncovered.pop_first();
            if let Some(Hidden { alert, .. }) = self.hidden.remove(&id) {
                let alert = Alert { raised: due, revised: due, ..alert };
                match near(&self.shown, alert.scope.name(), &alert).map(|(_, (cover, _))| *cover) {
                    Some(cover) => self.hide(alert, cover),
                    None => self.show(alert, news),
                }
            }
        }
    }
}

impl Outage {
    fn new((group, kind, start): &Cause, meters: BTreeSet<Arc<str>>, now: Millis) -> Outage {
        let scope = Scope::Many { subject: group.clone(), meters: Vec::new() };
        // Named after a meter, since the same readings have another group on the command line.
        let id = AlertId::of(&[meters.first().map_or("", |meter| meter), "outage", kind.name()], *start);
        let alert = Alert {
            id,
            revision: 0,
            raised: now,
            revised: now,
            ..Alert::warning(*kind, scope, "meters", *start, String::new())
        };
        Outage { alert, dark: meters.clone(), meters }
    }

    fn revise(&mut self) -> Alert {
        let what = if self.alert.kind == AlertKind::Silent {
            "stopped reporting"
        } else {
            "dropped to almost nothing"
        };
        let some: Vec<&str> = self.meters.iter().take(3).map(|meter| &**meter).collect();
        let more = if self.meters.len() > some.len() { " and others" } else { "" };
        self.alert.message =
            format!("{} meters {what} together: {}{more}", self.meters.len(), some.join(", "));
        self.alert.scope = Scope::Many {
            subject: self.alert.scope.name().clone(),
            meters: self.meters.iter().cloned().collect(),
        };
        self.alert.revision += 1;
        self.alert.clone()
    }
}
