//! The aggregator: stores what gateways relay, detects faults, owns the alerts, and serves the API.
//!
//! Its state is in `partition`s: one on a single node, and several in a `cluster`. Each applies a log of
//! commands, for its own readings in `detection` and for the whole fleet in `home`. Sessions, the API and
//! plans reach them through the `hub`, wherever they are. Readings come in at the `ingress`, end up in the
//! `history`, and leave through `plans` for their `destinations`.
//!
//! It may depend on every library crate but `import`, and on neither of the other daemons.

pub mod api;
pub mod authority;
mod board;
mod climate;
#[cfg(feature = "kafka")]
mod cluster;
mod console;
mod datasets;
mod destinations;
mod detection;
mod doctor;
mod fleet;
mod grids;
mod history;
mod home;
mod hub;
mod ingress;
pub mod kafka;
mod layout;
mod partition;
mod plans;
mod presence;
mod trials;

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;
use wattmesh_analytics::{Plan, Stages, Tier};
use wattmesh_monitor::weather::{self, Thermometer};
use wattmesh_node::daemon::{Daemon, Ping};
use wattmesh_node::disk::{self, Cursor};
use wattmesh_node::doctor::Checkup;
use wattmesh_node::identity::{IdentityFiles, Role};
use wattmesh_node::link::{self, Hop, Listener};
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::{Broker, Mqtt};

use self::climate::Climate;
use self::datasets::Datasets;
use self::detection::limits::Limits;
use self::fleet::Fleet;
use self::fleet::issuer::{self, Issuer};
use self::home::lookout::Liveness;
use self::hub::{Hub, Peers};
use self::ingress::Door;
use self::layout::{HOME, Layout};
use self::partition::log::Embedded;
use self::partition::{Partition, Setup};
use self::plans::Plans;
use self::trials::Trials;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    state_dir: PathBuf,
    listen: SocketAddr,
    #[serde(default = "link::offload_by_default")]
    segmentation_offload: bool,
    metrics: Option<SocketAddr>,
    identity: IdentityFiles,
    enrolment: Option<issuer::Settings>,
    #[serde(default)]
    limits: Limits,
    api: api::Settings,
    #[serde(default)]
    history: history::Settings,
    #[serde(default)]
    stage: Stages,
    #[serde(default)]
    liveness: Liveness,
    #[serde(default)]
    weather: weather::Settings,
    mqtt: Option<Mqtt>,
    #[serde(default)]
    plans: plans::Settings,
    #[serde(default)]
    datasets: datasets::Settings,
    #[serde(default)]
    grid_source: Vec<grids::sources::Settings>,
    #[cfg(feature = "kafka")]
    cluster: Option<cluster::Settings>,
    #[cfg(not(feature = "kafka"))]
    cluster: Option<serde::de::IgnoredAny>,
}

impl Config {
    fn grid_sources(&self) -> Result<Vec<grids::sources::Source>> {
        #[cfg(feature = "kafka")]
        let kafka = self.cluster.as_ref().map(|cluster| &cluster.kafka);
        #[cfg(not(feature = "kafka"))]
        let kafka = None;
        grids::sources::resolve(&self.grid_source, self.mqtt.as_ref(), kafka, &self.identity.ca_file)
    }

    fn fleet(&self) -> Result<Fleet> {
        let identity = self.identity.load(Role::Aggregator)?;
        let issuer =
            self.enrolment.as_ref().map(|settings| Issuer::load(settings, &self.identity, &identity));
        Ok(Fleet::new(identity, issuer.transpose()?))
    }

    fn plan(&self) -> Plan {
        Plan::new(self.stage.clone(), Tier::Centre)
    }
}

pub struct Aggregator {
    listener: Listener,
    hub: Arc<Hub>,
    #[cfg(feature = "kafka")]
    membership: Option<cluster::Membership>,
    _lock: File,
}

impl Daemon for Aggregator {
    const NAME: &'static str = "wattmesh-aggregator";
    const ABOUT: &'static str = env!("CARGO_PKG_DESCRIPTION");
    type Config = Config;

    fn check(config: &Config) -> Result<()> {
        config.fleet()?;
        ensure!(config.limits.series_per_agent > 0, "`series_per_agent` in [limits] must be at least 1");
        config.api.check()?;
        config.history.check(config.cluster.is_some())?;
        partition::check_state_dir(&config.state_dir, config.cluster.is_some())?;
        #[cfg(feature = "kafka")]
        config.cluster.as_ref().map_or(Ok(()), cluster::Settings::check)?;
        ensure!(
            cfg!(feature = "kafka") || config.cluster.is_none(),
            "it has [cluster], but {}",
            kafka::NOT_BUILT
        );
        ensure!(
            !config.plan().transforms(),
            "an aggregator stores every reading; filters and samplers belong in an agent, or in a plan of `wattmesh plan`"
        );
        config.grid_sources()?;
        config.weather.check(config.mqtt.as_ref())?;
        config.mqtt.as_ref().map_or(Ok(()), Mqtt::check)
    }

