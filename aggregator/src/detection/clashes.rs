//! The alert that says that several agents report one meter name.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Alert, AlertKind, DAY, Millis, Scope};

/// An agent that has not reported the name for this long has let go of it.
const LETS_GO_AFTER: Millis = DAY;

/// By the name that more than one agent has reported.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Clashes(BTreeMap<Arc<str>, Clash>);

#[derive(Debug, Default, Serialize, Deserialize)]
struct Clash {
    /// By agent.
    last_reports: BTreeMap<Arc<str>, Millis>,
    alert: Option<Alert>,
}

impl Clashes {
    /// Notes that `agent` reported `meter`, which is `owner`'s and was stored as `stored`.
    pub fn note(
        &mut self,
        meter: &Arc<str>,
        stored: &str,
        agent: &Arc<str>,
        owner: &Arc<str>,
        now: Millis,
    ) -> Option<Alert> {
        if **meter != *stored && !self.0.contains_key(meter) {
            self.0.insert(meter.clone(), Clash { last_reports: [(owner.clone(), now)].into(), alert: None });
        }
        let clash = self.0.get_mut(meter)?;
        clash.last_reports.insert(agent.clone(), now);
        clash.last_reports.retain(|_, last| now - *last < LETS_GO_AFTER);
        let Some(other) = clash.last_reports.keys().find(|name| *name != agent) else {
            return clash.alert.take().map(|alert| alert.resolved(now));
        };
        if clash.alert.is_some() {
            return None;
        }
        let (first, second) = if agent == owner { (agent, other) } else { (other, agent) };
        let message = format!(
            "agents {first} and {second} both report a meter named {meter}; \
             the readings of {second} are kept apart, as {meter}@{second}"
        );
        let alert = Alert::warning(AlertKind::NameClash, Scope::Meter(meter.clone()), "name", now, message);
        Some(clash.alert.insert(alert).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fires_once_and_resolves_when_one_agent_lets_go() {
        let (mut clashes, meter, a, b) = (Clashes::default(), "flat".into(), "a".into(), "b".into());
        let mut report =
            |agent, stored, now| clashes.note(&meter, stored, agent, &a, now).map(|alert| alert.is_firing());
        assert_eq!(report(&a, "flat", 0), None);
        assert_eq!(report(&b, "flat@b", 1), Some(true));
        assert_eq!(report(&a, "flat", 2), None);
        assert_eq!(report(&a, "flat", DAY + 1), Some(false));
        assert_eq!(report(&a, "flat", DAY + 2), None);
        assert_eq!(report(&b, "flat@b", DAY + 3), Some(true));
    }
}
