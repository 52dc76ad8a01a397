//! Several aggregators as one. Kafka holds each partition's `log` and `control` state, and its consumer
//! `group` shares the partitions out. Checkpoints go to an `archive`, and calls cross the fabric's `links`.
//!
//! Nothing here depends on a partition having one owner at a time: the log decides what happened.

mod answer;
mod archive;
mod control;
mod group;
mod links;
mod log;
mod pieces;
mod settings;
mod storage;
mod tenure;
mod topics;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::body::Body;
use futures_util::future::{BoxFuture, join_all};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use wattmesh_fabric::Fabric;
use wattmesh_history::Location;
use wattmesh_node::daemon::fail;
use wattmesh_node::identity::Identity;
use wattmesh_node::metrics::Metrics;

use self::archive::Archive;
use self::control::Owner;
use self::links::Links;
pub use self::settings::Settings;
use self::storage::Storage;
use self::tenure::Tenure;
use self::topics::Topics;
use crate::api::{NodeStatus, TransportStatus};
use crate::hub::{Hub, Peers};
use crate::kafka::Connection;
use crate::layout::Layout;
use crate::partition::Setup;

/// After this the group notices by itself.
const LEAVE_WITHIN: Duration = Duration::from_secs(3);

pub struct Cluster {
    settings: Settings,
    me: Owner,
    topics: Topics,
    storage: Storage,
    runtime: Handle,
    links: Links,
    /// Who last said that they have each partition.
    owners: watch::Sender<BTreeMap<u8, Owner>>,
    /// Why this node could not open a partition.
    troubles: Mutex<BTreeMap<u8, String>>,
}

pub struct Membership {
    cluster: Arc<Cluster>,
    is_stopping: watch::Sender<bool>,
    tenures: Vec<JoinHandle<()>>,
    left: oneshot::Receiver<()>,
}

impl Cluster {
    pub fn bind(
        settings: Settings,
        identity: &Identity,
        offload: bool,
        metrics: &Metrics,
    ) -> Result<Arc<Cluster>> {
        let fabric = Fabric::bind(settings.listen, settings.transport, identity, offload, metrics)?;
        Ok(Arc::new(Cluster {
            me: Owner { name: identity.name.clone(), address: settings.address(), run: fastrand::u64(..) },
            topics: Topics::new(&settings),
            storage: Storage::open(&settings)?,
            runtime: Handle::current(),
            links: Links::new(fabric, settings.takeover_after.into(), identity.name.clone()),
            owners: watch::Sender::default(),
            troubles: Mutex::default(),
            settings,
        }))
    }

    /// It returns at once, and the node gets its partitions whenever Kafka can be reached.
    pub fn join(self: Arc<Cluster>, hub: &Arc<Hub>, setup: &Setup, state_dir: &Path) -> Result<Membership> {
        let ((assign, assigned), is_stopping) =
            (watch::channel(Default::default()), watch::Sender::new(false));
        let (cluster, (has_left, left)) = (self.clone(), oneshot::channel());
        std::thread::Builder::new().name("group".into()).spawn(move || {
            let Cluster { topics, settings, owners, .. } = &*cluster;
            group::take_part(topics, settings.takeover_after, assign, owners.clone())
                .unwrap_or_else(|error| fail(error));
            _ = has_left.send(());
        })?;
        let tenures = hub.layout.all().map(|number| {
            let (cluster, hub, setup, assigned) =
                (self.clone(), hub.clone(), setup.clone(), assigned.clone());
            let (archive, is_stopping) =
                (Archive::new(self.storage.clone(), number, state_dir), is_stopping.subscribe());
            actix::spawn(Tenure { number, cluster, hub, setup, archive, assigned, is_stopping }.tend())
        });
        let tenures = tenures.collect();
        let (cluster, hub) = (self.clone(), hub.clone());
        let answer = move |number, name: String, request: Vec<u8>| {
            let (cluster, hub) = (cluster.clone(), hub.clone());
            async move {
                let partition = hub.local(number).ok_or_else(|| cluster.why_not_here(number))?;
                answer::answer(&hub, partition, &name, &request).await
            }
        };
        let cluster = self.clone();
        actix::spawn(async move { cluster.links.serve(answer).await });
        Ok(Membership { cluster: self, is_stopping, tenures, left })
    }

    fn troubles(&self) -> MutexGuard<'_, BTreeMap<u8, String>> {
        self.troubles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn why_not_here(&self, partition: u8) -> anyhow::Error {
        match self.troubles().get(&partition) {
            Some(cause) => anyhow!("{} cannot open it: {cause}", self.me.name),
            None => anyhow!("it is moving to or from {}", self.me.name),
        }
    }
}

impl Membership {
    /// Saves each partition before the group gives it to another node.
    pub async fn leave(self) {
        self.is_stopping.send_replace(true);
        join_all(self.tenures).await;
        _ = tokio::time::timeout(LEAVE_WITHIN, self.left).await;
        self.cluster.links.fabric.close().await;
    }
}

fn shared_name(checkpoint: &Path) -> String {
    format!("feeds/{}", checkpoint.file_name().unwrap_or_default().display())
}

impl Peers for Cluster {
    fn layout(&self) -> Layout {
        self.settings.layout()
    }

    fn kafka(&self) -> Connection {
        self.settings.kafka.clone()
    }

    fn history(&self) -> Location {
        self.storage.history(&self.settings, self.runtime.clone())
    }

    fn owner(&self, partition: u8) -> Option<Arc<str>> {
        self.owners.borrow().get(&partition).map(|owner| owner.name.clone())
    }

    fn send(&self, partition: u8, name: &'static str, request: Vec<u8>) -> BoxFuture<'_, Result<Body>> {
        Box::pin(async move {
            let mut owners = self.owners.subscribe();
            let owner =
                owners.borrow().get(&partition).cloned().context("no node has it yet; is Kafka there?")?;
            if owner.address == self.me.address {
                ensure!(
                    owner.name == self.me.name,
                    "{} advertises {}, as {} does",
                    owner.name,
                    owner.address,
                    self.me.name
                );
                return Err(self.why_not_here(partition));
            }
            tokio::select! {
                answer = self.links.call(&owner, partition, name, request) => answer,
                _ = owners.wait_for(|owners| owners.get(&partition) != Some(&owner)) => bail!("it has just moved"),
            }
        })
    }

    fn describe(&self) -> NodeStatus {
        let (transport, reason) = self.links.fabric.offer();
        NodeStatus {
            prefers: TransportStatus { transport: transport.to_string(), reason },
            links: self.links.statuses(),
        }
    }

    fn share(&self, checkpoint: &Path) -> Result<()> {
        self.runtime.block_on(async {
            match checkpoint.exists() {
                true => self
                    .storage
                    .put(&shared_name(checkpoint), tokio::fs::File::open(checkpoint).await?)
                    .await
                    .map(drop),
                false => self.storage.delete(&shared_name(checkpoint)).await,
            }
        })
    }

    fn fetch(&self, checkpoint: &Path) -> Result<()> {
        self.runtime.block_on(self.storage.get(&shared_name(checkpoint), checkpoint)).map(drop)
    }
}
