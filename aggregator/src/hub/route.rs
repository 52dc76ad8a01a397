//! Shares one sender's frames out among the partitions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;
use wattmesh_node::clock;
use wattmesh_protocol::delivery::{Parcel, Receipt, WINDOW};
use wattmesh_protocol::frame::Standing;
use wattmesh_protocol::{Alert, Key, Millis};

use super::courier::Courier;
use super::{Hub, Unavailable};
use crate::board::contacts::LinkReport;
use crate::detection::replays::Origin;
use crate::home::assembly::{Cover, FrameId};
use crate::layout::{HOME, PartitionSet};
use crate::partition::command::Delivery;

/// As long as an agent waits. A session that is held up reads nothing, so it would never see its agent leave.
const STORE_WITHIN: Duration = Duration::from_secs(60);

/// What one frame brings.
#[derive(Default)]
pub struct Cargo {
    /// The time since the last frame in which the agent had nothing waiting.
    pub attended: Millis,
    pub parcels: Vec<Parcel>,
    pub ahead: Vec<Alert>,
    pub link: Option<LinkReport>,
}

/// It lasts for one session.
pub struct Route {
    hub: Arc<Hub>,
    agent: Arc<str>,
    gateway: Arc<str>,
    session: u64,
    frames: u64,
    /// The partitions that wait for the agent's series, as home last said.
    reach: Arc<Mutex<PartitionSet>>,
}

impl Route {
    pub fn new(hub: Arc<Hub>, agent: Arc<str>, gateway: Arc<str>) -> Route {
        Route { hub, agent, gateway, session: fastrand::u64(..), frames: 0, reach: Arc::default() }
    }

    /// Sends a frame after those before it. What it returns gives the receipts, once all shares are durable.
    pub async fn send(
        &mut self,
        standing: Standing,
        Cargo { attended, parcels, mut ahead, mut link }: Cargo,
    ) -> Result<impl Future<Output = Result<Vec<Receipt>>> + use<>> {
        let (layout, origin, received) = (self.hub.layout, Origin::of(&self.agent), clock::wall());
        // A recording says nothing of today's weather.
        let temperatures =
            if origin == Origin::Agent { self.hub.climate.read(&self.agent, &parcels) } else { Vec::new() };
        let first = parcels.first().map(|Parcel { batch, .. }| FrameId::Batch(batch.key, batch.id));
        let id = first.unwrap_or(FrameId::Pulse(self.session, self.frames));
        self.frames += 1;
        let has_alerts = parcels.iter().any(|parcel| !parcel.batch.findings.alerts.is_empty());
        // Somebody waits for it, or the agent would soon have to.
        let is_urgent = origin != Origin::Agent
            || !ahead.is_empty()
            || (has_alerts && !standing.is_behind)
            || self.frames.is_multiple_of(WINDOW as u64 / 2);
        let mut shares: BTreeMap<u8, Vec<Parcel>> = BTreeMap::new();
        parcels
            .into_iter()
            .for_each(|parcel| shares.entry(layout.of_key(parcel.batch.key)).or_default().push(parcel));
        let partition_of = |alert: &Alert| layout.of_key(Key::of(alert.scope.name()));
        ahead.iter().for_each(|alert| _ = shares.entry(partition_of(alert)).or_default());

        // Time that was attended counts for series that the frame has nothing of, too.
        let waiting = if attended > 0 {
            *self.reach.lock().unwrap_or_else(PoisonError::into_inner)
        } else {
            PartitionSet::default()
        };
        let awaited = waiting.with(shares.keys().copied().collect());
        let has_parts = !layout.is_single() && awaited != PartitionSet::default();
        let cover = has_parts.then_some(Cover { id, session: self.session, awaited });
        let is_for_all = origin == Origin::Replay || !temperatures.is_empty();
        let mut answers = Vec::new();
        for partition in layout.all().filter(|&one| is_for_all || one == HOME || awaited.has(one)) {
            let (agent, gateway, temperatures) =
                (self.agent.clone(), self.gateway.clone(), temperatures.clone());
            let parcels = shares.remove(&partition).unwrap_or_default();
            let ahead = ahead.extract_if(.., |alert| partition_of(alert) == partition).collect();
            let (link, limits) = (link.take_if(|_| partition == HOME), self.hub.limits);
            let delivery = Delivery {
                agent,
                gateway,
                standing,
                attended,
                received,
                cover,
                temperatures,
                parcels,
                ahead,
                link,
                limits,
            };
            let posted = self.hub.couriers[usize::from(partition)].post(delivery);
            answers.push((partition, in_time(partition, posted).await??));
        }
        if is_urgent {
            self.hub.couriers.iter().for_each(Courier::hurry);
        }
        let reach = self.reach.clone();
        Ok(async move {
            let mut receipts = Vec::new();
            for (partition, answer) in answers {
                let mut answer = in_time(partition, answer).await??;
                receipts.append(&mut answer.receipts);
                let mut reach = reach.lock().unwrap_or_else(PoisonError::into_inner);
                *reach = reach.with(answer.reach);
            }
            Ok(receipts)
        })
    }
}

async fn in_time<F: Future>(partition: u8, work: F) -> Result<F::Output, Unavailable> {
    let too_slow = |_| Unavailable { partition, cause: "it stores nothing; see the status".into() };
    timeout(STORE_WITHIN, work).await.map_err(too_slow)
}
