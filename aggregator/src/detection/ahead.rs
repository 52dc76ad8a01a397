//! The alerts that one agent has sent ahead of its backlog.
//!
//! They go straight to the desk, one for each problem, so that detectors and the correlator still meet
//! everything in its own order.
//!
//! There the same alert usually follows, and takes over. If it does not, because it was folded into another or
//! its batch was dropped, the copy ends once the agent has caught up and no longer has it firing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wattmesh_analytics::Correlator;
use wattmesh_protocol::{Alert, AlertId, Millis, Scope};

use super::adopted::Adopted;
use crate::home::desk::topic;

const MOST: usize = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ahead(BTreeMap<AlertId, Alert>);

impl Ahead {
    /// Keeps those that are news.
    pub fn take(&mut self, alerts: &mut Vec<Alert>, adopted: &Adopted) {
        keep_one_for_each_problem(alerts, |alert| self.0.contains_key(&alert.id) || adopted.has(alert));
        alerts.retain(|alert| {
            let is_newer = self.0.get(&alert.id).map_or(self.0.len() < MOST, |known| {
                known.revision < alert.revision && topic(known) == topic(alert)
            });
            let is_news = is_newer && alert.is_firing() && !adopted.has(alert);
            self.0.extend(is_news.then(|| (alert.id, alert.clone())));
            is_news
        });
    }

    pub fn has_any_over(&self, adopted: &Adopted) -> bool {
        self.0.values().any(|alert| !adopted.has(alert))
    }

    /// Their resolutions.
    pub fn end(&mut self, is_over: impl Fn(&Alert) -> bool) -> Vec<Alert> {
        self.0
            .extract_if(.., |_, alert| is_over(alert))
            .map(|(_, alert)| alert.clone().resolved(alert.revised))
            .collect()
    }
}

/// Leaves out those that a correlator would fold. Its alert for many meters would have another id once the backlog
/// shows them all, so one of theirs speaks for it, unless users hear of one anyway.
fn keep_one_for_each_problem(alerts: &mut Vec<Alert>, is_told: impl Fn(&Alert) -> bool) {
    let (mut correlator, group) = (Correlator::default(), "".into());
    alerts.iter().for_each(|alert| correlator.enlist(alert.scope.name(), &group));
    let as_raised = alerts.iter().map(|alert| Alert { revision: 1, revised: alert.raised, ..alert.clone() });
    let heard = correlator.correlate(as_raised.collect(), Millis::MIN);
    let told = alerts.iter().filter(|alert| is_told(alert));
    let mut kept: BTreeSet<_> = heard.iter().chain(told).map(|alert| alert.id).collect();
    for fold in &heard {
        let Scope::Many { meters, .. } = &fold.scope else { continue };
        let is_part = |alert: &Alert| alert.kind == fold.kind && meters.contains(alert.scope.name());
        if !alerts.iter().any(|alert| is_part(alert) && kept.contains(&alert.id))
            && let Some(first) = alerts.iter_mut().find(|alert| is_part(alert))
        {
            first.message += &format!(". At least {}", fold.message);
            kept.insert(first.id);
        }
    }
    alerts.retain(|alert| kept.contains(&alert.id));
}

#[cfg(test)]
mod tests {
    use wattmesh_monitor::Testimony;
    use wattmesh_protocol::{AlertKind, DAY};

    use super::*;
    use crate::detection::Word;
    use crate::home::Home;
    use crate::home::desk::News;

    fn dropout(meter: &str, channel: &str) -> Alert {
        Alert::warning(AlertKind::Dropout, Scope::Meter(meter.into()), channel, DAY, "low".into())
    }

    /// What is published when these come ahead, twice, and what when their batch follows.
    fn published(alerts: &[Alert]) -> [Vec<String>; 2] {
        let (mut home, mut ahead, mut news) = (Home::default(), Ahead::default(), <[News; 2]>::default());
        for mut alerts in [alerts.to_vec(), alerts.iter().rev().cloned().collect()] {
            ahead.take(&mut alerts, &Adopted::default());
            home.hear(Word { ahead: alerts, ..Word::default() }, &mut news[0]);
        }
        let mut testimony = Testimony::default();
        testimony.enlisted.extend(alerts.iter().map(|alert| (alert.scope.name().clone(), "agent".into())));
        testimony.findings.alerts = alerts.to_vec();
        home.hear(Word { testimony, ..Word::default() }, &mut news[1]);
        let describe = |alert: &Alert| format!("{}/{}: {}", alert.scope.name(), alert.channel, alert.message);
        news.map(|news| news.published.alerts.iter().map(describe).collect())
    }

    #[test]
    fn the_channels_of_a_meter_are_one_alert_and_other_problems_still_go_ahead() {
        let alerts = [dropout("a", "current"), dropout("a", "power"), dropout("b", "power")];
        assert_eq!(published(&alerts), [vec!["a/power: low", "b/power: low"], vec![]]);
    }

    #[test]
    fn one_meter_speaks_for_those_that_went_dark_together() {
        let fold = "5 meters dropped to almost nothing together: a, b, c and others";
        assert_eq!(
            published(&["a", "b", "c", "d", "e"].map(|meter| dropout(meter, "power"))),
            [[format!("a/power: low. At least {fold}")], [format!("agent/meters: {fold}")]]
        );
    }
}
