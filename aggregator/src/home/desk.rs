//! The last stop of every alert: acknowledgements, silences, and which revisions the broker hears of.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Acknowledgement, Alert, AlertId, AlertKind, Findings};

use crate::home::silence::Silence;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Desk {
    firing: BTreeMap<(Topic, AlertId), Open>,
    silences: BTreeMap<u64, Silence>,
    last_silence: u64,
    /// The firing alerts that came ahead of a backlog, and whether their own first revision has followed.
    ahead: BTreeMap<AlertId, bool>,
}

pub type Topic = (Arc<str>, Arc<str>, AlertKind);

pub fn topic(alert: &Alert) -> Topic {
    (alert.scope.name().clone(), alert.channel.clone(), alert.kind)
}

#[derive(Debug, Serialize, Deserialize)]
struct Open {
    alert: Alert,
    /// The broker has heard of some revision, so it must hear the last.
    was_published: bool,
}

#[derive(Debug, Default)]
pub struct News {
    pub stored: Vec<Alert>,
    pub published: Findings,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.published.is_empty()
    }
}

impl Desk {
    /// Takes a revision from whoever found the problem.
    pub fn take(&mut self, alert: Alert, news: &mut News) {
        if self.ahead.remove(&alert.id).is_some() {
            let told = self.firing.get(&(topic(&alert), alert.id)).map(|open| &open.alert);
            let is_old = |told: &Alert| alert.revised <= told.revised && alert.severity <= told.severity;
            if alert.is_firing() && told.is_some_and(is_old) {
                self.ahead.insert(alert.id, true);
                return;
            }
        }
        self.revise(alert, None, news);
    }

    /// Takes a copy that has overtaken its batch, or the end of such a copy.
    pub fn take_ahead(&mut self, alert: Alert, news: &mut News) {
        let is_known = self.firing.contains_key(&(topic(&alert), alert.id));
        if alert.is_firing() && !is_known {
            self.ahead.insert(alert.id, false);
            self.revise(Alert { revision: 1, ..alert }, None, news);
        } else if self.ahead.get(&alert.id) == Some(&false) {
            self.ahead.remove(&alert.id);
            self.ahead.extend(alert.is_firing().then_some((alert.id, false)));
            self.revise(alert, None, news);
        }
    }

    pub fn acknowledge(&mut self, id: AlertId, acknowledgement: Acknowledgement, news: &mut News) {
        if let Some(alert) = self.find(id).cloned() {
            self.revise(alert, Some(acknowledgement), news);
        }
    }

    fn revise(&mut self, mut alert: Alert, acknowledgement: Option<Acknowledgement>, news: &mut News) {
        let topic = topic(&alert);
        let mut was_published = false;
        if let Some(open) = self.firing.remove(&(topic.clone(), alert.id)) {
            let has_escalated = alert.is_firing() && alert.severity > open.alert.severity;
            alert.acknowledged = acknowledgement.or(open.alert.acknowledged.filter(|_| !has_escalated));
            alert.revision = open.alert.revision.saturating_add(1);
            was_published = open.was_published;
        }
        alert.is_silenced = (alert.is_firing() || !was_published) && self.is_silenced(&alert);
        news.stored.push(alert.clone());
        news.published.alerts.extend((!alert.is_silenced).then(|| alert.clone()));
        if alert.is_firing() {
            was_published |= !alert.is_silenced;
            self.firing.insert((topic, alert.id), Open { alert, was_published });
        } else if !alert.is_silenced {
            // A resolution clears the topic, which another alert may have taken over.
            let others = self.firing.range((topic.clone(), AlertId(0))..=(topic, AlertId(u64::MAX)));
            let heard = others.map(|(_, open)| &open.alert).find(|other| !other.is_silenced);
            news.published.alerts.extend(heard.cloned());
        }
    }

    fn is_silenced(&self, alert: &Alert) -> bool {
        self.silences.values().any(|silence| silence.covers(alert))
    }

    pub fn begin_silence(&mut self, silence: Silence, news: &mut News) {
        self.last_silence = self.last_silence.max(silence.id);
        self.silences.insert(silence.id, silence);
        self.review(news);
    }

    pub fn end_silence(&mut self, id: u64, news: &mut News) {
        self.silences.remove(&id);
        self.review(news);
    }

