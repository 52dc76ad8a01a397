//! The agents that are expected to report, and the `offline` alerts of those that do not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::wording::counted;
use wattmesh_monitor::Testimony;
use wattmesh_protocol::{Alert, AlertKind, Millis, Scope, Severity};

/// An alert lists no more meters than this.
const LISTED_METERS: usize = 1000;
/// The channel of an agent's `offline` alert.
pub const AGENT: &str = "agent";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Roster {
    /// By agent.
    pub links: BTreeMap<Arc<str>, Link>,
    lost: BTreeMap<Node, Alert>,
    /// The agent of each meter that is not retired.
    agents: HashMap<Arc<str>, Arc<str>>,
    /// The same, by agent.
    meters: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
}

/// How an agent was last heard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub gateway: Arc<str>,
    pub pulse: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Node {
    Agent(Arc<str>),
    Gateway(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sighting {
    Linked(Arc<str>, Link),
    Lost { node: Node, since: Millis, now: Millis },
    Back { node: Node, now: Millis },
}

impl Roster {
    pub fn count(&mut self, testimony: &Testimony) {
        for (meter, agent) in &testimony.enlisted {
            self.agents.insert(meter.clone(), agent.clone());
            self.meters.entry(agent.clone()).or_default().insert(meter.clone());
        }
        for meter in &testimony.retired {
            self.agents
                .remove(meter)
                .and_then(|agent| self.meters.get_mut(&agent))
                .map(|meters| meters.remove(meter));
        }
    }

    pub fn apply(&mut self, sighting: Sighting) -> Option<Alert> {
        match sighting {
            Sighting::Linked(agent, link) => {
                self.links.insert(agent, link);
                None
            }
            Sighting::Lost { node, since, now } => {
                let alert = Alert { raised: now, revised: now, ..self.alert(&node, since) };
                self.lost.insert(node, alert.clone());
                Some(alert)
            }
            Sighting::Back { node, now } => self.resolve(&node, now),
        }
    }

    pub fn retire(&mut self, agent: &Arc<str>, now: Millis) -> Option<Alert> {
        self.links.remove(agent);
        self.resolve(&Node::Agent(agent.clone()), now)
    }

    fn resolve(&mut self, node: &Node, now: Millis) -> Option<Alert> {
        let alert = self.lost.remove(node)?;
        let end = now.max(alert.start);
        Some(alert.resolved(end))
    }

    pub fn is_lost(&self, node: &Node) -> bool {
        self.lost.contains_key(node)
    }

    pub fn lost(&self) -> impl Iterator<Item = &Node> {
        self.lost.keys()
    }

    /// The agents that depend on the gateway, but for those with an alert of their own.
    pub fn behind(&self, gateway: &str) -> impl Iterator<Item = &Arc<str>> {
        let agents = self.links.iter().filter(move |(_, link)| *link.gateway == *gateway);
        agents.map(|(agent, _)| agent).filter(|&agent| !self.is_lost(&Node::Agent(agent.clone())))
    }

    fn alert(&self, node: &Node, since: Millis) -> Alert {
        let (role, subject, agents, severity) = match node {
            Node::Agent(name) => (AGENT, name, vec![name], Severity::Warning),
            Node::Gateway(name) => ("gateway", name, self.behind(name).collect(), Severity::Critical),
        };
        let meters: BTreeSet<_> =
            agents.iter().filter_map(|&agent| self.meters.get(agent)).flatten().collect();
        let cut_off = match node {
            Node::Agent(_) => counted(meters.len() as u64, "meter"),
            Node::Gateway(_) => {
                format!(
                    "{} with {}",
                    counted(agents.len() as u64, "agent"),
                    counted(meters.len() as u64, "meter")
                )
            }
        };
        let message = format!("{role} {subject} is out of reach, which cuts off {cut_off}");
        let meters = meters.into_iter().take(LISTED_METERS).cloned().collect();
        let scope = Scope::Many { subject: subject.clone(), meters };
        Alert { severity, ..Alert::warning(AlertKind::Offline, scope, role, since, message) }
    }
}
