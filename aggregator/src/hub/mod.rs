//! This node's way to every partition, whether it has it or another node does.

pub mod alerts;
pub mod calls;
mod courier;
pub mod errands;
pub mod readings;
mod route;
pub mod views;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use futures_util::future::{BoxFuture, try_join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use wattmesh_history::Location;
use wattmesh_protocol::{Period, to_bytes};

use self::courier::Courier;
pub use self::route::{Cargo, Route};
use crate::api::NodeStatus;
use crate::climate::Climate;
use crate::datasets::Datasets;
use crate::detection::limits::Limits;
use crate::fleet::Fleet;
use crate::history;
use crate::home::lookout::Liveness;
use crate::kafka::Connection;
use crate::layout::{HOME, Layout};
use crate::partition::{Partition, Setup};
use crate::plans::Plans;
use crate::presence::Presence;
use crate::trials::Trials;

/// The pause before a partition that was unavailable is tried again.
pub const RETRY_AFTER: Duration = Duration::from_millis(200);

pub struct Hub {
    pub name: Arc<str>,
    pub layout: Layout,
    pub owned: watch::Sender<BTreeMap<u8, Arc<Partition>>>,
    /// `None` on a single node.
    pub peers: Option<Arc<dyn Peers>>,
    pub presence: Presence,
    pub climate: Climate,
    pub plans: Plans,
    pub grids: Arc<crate::grids::Workshop>,
    pub fleet: Arc<Fleet>,
    pub trials: Trials,
    pub datasets: Datasets,
    pub history: history::Settings,
    /// Whether the MQTT broker is connected, if there is one.
    pub broker: Option<watch::Receiver<bool>>,
    /// By partition.
    couriers: Vec<Courier>,
    liveness: Liveness,
    limits: Limits,
}

/// The other nodes of a cluster, and the storage that all share.
pub trait Peers: Send + Sync {
    fn layout(&self) -> Layout;

    fn kafka(&self) -> Connection;

    fn history(&self) -> Location;

    fn owner(&self, partition: u8) -> Option<Arc<str>>;

    /// Has the partition's owner answer a [`Call`], or stream its readings or alerts.
    fn send(&self, partition: u8, name: &'static str, request: Vec<u8>) -> BoxFuture<'_, Result<Body>>;

    fn describe(&self) -> NodeStatus;

    /// Makes the shared copy of a feed's checkpoint the same as this file, which may be missing. It blocks.
    fn share(&self, checkpoint: &Path) -> Result<()>;

    /// The same, the other way.
    fn fetch(&self, checkpoint: &Path) -> Result<()>;
}

/// A request that a partition's owner answers. Both cross the fabric in postcard.
pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    fn serve(self, hub: &Arc<Hub>, partition: &Partition)
    -> impl Future<Output = Result<Self::Reply>> + Send;
}

/// Why a call has no answer. It may still have taken effect.
#[derive(Debug)]
pub struct Unavailable {
    pub partition: u8,
    pub cause: String,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} is unavailable: {}", self.partition, self.cause)
    }
}

impl std::error::Error for Unavailable {}

impl Unavailable {
    fn of(partition: u8) -> impl FnOnce(anyhow::Error) -> Unavailable {
        move |error| Unavailable { partition, cause: format!("{error:#}") }
    }
}

impl Hub {
    /// It has no partition yet.
    pub fn start(
        name: Arc<str>,
        setup: &Setup,
        peers: Option<Arc<dyn Peers>>,
        plans: Plans,
        trials: Trials,
        datasets: Datasets,
        broker: Option<watch::Receiver<bool>>,
    ) -> Arc<Hub> {
        let (layout, climate, liveness) = (setup.layout, setup.climate.clone(), setup.liveness);
        let (couriers, queues): (_, Vec<_>) = layout.all().map(|_| Courier::new()).unzip();
        let (owned, presence) = Default::default();
        let hub = Arc::new(Hub {
            name,
            layout,
            owned,
            peers,
            presence,
            climate,
            plans,
            grids: setup.grids.clone(),
            fleet: setup.fleet.clone(),
            trials,
            datasets,
            history: setup.history.clone(),
            broker,
            couriers,
            liveness,
            limits: setup.limits,
        });
        for (partition, queue) in layout.all().zip(queues) {
            // Half a second, or less where agents are soon missed.
            let linger = Duration::from(setup.liveness.tick()) / 2;
            actix::spawn(courier::carry(hub.clone(), partition, queue, linger));
        }
        hub
    }

    pub fn local(&self, partition: u8) -> Option<Arc<Partition>> {
        self.owned.borrow().get(&partition).cloned()
    }

    /// The name of the node that last said it has the partition.
    pub fn owner(&self, partition: u8) -> Option<Arc<str>> {
        self.local(partition).map(|_| self.name.clone()).or_else(|| self.peers.as_ref()?.owner(partition))
    }

    pub async fn call<C: Call>(self: &Arc<Hub>, partition: u8, call: C) -> Result<C::Reply, Unavailable> {
        let reply = async {
            if let Some(local) = self.local(partition) {
                return call.serve(self, &local).await;
            }
            let body = self.send(partition, C::NAME, to_bytes(&call)).await?;
            Ok(postcard::from_bytes(&axum::body::to_bytes(body, usize::MAX).await?)?)
        };
        reply.await.map_err(Unavailable::of(partition))
    }

    /// Makes one call to each of the partitions, all at once.
    pub async fn call_each<C: Call + Clone>(
        self: &Arc<Hub>,
        partitions: impl Iterator<Item = u8>,
        call: C,
    ) -> Result<Vec<C::Reply>, Unavailable> {
        try_join_all(partitions.map(|partition| self.call(partition, call.clone()))).await
    }

    async fn send(&self, partition: u8, name: &'static str, request: Vec<u8>) -> Result<Body> {
        self.peers.as_ref().context("it is not open")?.send(partition, name, request).await
    }

    /// Returns once home has heard all that the other partitions have found so far.
    pub async fn settle(self: &Arc<Hub>) -> Result<(), Unavailable> {
        self.call_each(self.layout.all().skip(1), calls::Settle).await.map(drop)
    }

    /// Tells home, for as long as the node runs, which gateways it hears, and whether it keeps them waiting.
    pub async fn report_gateways(self: Arc<Hub>, every: Period) {
        loop {
            tokio::time::sleep(every.into()).await;
            let heard = self.presence.heard_gateways();
            let is_held_up =
                self.couriers[1..].iter().any(|one| one.has_waited(self.liveness.stall().into()));
            if !heard.is_empty() {
                _ = self.call(HOME, errands::HearGateways { heard, is_held_up }).await;
            }
        }
    }
}
