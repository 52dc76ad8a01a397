//! When each agent and gateway was last heard, and how it stood. It starts afresh with its partition's owner.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::fleet::{Transport, Uptake};
use wattmesh_protocol::frame::Standing;
use wattmesh_protocol::{Millis, timestamp};

use crate::api::fleet::{AgentContact, AgentList, AgentsFilter, GatewayContact};
use crate::home::roster::{Node, Roster};

#[derive(Default)]
pub struct Contacts {
    agents: BTreeMap<Arc<str>, Agent>,
    /// The agents that are offline, are behind, have dropped readings or have refused a profile.
    troubled: BTreeSet<Arc<str>>,
    gateways: BTreeMap<Arc<str>, Gateway>,
    lost: BTreeSet<Node>,
}

#[derive(Clone, Default)]
struct Agent {
    gateway: Arc<str>,
    heard: Option<Millis>,
    standing: Option<Standing>,
    is_offline: bool,
    /// Its `bytes` are the sum of all so far.
    link: Option<Arc<LinkReport>>,
}

/// What a session tells of its agent, now and then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkReport {
    pub transport: Transport,
    pub expires: Millis,
    pub uptake: Option<Uptake>,
    /// Since the last report.
    pub bytes: u64,
}

/// The sums are over its agents, and wrap rather than trust them.
#[derive(Default)]
struct Gateway {
    heard: Option<Millis>,
    agents: u64,
    offline: u64,
    backlog: u64,
    dropped: u64,
}

impl Contacts {
    pub fn hear_agent(&mut self, name: &Arc<str>, gateway: &Arc<str>, standing: Standing, now: Millis) {
        self.change(name, |agent| {
            Some(Agent {
                gateway: gateway.clone(),
                heard: Some(now),
                standing: Some(standing),
                ..agent.unwrap_or_default()
            })
        });
        self.hear_gateway(gateway, now);
    }

    pub fn hear_link(&mut self, name: &Arc<str>, mut report: LinkReport) {
        self.change(name, |agent| {
            let agent = agent?;
            report.bytes = report.bytes.saturating_add(agent.link.as_ref().map_or(0, |link| link.bytes));
            Some(Agent { link: Some(report.into()), ..agent })
        });
    }

    pub fn hear_gateway(&mut self, name: &Arc<str>, now: Millis) {
        self.gateways.entry(name.clone()).or_default().heard = Some(now);
    }

    /// Takes over who is known and who is lost. While nothing changes it looks only at the lost.
    pub fn follow(&mut self, roster: &Roster) {
        let has_others = self.agents.len() != roster.links.len();
        if has_others {
            let retired = self.agents.keys().filter(|name| !roster.links.contains_key(*name));
            retired.cloned().collect::<Vec<_>>().iter().for_each(|name| self.change(name, |_| None));
            for (name, link) in &roster.links {
                let unheard = Agent { gateway: link.gateway.clone(), ..Agent::default() };
                self.change(name, |agent| agent.or(Some(unheard)));
            }
        }
        if has_others || !roster.lost().eq(&self.lost) {
            let before = std::mem::replace(&mut self.lost, roster.lost().cloned().collect());
            for node in before.iter().chain(roster.lost()) {
                let (Node::Agent(name), is_offline) = (node, roster.is_lost(node)) else { continue };
                self.change(name, |agent| Some(Agent { is_offline, ..agent? }));
            }
        }
    }

    fn change(&mut self, name: &Arc<str>, change: impl FnOnce(Option<Agent>) -> Option<Agent>) {
        let before = self.agents.get(name).cloned();
        let after = change(before.clone());
        for (agent, add) in [(&before, u64::wrapping_sub as fn(_, _) -> _), (&after, u64::wrapping_add)] {
            let Some(Agent { gateway, standing, is_offline, .. }) = agent else { continue };
            let sums = self.gateways.entry(gateway.clone()).or_default();
            sums.agents = add(sums.agents, 1);
            sums.offline = add(sums.offline, u64::from(*is_offline));
            sums.backlog = add(sums.backlog, standing.map_or(0, |standing| standing.backlog));
            sums.dropped = add(sums.dropped, standing.map_or(0, |standing| standing.dropped));
        }
        let is_troubled = after.as_ref().is_some_and(|agent| {
            let has_refused =
                agent.link.iter().flat_map(|link| &link.uptake).any(|uptake| uptake.refused.is_some());
            agent.is_offline
                || has_refused
                || agent.standing.is_some_and(|said| said.is_behind || said.dropped > 0)
        });
        _ = if is_troubled { self.troubled.insert(name.clone()) } else { self.troubled.remove(name) };
        _ = match after {
            Some(agent) => self.agents.insert(name.clone(), agent),
            None => self.agents.remove(name),
        };
    }

