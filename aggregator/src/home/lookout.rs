//! Decides when an agent or a gateway is lost, and when it is back. It does no I/O.
//!
//! Its clock starts with the process and skips stalls, so the aggregator's own absence never counts.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use wattmesh_node::link;
use wattmesh_protocol::{MINUTE, Millis, Period, SECOND};

use crate::home::roster::{Node, Roster, Sighting};

/// The longest that a connected gateway goes unheard.
const GATEWAY_GAP: Millis = 2 * link::GATEWAY_PULSE.as_millis() as Millis;

/// The `[liveness]` table.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Liveness {
    /// How long an agent or a gateway may be overdue.
    offline_after: Period,
    /// How long an alert that a grid may explain waits for its neighbours' and for a record of switching.
    pub outage_after: Period,
}

impl Default for Liveness {
    fn default() -> Self {
        Liveness { offline_after: Period(5 * MINUTE), outage_after: Period(2 * MINUTE) }
    }
}

impl Liveness {
    /// The pause between two calls of [`Lookout::look`]. A call that is late counts for no more.
    pub fn tick(self) -> Period {
        Period((self.offline_after.0 / 10).clamp(50, SECOND))
    }

    /// A session that waits this long for a partition must not pass for a lost agent.
    pub fn stall(self) -> Period {
        Period(self.offline_after.0 / 4)
    }
}

#[derive(Default)]
pub struct Lookout {
    grace: Millis,
    tick: Millis,
    clock: Millis,
    /// When each was last heard.
    agents: HashMap<Arc<str>, Millis>,
    gateways: HashMap<Arc<str>, Contact>,
}

/// An unbroken stretch in which a gateway was heard.
#[derive(Clone, Copy, Default)]
struct Contact {
    first: Millis,
    last: Millis,
}

impl Lookout {
    pub fn new(settings: Liveness) -> Lookout {
        Lookout { grace: settings.offline_after.0, tick: settings.tick().0, ..Lookout::default() }
    }

    /// Nobody is late for the time in which nothing could be stored.
    pub fn start_over(&mut self) {
        *self = Lookout { grace: self.grace, tick: self.tick, ..Lookout::default() };
    }

    pub fn hear_agent(&mut self, name: &Arc<str>) {
        self.agents.insert(name.clone(), self.clock);
    }

    /// Whether a replay, which is heard like an agent, has been overdue for too long.
    pub fn has_lapsed(&self, replay: &str, pulse: Millis) -> bool {
        self.clock >= self.agents.get(replay).copied().unwrap_or_default() + 2 * pulse + self.grace
    }

    pub fn hear_gateway(&mut self, name: Arc<str>) {
        let now = self.clock;
        let ongoing = self.gateways.get(&name).filter(|contact| now - contact.last <= GATEWAY_GAP);
        self.gateways
            .insert(name, Contact { first: ongoing.map_or(now, |contact| contact.first), last: now });
    }

    /// `now` is the wall clock, for the alerts' times.
    pub fn look(&mut self, roster: &Roster, now: Millis) -> Vec<Sighting> {
        self.clock += self.tick;
        let returned = roster.lost().filter(|node| self.is_back(node, roster));
        let mut sightings: Vec<_> = returned.map(|node| Sighting::Back { node: node.clone(), now }).collect();
        let mut lost = BTreeSet::new();
        for (agent, link) in &roster.links {
            let gateway = self.gateways.get(&link.gateway).copied().unwrap_or_default();
            let heard = self.agents.get(agent).copied().unwrap_or_default();
            // When a gateway returns, its agents need time to find it again.
            let due = heard.max(gateway.first) + link.pulse + self.grace;
            if self.clock < due || roster.is_lost(&Node::Agent(agent.clone())) {
                continue;
            }
            // Only a gateway that was heard since shows that the fault is the agent's.
            if gateway.last >= due {
                lost.insert((Node::Agent(agent.clone()), heard));
            } else if self.clock >= gateway.last + GATEWAY_GAP + self.grace {
                lost.insert((Node::Gateway(link.gateway.clone()), gateway.last));
            }
        }
        let lost = lost.into_iter().filter(|(node, _)| !roster.is_lost(node));
        sightings.extend(lost.map(|(node, heard)| Sighting::Lost {
            node,
            since: now - (self.clock - heard),
            now,
        }));
        sightings
    }

    fn is_back(&self, node: &Node, roster: &Roster) -> bool {
        match node {
            Node::Agent(name) => (self.agents.get(name).zip(roster.links.get(name)))
                .is_some_and(|(heard, link)| self.clock < heard + link.pulse + self.grace),
            Node::Gateway(name) => {
                self.gateways.get(name).is_some_and(|contact| self.clock < contact.last + GATEWAY_GAP)
                    || roster.behind(name).next().is_none()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::home::roster::Link;

    /// Agents `a` and `b`, behind gateway `north`.
    struct Site(Lookout, Roster);

    impl Site {
        fn new() -> Site {
            let mut site = Site(Lookout::new(Liveness::default()), Roster::default());
            site.link("a", "north");
            site.link("b", "north");
            site
        }

        fn link(&mut self, agent: &str, gateway: &str) {
            self.1.links.insert(agent.into(), Link { gateway: gateway.into(), pulse: 2 * MINUTE });
        }

        /// The revisions of these minutes, in which only the named are heard.
        fn pass(&mut self, minutes: i64, gateways: &[&str], agents: &[&str]) -> Vec<String> {
            let (Site(lookout, roster), mut alerts) = (self, Vec::new());
            for _ in 0..minutes * MINUTE / lookout.tick {
                gateways.iter().for_each(|&name| lookout.hear_gateway(name.into()));
                agents.iter().for_each(|&name| lookout.hear_agent(&name.into()));
                let sightings = lookout.look(roster, 0).into_iter();
                alerts.extend(sightings.filter_map(|sighting| roster.apply(sighting)));
            }
            let state = |is_firing| if is_firing { "lost" } else { "back" };
            alerts
                .iter()
                .map(|alert| format!("{} {}", alert.scope.name(), state(alert.is_firing())))
                .collect()
        }
    }

    #[test]
    fn an_agent_has_its_pulse_and_the_grace_period() {
        let mut site = Site::new();
        assert!(site.pass(6, &["north"], &["a"]).is_empty());
        assert_eq!(site.pass(60, &["north"], &["a"]), ["b lost"]);
        assert_eq!(site.pass(60, &["north"], &["a", "b"]), ["b back"]);
    }

    #[test]
    fn a_gateway_covers_its_agents_until_they_have_had_time_to_return() {
        let mut site = Site::new();
        assert!(site.pass(10, &["north"], &["a", "b"]).is_empty());
        assert_eq!(site.pass(60, &[], &[]), ["north lost"]);
        assert_eq!(site.pass(6, &["north"], &[]), ["north back"]);
        assert_eq!(site.pass(2, &["north"], &["a"]), ["b lost"]);
    }

    #[test]
    fn a_gateway_matters_only_while_an_agent_depends_on_it() {
        let mut site = Site::new();
        site.link("a", "south");
        assert_eq!(site.pass(60, &["south"], &["a"]), ["north lost"]);
        site.link("b", "south");
        assert_eq!(site.pass(60, &["south"], &["a", "b"]), ["north back"]);
    }

    #[test]
    fn a_restart_neither_resolves_nor_repeats_an_alert() {
        let mut site = Site::new();
        assert_eq!(site.pass(10, &["north"], &["a"]), ["b lost"]);
        site.0 = Lookout::new(Liveness::default());
        assert!(site.pass(60, &["north"], &["a"]).is_empty());
    }
}
