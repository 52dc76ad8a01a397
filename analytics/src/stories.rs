//! One alert for one problem, however many detectors and tiers see it.
//!
//! Alerts on one series that overlap in time and point the same way are one story. It has the id and
//! the kind of the first, the highest severity of any, and it resolves with the last.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, AlertKind, Millis, Scope, Severity, sort};

/// By meter and channel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stories(HashMap<(Arc<str>, Arc<str>), Vec<Story>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Story {
    alert: Alert,
    open: Vec<AlertId>,
    /// Of those that have resolved: the latest end, and the length of the longest.
    end: Millis,
    longest: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Up,
    Down,
    Flat,
    Apart(AlertKind),
}

fn way(alert: &Alert) -> Way {
    match alert.kind {
        AlertKind::Spike | AlertKind::Surge | AlertKind::LeftOn => Way::Up,
        AlertKind::Dropout | AlertKind::UnderReading | AlertKind::ExportStopped => Way::Down,
        AlertKind::Limit if alert.value > alert.expected => Way::Up,
        AlertKind::Limit => Way::Down,
        AlertKind::Stuck => Way::Flat,
        kind => Way::Apart(kind),
    }
}

impl Story {
    fn takes(&self, alert: &Alert) -> bool {
        let same_way = match (way(&self.alert), way(alert)) {
            // A meter that freezes during a slow change of level has a second problem.
            (Way::Up | Way::Down, Way::Flat) => {
                let is_slow =
                    matches!(self.alert.kind, AlertKind::Surge | AlertKind::LeftOn | AlertKind::UnderReading);
                !is_slow || self.alert.start >= alert.start
            }
            (Way::Flat, Way::Up | Way::Down) => true,
            (mine, theirs) => mine == theirs,
        };
        // Whoever set a limit listens on its topic. And a topic has room for one alert.
        (same_way && alert.kind != AlertKind::Limit) || alert.kind == self.alert.kind
    }

    /// Says whether users should hear of it.
    fn absorb(&mut self, part: Alert) -> bool {
        let told = &mut self.alert;
        let is_more_extreme =
            if way(told) == Way::Down { part.value < told.value } else { part.value > told.value };
        if is_more_extreme && part.value.is_some() && part.unit == told.unit && way(&part) == way(told) {
            told.value = part.value;
        }
        let is_worse = part.severity > told.severity;
        if is_worse {
            if told.severity == Severity::Info {
                told.raised = part.revised;
            }
            (told.severity, told.message) = (part.severity, part.message.clone());
        }
        if let Some(end) = part.end {
            self.open.retain(|id| *id != part.id);
            self.end = self.end.max(end);
            if end - part.start >= self.longest {
                (self.longest, told.message) = (end - part.start, part.message);
            }
            told.end = self.open.is_empty().then_some(self.end);
        } else if !self.open.contains(&part.id) {
            self.open.push(part.id);
        }
        let is_news = is_worse || self.open.is_empty();
        if is_news {
            (told.revision, told.revised) = (told.revision + 1, part.revised.max(told.revised));
        }
        is_news
    }
}

impl Stories {
    /// Takes revisions from detectors, and adds those of the stories to `news`.
    pub fn tell(&mut self, mut parts: Vec<Alert>, news: &mut Vec<Alert>) {
        // One order, whichever tier found what. At one instant a problem passes from one detector to
        // the next without ending, and a limit comes first so that others can join it. Beyond that the
        // detectors keep their order, in which an agent's come first, so the story has the agent's id.
        fn rank(part: &Alert) -> (Millis, bool, bool, Millis, &str, &str) {
            let is_limit = part.kind == AlertKind::Limit;
            (part.revised, !part.is_firing(), !is_limit, part.start, part.scope.name(), &part.channel)
        }
        sort::by(&mut parts, |a, b| rank(a).cmp(&rank(b)));
        let mut seen = HashSet::default();
        parts.retain(|part| seen.insert((part.id, part.revision)));
        for part in parts {
            let Scope::Meter(meter) = &part.scope else {
                news.push(part);
                continue;
            };
            let key = (meter.clone(), part.channel.clone());
            let stories = self.0.entry(key.clone()).or_default();
            let own = stories.iter().position(|story| story.open.contains(&part.id));
            match own.or_else(|| stories.iter().position(|story| part.is_firing() && story.takes(&part))) {
                Some(index) => {
                    if stories[index].absorb(part) {
                        news.push(stories[index].alert.clone());
                    }
                    stories.retain(|story| !story.open.is_empty());
                }
                None => {
                    if part.is_firing() {
                        stories.push(Story {
                            alert: part.clone(),
                            open: vec![part.id],
                            end: part.start,
                            longest: 0,
                        });
                    }
                    news.push(part);
                }
            }
            if stories.is_empty() {
                self.0.remove(&key);
            }
        }
    }
}
