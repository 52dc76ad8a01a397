//! How every partition stands, as far as it answers. Pages that tell of trouble must not fail with it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use maud::{Markup, html};
use tokio::time::timeout;
use wattmesh_analytics::wording::counted;
use wattmesh_node::identity::Role;

use crate::api::fleet::{AgentsFilter, GatewayContact};
use crate::hub::views::{Glance, ListAgents, Share};
use crate::hub::{Call, Hub};
use crate::layout::HOME;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// Only so many are looked up. Those that were revoked before them are soon offline, if they are not yet.
const LATEST_REVOKED: usize = 100;

/// The answer, or why there is none.
pub async fn ask<C: Call>(hub: &Arc<Hub>, partition: u8, call: C) -> Result<C::Reply, String> {
    let answer = timeout(ANSWER_WITHIN, hub.call(partition, call)).await;
    answer.or(Err("it does not answer"))?.map_err(|unavailable| unavailable.cause)
}

/// How many agents are revoked, and have not been missed for long enough to be offline.
pub async fn lingering(hub: &Arc<Hub>) -> u64 {
    let mut revoked: Vec<_> = (hub.fleet.register.borrow().revoked.iter())
        .filter(|((role, _), _)| *role == Role::Agent)
        .map(|((_, name), change)| (Reverse(change.number), name.clone()))
        .collect();
    revoked.sort_unstable();
    let lingers = revoked.into_iter().take(LATEST_REVOKED).map(|(_, name)| async move {
        let filter = AgentsFilter { search: Some(name.to_string()), ..AgentsFilter::default() };
        let found = ask(hub, HOME, ListAgents(filter, 1)).await;
        found.is_ok_and(|found| found.agents.iter().any(|agent| agent.name == name && !agent.offline))
    });
    join_all(lingers).await.into_iter().map(u64::from).sum()
}

/// By partition.
pub struct Survey(pub Vec<Result<Share, String>>);

impl Survey {
    pub async fn of(hub: &Arc<Hub>) -> Survey {
        Survey(join_all(hub.layout.all().map(|partition| ask(hub, partition, Glance))).await)
    }

    pub fn sum(&self, count: impl Fn(&Share) -> u64) -> u64 {
        self.0.iter().flatten().map(count).sum()
    }

    pub fn home(&self) -> Option<&Share> {
        self.0[usize::from(HOME)].as_ref().ok()
    }

    pub fn gateways(&self) -> &[GatewayContact] {
        self.home().map_or(&[], |home| &home.gateways)
    }

    /// Over all agents.
    pub fn total(&self, count: impl Fn(&GatewayContact) -> u64) -> u64 {
        self.gateways().iter().map(count).fold(0, u64::saturating_add)
    }

    /// How many agents there are, and how many of them are offline or [`lingering`].
    pub fn agents(&self, lingering: u64) -> (u64, u64) {
        let agents = self.total(|one| one.agents);
        (agents, agents.min(self.total(|one| one.agents_offline) + lingering))
    }

    /// What is wrong with the aggregator itself.
    pub fn notices(&self) -> Markup {
        let missing = self.0.iter().filter(|share| share.is_err()).count();
        let damaged = self.sum(|share| share.damaged_readings);
        html! {
            @if missing > 0 {
                p.notice.critical {
                    b { (missing) " of " (self.0.len()) " partitions " @if missing == 1 { "is" } @else { "are" } " unavailable. " }
                    "The figures here leave " @if missing == 1 { "it" } @else { "them" }
                    " out, and agents keep what cannot be stored."
                }
            }
            @if self.home().is_some_and(|home| home.mqtt_connected == Some(false)) {
                p.notice.warning { b { "The MQTT broker is out of reach. " } "Alerts wait for it, and nobody hears of them there." }
            }
            @if damaged > 0 {
                p.notice.warning { b { "Damage on a disk has cost " (counted(damaged, "reading")) "." } }
            }
        }
    }
}
