//! The alerts that one agent has raised and not resolved, so that none fires for ever when it loses track.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertId, Key};

use crate::home::desk::{Topic, topic};

/// By what their topic is made of. An agent has one alert at a time on each.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Adopted {
    open: BTreeMap<Topic, Open>,
    weight: usize,
}

/// An alert counts once, and once more for each meter that it lists.
pub fn weight(alert: &Alert) -> usize {
    1 + alert.listed()
}

#[derive(Debug, Serialize, Deserialize)]
struct Open {
    /// As the agent knows it, before any renaming.
    origin: (Key, AlertId),
    alert: Alert,
}

impl Open {
    /// Its true end is unknown, so it ends when it was last heard of.
    fn abandon(self) -> Alert {
        let end = self.alert.revised;
        self.alert.resolved(end)
    }
}

impl Adopted {
    pub fn has(&self, alert: &Alert) -> bool {
        self.open
            .get(&topic(alert))
            .is_some_and(|open| open.alert.id == alert.id && weight(&open.alert) >= weight(alert))
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Adds the revision to `news` unless it is a repeat.
    pub fn take(&mut self, origin: (Key, AlertId), alert: Alert, news: &mut Vec<Alert>) {
        let topic = topic(&alert);
        let known = self.open.get(&topic).map(|open| &open.alert).filter(|open| open.id == alert.id);
        let is_known = known.is_some();
        if known.is_some_and(|known| known.revision >= alert.revision) {
            return;
        }
        if alert.is_firing() {
            let earlier = self.open.insert(topic, Open { origin, alert: alert.clone() });
            self.weight =
                self.weight + weight(&alert) - earlier.as_ref().map_or(0, |open| weight(&open.alert));
            news.extend(earlier.filter(|_| !is_known).map(Open::abandon));
        } else if is_known {
            self.weight -= self.open.remove(&topic).map_or(0, |open| weight(&open.alert));
        }
        news.push(alert);
    }

    /// Resolves the key's alerts that the agent does not count as `firing`.
    pub fn call_the_roll(&mut self, key: Key, mut firing: Vec<AlertId>, news: &mut Vec<Alert>) {
        firing.sort();
        self.abandon(|open| open.origin.0 == key && firing.binary_search(&open.origin.1).is_err(), news);
    }

    pub fn retire(&mut self, is_gone: impl Fn(&str) -> bool, news: &mut Vec<Alert>) {
        self.abandon(|open| is_gone(open.alert.scope.name()), news);
    }

    fn abandon(&mut self, is_over: impl Fn(&Open) -> bool, news: &mut Vec<Alert>) {
        for (_, open) in self.open.extract_if(.., |_, open| is_over(open)) {
            self.weight -= weight(&open.alert);
            news.push(open.abandon());
        }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{AlertKind, Scope};

    use super::*;

    fn spike(start: i64) -> Alert {
        Alert::warning(AlertKind::Spike, Scope::Meter("flat".into()), "power", start, String::new())
    }

    #[test]
    fn a_repeat_is_no_news_a_forgotten_alert_ends_with_the_next_and_a_late_resolution_still_passes() {
        let (mut adopted, mut news) = (Adopted::default(), Vec::new());
        for alert in [spike(1), spike(1), spike(5), spike(1).resolved(2), spike(5).resolved(6)] {
            adopted.take((Key(0), alert.id), alert, &mut news);
        }
        assert_eq!(
            news,
            [spike(1), spike(1).resolved(1), spike(5), spike(1).resolved(2), spike(5).resolved(6)]
        );
        assert!(adopted.open.is_empty() && adopted.weight == 0);
    }

    #[test]
    fn a_roll_call_resolves_only_what_it_leaves_out_of_its_own_key() {
        let (mut adopted, mut news) = (Adopted::default(), Vec::new());
        adopted.take((Key(0), spike(1).id), spike(1), &mut Vec::new());
        adopted.call_the_roll(Key(0), vec![spike(1).id], &mut news);
        adopted.call_the_roll(Key(1), Vec::new(), &mut news);
        assert_eq!(news, []);
        adopted.call_the_roll(Key(0), Vec::new(), &mut news);
        assert_eq!(news, [spike(1).resolved(1)]);
    }
}
