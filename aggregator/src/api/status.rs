//! Puts the status together from what each partition and each node knows.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::join_all;

use super::{ClusterStatus, PartitionStatus, Shared, Status};
use crate::hub::Hub;
use crate::hub::calls::{Introduce, Introduction};
use crate::hub::errands::Describe;
use crate::layout::HOME;

/// It answers whatever is unavailable, since that is when it is needed.
pub async fn status(State(hub): Shared) -> Json<Status> {
    let shares = join_all(hub.layout.all().map(|partition| hub.call(partition, Describe))).await;
    let mut status =
        Status { name: hub.name.clone(), complete: shares.iter().all(Result::is_ok), ..Status::default() };
    let (mut cluster, knows_agents) = (ClusterStatus::default(), shares[usize::from(HOME)].is_ok());
    for (number, share) in hub.layout.all().zip(shares) {
        cluster.partitions.push(PartitionStatus {
            number,
            node: hub.owner(number),
            readings: share.as_ref().ok().map(|share| share.readings),
            unavailable: share.as_ref().err().map(|error| error.cause.clone()),
        });
        share.into_iter().for_each(|share| status.add(share, number == HOME || !knows_agents));
    }
    for node in introductions(&hub, &cluster).await {
        let has_home = Some(&node.name) == cluster.partitions[usize::from(HOME)].node.as_ref();
        // While home is away, this node's own link to the broker is the next best.
        if has_home || (!knows_agents && node.name == hub.name) {
            status.mqtt_connected = node.mqtt_connected;
        }
        for (agent, gateway) in node.sessions {
            status.agents.entry(agent).and_modify(|agent| agent.gateway = Some(gateway));
        }
        cluster.nodes.extend(node.fabric.map(|fabric| (node.name, fabric)));
    }
    Json(Status { cluster: (!hub.layout.is_single()).then_some(cluster), ..status })
}

/// Of this node, and of each other that has just answered for a partition.
async fn introductions(hub: &Arc<Hub>, cluster: &ClusterStatus) -> Vec<Introduction> {
    let available = cluster.partitions.iter().filter(|partition| partition.unavailable.is_none());
    let mut others: BTreeMap<_, _> =
        available.filter_map(|one| Some((one.node.clone()?, one.number))).collect();
    others.remove(&hub.name);
    let others = join_all(others.into_values().map(|partition| hub.call(partition, Introduce))).await;
    others.into_iter().flatten().chain([hub.introduce()]).collect()
}

impl Status {
    /// Only the share that `lists_agents` adds any: the others also count replays, and agents that are retired.
    fn add(&mut self, share: Status, lists_agents: bool) {
        self.readings += share.readings;
        self.damaged_readings += share.damaged_readings;
        self.history.readings += share.history.readings;
        self.history.damaged += share.history.damaged;
        self.history.files += share.history.files;
        self.history.bytes += share.history.bytes;
        self.history.error = self.history.error.take().or(share.history.error);
        self.meters += share.meters;
        self.series += share.series;
        self.alerts_firing += share.alerts_firing;
        self.silences += share.silences;
        for (name, theirs) in share.agents {
            match self.agents.get_mut(&name) {
                Some(agent) => {
                    agent.readings += theirs.readings;
                    agent.last_batch = agent.last_batch.max(theirs.last_batch);
                }
                None => self.agents.extend(lists_agents.then_some((name, theirs))),
            }
        }
    }
}