    async fn examine(config: &Config, checkup: &mut Checkup) {
        doctor::examine(config, checkup).await;
    }

    async fn start(config: Config) -> Result<Self> {
        let (fleet, metrics) = (Arc::new(config.fleet()?), Metrics::default());
        let identity = &fleet.identity;
        let (lock, grid_sources) = (disk::lock(&config.state_dir)?, config.grid_sources()?);
        let broker = config
            .mqtt
            .as_ref()
            .map(|mqtt| Broker::start(mqtt, &identity.name, Some(identity), &metrics))
            .transpose()?;
        let (offload, state_dir) = (config.segmentation_offload, &config.state_dir);
        #[cfg(feature = "kafka")]
        let cluster = config
            .cluster
            .clone()
            .map(|cluster| cluster::Cluster::bind(cluster, identity, offload, &metrics))
            .transpose()?;
        #[cfg(feature = "kafka")]
        let peers = cluster.clone().map(|cluster| cluster as Arc<dyn Peers>);
        #[cfg(not(feature = "kafka"))]
        let peers: Option<Arc<dyn Peers>> = None;

        let setup = Setup {
            layout: peers.as_ref().map_or(Layout::default(), |peers| peers.layout()),
            plan: config.plan(),
            liveness: config.liveness,
            limits: config.limits,
            fleet: fleet.clone(),
            history: config.history.clone(),
            location: peers
                .as_ref()
                .map_or_else(|| config.history.location(state_dir), |peers| Ok(peers.history()))?,
            climate: Climate::new(Thermometer::start(config.weather, config.mqtt.as_ref(), &metrics)?),
            publisher: broker
                .clone()
                .filter(|_| config.mqtt.as_ref().is_some_and(|mqtt| mqtt.alerts.unwrap_or(true))),
            grids: Arc::new(grids::Workshop::new(state_dir)),
            metrics: metrics.clone(),
        };
        let kafka = peers.as_ref().map(|peers| peers.kafka());
        let plans = Plans::new(config.plans, state_dir, config.mqtt, kafka, &metrics);
        let hub = Hub::start(
            identity.name.clone(),
            &setup,
            peers,
            plans,
            Trials::new(config.stage),
            Datasets::open(state_dir, config.datasets)?,
            broker.map(|broker| broker.is_connected()),
        );
        #[cfg(feature = "kafka")]
        let membership = cluster.map(|cluster| cluster.join(&hub, &setup, state_dir)).transpose()?;
        if setup.layout.is_single() {
            open_alone(&hub, &setup, state_dir).await?;
        }
        actix::spawn(hub.clone().follow_fleet());
        actix::spawn(hub.fleet.clone().watch_clock());
        actix::spawn(Plans::follow(hub.clone()));
        actix::spawn(grids::prepare(hub.clone()));
        actix::spawn(history::trimming::keep_trimming(hub.clone()));
        grids::sources::start(grid_sources, &hub, &metrics);
        actix::spawn(hub.clone().report_gateways(config.liveness.tick()));

        let listener = Listener::bind(config.listen, identity, Hop::GatewayToAggregator, offload, &metrics)?;
        api::serve(&config.api, hub.clone(), &metrics).await?;
        metrics.serve(config.metrics).await?;
        let door = Door::new(hub.clone(), &metrics);
        actix::spawn(listener.clone().serve(move |gateway| door.clone().serve(gateway)));
        Ok(Aggregator {
            listener,
            hub,
            #[cfg(feature = "kafka")]
            membership,
            _lock: lock,
        })
    }

    async fn ping(&self) -> Result<()> {
        match self.hub.local(HOME).filter(|_| self.hub.layout.is_single()) {
            Some(home) => Ok(home.writer.send(Ping).await?),
            // A cluster's writers may be waiting for Kafka, which no restart would mend.
            None => Ok(()),
        }
    }

    async fn stop(self) -> Result<()> {
        self.listener.close().await;
        self.hub.plans.stop(&self.hub).await;
        #[cfg(feature = "kafka")]
        if let Some(membership) = self.membership {
            membership.leave().await;
        }
        for partition in self.hub.owned.send_replace(Default::default()).values() {
            partition.stop().await?;
        }
        Ok(())
    }
}

/// A single node has its one partition, and its plans, before it takes any call.
async fn open_alone(hub: &Arc<Hub>, setup: &Setup, state_dir: &Path) -> Result<()> {
    let (log, control) = Embedded::open(&state_dir.join("control"), &setup.metrics)?;
    let (folder, setup) = (state_dir.to_owned(), setup.clone());
    let opened =
        tokio::task::spawn_blocking(move || Partition::open(HOME, &folder, Box::new(log), control, &setup));
    let home = opened.await??.start(Cursor::default());
    home.start_reading(state_dir)?;
    hub.owned.send_modify(|owned| _ = owned.insert(HOME, home));
    Ok(hub.plans.refresh(hub).await.map(drop)?)
}
