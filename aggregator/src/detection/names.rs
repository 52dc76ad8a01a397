//! Which agent each meter name belongs to.
//!
//! The first agent to report a name keeps it. Any other's readings go under `name@agent`, so no
//! agent can write into another's meter. Names under `replay/` are no agent's.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::Series;

use crate::detection::replays;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub agent: Arc<str>,
    pub reported: Arc<str>,
    pub stored: Arc<str>,
}

#[derive(Debug, Default)]
pub struct Names {
    /// By stored name. A `HashMap` would keep a whole claim's room in each empty slot.
    claims: IndexMap<Arc<str>, Claim, foldhash::fast::RandomState>,
}

impl Names {
    /// The name that the agent's meter is stored under, and the claim to record if it is new.
    pub fn resolve(&mut self, agent: &Arc<str>, reported: &Arc<str>) -> (Arc<str>, Option<Claim>) {
        let stored = match self.find(agent, reported) {
            Ok(stored) => return (stored, None),
            Err(free) => free,
        };
        let claim = Claim { agent: agent.clone(), reported: reported.clone(), stored: stored.clone() };
        self.restore(claim.clone());
        (stored, Some(claim))
    }

    /// The error has the name that it would get.
    pub fn find(&self, agent: &Arc<str>, reported: &Arc<str>) -> Result<Arc<str>, Arc<str>> {
        let is_reserved = reported.starts_with(replays::PREFIX);
        let base = if is_reserved { format!("_{reported}").into() } else { reported.clone() };
        let mut stored = if is_reserved { qualified(&base, agent, 1) } else { base.clone() };
        for attempt in 1.. {
            match self.claims.get(&stored) {
                Some(claim) if claim.agent == *agent && claim.reported == *reported => return Ok(stored),
                Some(_) => stored = qualified(&base, agent, attempt),
                None => break,
            }
        }
        Err(stored)
    }

    pub fn restore(&mut self, claim: Claim) {
        self.claims.insert(claim.stored.clone(), claim);
    }

    pub fn owner(&self, stored: &str) -> Option<&Arc<str>> {
        self.claims.get(stored).map(|claim| &claim.agent)
    }

    pub fn len(&self) -> usize {
        self.claims.len()
    }
}

fn qualified(meter: &str, agent: &str, attempt: u32) -> Arc<str> {
    let suffix = if attempt == 1 { format!("@{agent}") } else { format!("@{agent}.{attempt}") };
    format!("{}{suffix}", &meter[..meter.floor_char_boundary(Series::MAX_NAME - suffix.len())]).into()
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::Key;

    use super::*;

    #[test]
    fn no_two_meters_ever_share_a_name() {
        let mut names = Names::default();
        let reports =
            [("a", "flat"), ("a", "flat@b"), ("b", "flat"), ("c", "flat"), ("b", "flat"), ("a", "flat")];
        let stored = reports.map(|(agent, meter)| names.resolve(&agent.into(), &meter.into()).0.to_string());
        assert_eq!(stored, ["flat", "flat@b", "flat@b.2", "flat@c", "flat@b.2", "flat"]);
    }

    #[test]
    fn no_agent_writes_among_the_replays() {
        assert_eq!(&*Names::default().resolve(&"a".into(), &"replay/x/flat".into()).0, "_replay/x/flat@a");
    }

    #[test]
    fn a_renamed_meter_keeps_its_key() {
        let (mut names, agent) = (Names::default(), Arc::from("b".repeat(63)));
        for reported in ["flat", "flat@a", "replay/x", &"é".repeat(100)].map(Arc::from) {
            names.resolve(&"a".into(), &reported);
            assert_eq!(Key::of(&names.resolve(&agent, &reported).0), Key::of(&reported));
        }
    }

    #[test]
    fn a_qualified_name_stays_within_the_limit() {
        let (mut names, long) = (Names::default(), Arc::from("é".repeat(100)));
        names.resolve(&"a".into(), &long);
        assert!(names.resolve(&"bb".into(), &long).0.len() <= Series::MAX_NAME);
    }
}
