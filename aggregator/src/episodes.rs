//! The alerts that are firing. Each topic has at most one, and it resolves exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertKind};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Episodes(BTreeMap<(Arc<str>, Arc<str>, AlertKind), Alert>);

impl Episodes {
    /// Takes a revision over from whoever found it, and adds to `news` what users should hear.
    pub fn adopt(&mut self, alert: Alert, news: &mut Vec<Alert>) {
        let topic = (alert.scope.name().clone(), alert.channel.clone(), alert.kind);
        match self.0.get(&topic) {
            Some(open) if open.id == alert.id && open.revision >= alert.revision => return,
            Some(open) if open.id != alert.id && !alert.is_firing() => return,
            // The agent has lost track of the earlier one, and would never resolve it.
            Some(open) if open.id != alert.id => {
                news.push(open.clone().resolved(alert.start.max(open.start)))
            }
            _ => {}
        }
        if alert.is_firing() {
            self.0.insert(topic, alert.clone());
        } else {
            self.0.remove(&topic);
        }
        news.push(alert);
    }

    pub fn firing(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::Scope;

    use super::*;

    #[test]
    fn repeats_are_silent_and_a_forgotten_alert_is_resolved_by_the_next() {
        let spike = |start| {
            Alert::warning(AlertKind::Spike, Scope::Meter("flat".into()), "power", start, String::new())
        };
        let (mut episodes, mut news) = (Episodes::default(), Vec::new());
        for alert in [spike(1), spike(1), spike(5), spike(1).resolved(2), spike(5).resolved(6)] {
            episodes.adopt(alert, &mut news);
        }
        assert_eq!(news, [spike(1), spike(1).resolved(5), spike(5), spike(5).resolved(6)]);
        assert_eq!(episodes.firing(), 0);
    }
}