    pub fn troubled(&self) -> usize {
        self.troubled.len()
    }

    pub fn agents(&self, filter: &AgentsFilter, most: usize) -> AgentList {
        let prefix = filter.search.as_deref().unwrap_or_default();
        let from =
            filter.after.as_deref().filter(|after| *after >= prefix).map_or(Included(prefix), Excluded);
        let names: Box<dyn Iterator<Item = _>> = match filter.troubled {
            true => Box::new(self.troubled.range::<str, _>((from, Unbounded))),
            false => Box::new(self.agents.range::<str, _>((from, Unbounded)).map(|(name, _)| name)),
        };
        let mut names = names.take_while(|name| name.starts_with(prefix));
        let describe = |name: &Arc<str>| {
            let Agent { gateway, heard, standing, is_offline, link } = &self.agents[name];
            AgentContact {
                name: name.clone(),
                gateway: gateway.clone(),
                last_contact: heard.map(timestamp),
                offline: *is_offline || self.lost.contains(&Node::Gateway(gateway.clone())),
                behind: standing.is_some_and(|standing| standing.is_behind),
                backlog: standing.map(|standing| standing.backlog),
                dropped: standing.map(|standing| standing.dropped),
                transport: link.as_ref().map(|link| link.transport),
                bytes: link.as_ref().map_or(0, |link| link.bytes),
                certificate_expires: link.as_ref().map(|link| timestamp(link.expires)),
                fleet: link.as_ref().and_then(|link| link.uptake.clone()),
            }
        };
        let agents: Vec<_> = names.by_ref().take(most).map(describe).collect();
        AgentList { next: names.next().and(agents.last()).map(|last| last.name.clone()), agents }
    }

    pub fn gateways(&self) -> Vec<GatewayContact> {
        let describe = |(name, gateway): (&Arc<str>, &Gateway)| {
            let offline = self.lost.contains(&Node::Gateway(name.clone()));
            GatewayContact {
                name: name.clone(),
                last_contact: gateway.heard.map(timestamp),
                offline,
                agents: gateway.agents,
                agents_offline: if offline { gateway.agents } else { gateway.offline },
                backlog: gateway.backlog,
                dropped: gateway.dropped,
            }
        };
        self.gateways.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::Period;

    use super::*;
    use crate::home::roster::{Link, Sighting};

    #[test]
    fn a_gateway_has_the_sums_of_the_agents_that_are_behind_it_now() {
        let (mut contacts, mut roster) = (Contacts::default(), Roster::default());
        let said = |backlog| Standing { is_behind: backlog > 0, backlog, ..Standing::behind(Period(1)) };
        for agent in ["a", "b", "c", "d"] {
            roster.apply(Sighting::Linked(agent.into(), Link { gateway: "north".into(), pulse: 1 }));
        }
        contacts.follow(&roster);
        for (agent, gateway, backlog) in [("a", "north", 5), ("b", "north", 7), ("a", "south", 0)] {
            contacts.hear_agent(&agent.into(), &gateway.into(), said(backlog), 0);
        }
        roster.apply(Sighting::Lost { node: Node::Agent("c".into()), since: 0, now: 0 });
        roster.retire(&"d".into(), 0);
        contacts.follow(&roster);
        let sums = contacts.gateways().into_iter().map(|one| [one.agents, one.agents_offline, one.backlog]);
        assert!(sums.eq([[2, 1, 7], [1, 0, 0]]));
        let mut filter = AgentsFilter { troubled: true, ..AgentsFilter::default() };
        filter.after = contacts.agents(&filter, 1).next;
        let AgentList { agents, next } = contacts.agents(&filter, 1);
        assert_eq!((filter.after.as_deref(), &*agents[0].name, next), (Some("b"), "c", None));
    }
}