    /// Revises the alerts that have come under a silence, or out of one.
    fn review(&mut self, news: &mut News) {
        let firing = self.firing.values().map(|open| &open.alert);
        let changed: Vec<_> =
            firing.filter(|alert| alert.is_silenced != self.is_silenced(alert)).cloned().collect();
        changed.into_iter().for_each(|alert| self.revise(alert, None, news));
    }

    /// Only while it fires.
    pub fn find(&self, id: AlertId) -> Option<&Alert> {
        self.firing.values().map(|open| &open.alert).find(|alert| alert.id == id)
    }

    /// Resolves alerts that no detector will come back to, each as of its last revision.
    pub fn abandon(&mut self, is_over: impl Fn(&Alert) -> bool, news: &mut News) {
        let firing = self.firing.values().map(|open| &open.alert);
        for alert in firing.filter(|alert| is_over(alert)).cloned().collect::<Vec<_>>() {
            let end = alert.revised;
            self.take(alert.resolved(end), news);
        }
    }

    pub fn firing(&self) -> usize {
        self.firing.len()
    }

    pub fn silences(&self) -> impl Iterator<Item = &Silence> {
        self.silences.values()
    }

    pub fn next_silence(&self) -> u64 {
        self.last_silence + 1
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{Scope, Severity, timestamp};

    use super::*;

    fn spike(meter: &str, start: i64) -> Alert {
        Alert::warning(AlertKind::Spike, Scope::Meter(meter.into()), "power", start, String::new())
    }

    fn silence(id: u64, meter: &str) -> Silence {
        let (meter, by, time) = (Some(meter.into()), "ann".into(), timestamp(0));
        Silence { id, meter, channel: None, kind: None, by, comment: None, start: time, end: time }
    }

    fn published(news: News) -> Vec<(i64, bool)> {
        news.published.alerts.iter().map(|alert| (alert.start, alert.is_firing())).collect()
    }

    #[test]
    fn an_acknowledgement_lasts_until_an_escalation() {
        let (mut desk, mut news, alert) = (Desk::default(), News::default(), spike("a", 1));
        desk.take(alert.clone(), &mut news);
        desk.acknowledge(alert.id, Acknowledgement { by: "ann".into(), at: 2 }, &mut news);
        desk.take(Alert { revision: 2, ..alert.clone() }, &mut news);
        desk.take(Alert { revision: 3, severity: Severity::Critical, ..alert }, &mut news);
        let heard = news.published.alerts.iter().map(|alert| (alert.revision, alert.acknowledged.is_some()));
        assert!(heard.eq([(1, false), (2, true), (3, true), (4, false)]));
    }

    #[test]
    fn an_alert_stays_silenced_until_the_last_silence_that_covers_it_ends() {
        let (mut desk, mut news) = (Desk::default(), News::default());
        desk.begin_silence(silence(1, "a*"), &mut news);
        desk.begin_silence(silence(2, "*b"), &mut news);
        desk.take(spike("ab", 1), &mut news);
        desk.take(spike("ac", 2), &mut news);
        desk.end_silence(1, &mut news);
        desk.end_silence(2, &mut news);
        assert_eq!(published(news), [(2, true), (1, true)]);
    }

    #[test]
    fn an_alert_that_came_ahead_fires_once_and_ends_once_whether_or_not_its_batch_follows() {
        let (mut desk, mut news) = (Desk::default(), News::default());
        let [followed, folded] = [spike("a", 1), spike("b", 2)];
        [&followed, &folded].into_iter().for_each(|alert| desk.take_ahead(alert.clone(), &mut news));
        desk.take(followed.clone(), &mut news);
        [&followed, &folded]
            .into_iter()
            .for_each(|alert| desk.take_ahead(alert.clone().resolved(3), &mut news));
        desk.take(followed.resolved(4), &mut news);
        assert_eq!(published(news), [(1, true), (2, true), (2, false), (1, false)]);
        assert!(desk.firing.is_empty() && desk.ahead.is_empty());
    }

    #[test]
    fn a_late_resolution_leaves_the_topic_to_the_alert_that_fires_on_it() {
        let (mut desk, mut news) = (Desk::default(), News::default());
        desk.take(spike("a", 5), &mut news);
        desk.take(spike("a", 1).resolved(2), &mut news);
        assert_eq!(news.stored.len(), 2);
        assert_eq!(published(news), [(5, true), (1, false), (5, true)]);
    }
}
