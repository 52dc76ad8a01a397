//! The aggregator: stores what gateways relay, detects faults, owns the alerts, and serves the API.
//!
//! The truth is three logs and a checkpoint. `log/` has every batch and event, `control/` the decisions
//! that cannot be derived from them, and `alerts/` every revision of every alert. `index/` is sled,
//! and is rebuilt from the logs whenever it is missing or unreadable.

mod adopted;
pub mod api;
mod clashes;
mod control;
mod damage;
mod desk;
mod destinations;
mod index;
mod ingress;
mod journal;
pub mod kafka;
mod lookout;
mod names;
mod plans;
mod presence;
mod record;
mod replays;
mod roster;
mod silence;
mod state;
mod store;
mod writer;

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;

use actix::{Actor, Addr, Arbiter};
use anyhow::{Result, ensure};
use serde::Deserialize;
use tokio::sync::watch;
use wattmesh_analytics::{Plan, Stages, Tier};
use wattmesh_monitor::weather::{self, Thermometer};
use wattmesh_node::daemon::{Daemon, Ping, Stop};
use wattmesh_node::disk;
use wattmesh_node::identity::{IdentityFiles, Role};
use wattmesh_node::link::{self, Hop, Listener};
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::{Broker, Mqtt};
use wattmesh_node::outbox::Outbox;

use self::index::Indexer;
use self::ingress::{Door, Ingress};
use self::lookout::{Liveness, Lookout};
use self::plans::Plans;
use self::presence::Presence;
use self::record::Event;
use self::store::Store;
use self::writer::Writer;

/// Some four million alerts.
const OUTBOX_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    state_dir: PathBuf,
    listen: SocketAddr,
    #[serde(default = "link::offload_by_default")]
    segmentation_offload: bool,
    metrics: Option<SocketAddr>,
    identity: IdentityFiles,
    api: api::Settings,
    #[serde(default)]
    stage: Stages,
    #[serde(default)]
    liveness: Liveness,
    #[serde(default)]
    weather: weather::Settings,
    mqtt: Option<Mqtt>,
    #[serde(default)]
    plans: plans::Settings,
}

impl Config {
    fn plan(&self) -> Plan {
        Plan::new(self.stage.clone(), Tier::Centre)
    }
}

pub struct Aggregator {
    listener: Listener,
    writer: Addr<Writer>,
    indexer: Addr<Indexer>,
    plans: Plans,
    _lock: File,
}

impl Daemon for Aggregator {
    const NAME: &'static str = "wattmesh-aggregator";
    const ABOUT: &'static str = env!("CARGO_PKG_DESCRIPTION");
    type Config = Config;

    fn check(config: &Config) -> Result<()> {
        config.identity.load(Role::Aggregator)?;
        config.api.check()?;
        ensure!(
            !config.plan().transforms(),
            "an aggregator stores every reading; filters and samplers belong in an agent, or in a plan of `wattmesh plan`"
        );
        config.weather.check(config.mqtt.as_ref())?;
        config.mqtt.as_ref().map_or(Ok(()), Mqtt::check)
    }

    async fn start(config: Config) -> Result<Self> {
        let (identity, metrics) = (config.identity.load(Role::Aggregator)?, Metrics::default());
        let lock = disk::lock(&config.state_dir)?;
        let broker = config
            .mqtt
            .as_ref()
            .map(|mqtt| Broker::start(mqtt, &identity.name, Some(&identity), &metrics))
            .transpose()?;
        let mut outbox = None;
        if let Some(broker) =
            broker.clone().filter(|_| config.mqtt.as_ref().is_some_and(|mqtt| mqtt.alerts.unwrap_or(true)))
        {
            let (opened, pickup) = Outbox::open(&config.state_dir.join("outbox"), OUTBOX_BYTES, &metrics)?;
            broker.serve(pickup);
            outbox = Some(opened);
        }

        let mut store = Store::open(&config.state_dir, outbox, &metrics)?;
        if let Some(change) = store.state.monitor.retune(config.plan(), Tier::Centre) {
            store.note(Event::Changed(change))?;
        }
        let indexer = Indexer::open(&config.state_dir.join("index"), store.logs())?;
        let indexer = Indexer::start_in_arbiter(&Arbiter::new().handle(), |_| indexer);
        let logs = store.logs();
        let plans = Plans::start(config.plans, &config.state_dir, config.mqtt.clone(), &mut store, &metrics)?;
        let thermometer = Thermometer::start(config.weather, config.mqtt.as_ref(), &metrics)?;
        let (lookout, presence) = (Lookout::new(config.liveness), Presence::default());
        let (writer, deliveries) = Writer::spawn(store, thermometer, lookout, presence.clone())?;

        let offload = config.segmentation_offload;
        let listener = Listener::bind(config.listen, &identity, Hop::GatewayToAggregator, offload, &metrics)?;
        let door = Door::new(deliveries.clone(), presence, watch::channel(1).1, &metrics);
        let backend = api::Backend {
            name: identity.name,
            writer: writer.clone(),
            deliveries,
            indexer: indexer.clone(),
            logs,
            plans: plans.clone(),
            broker: broker.map(|broker| broker.is_connected()),
        };
        api::serve(&config.api, backend, &metrics).await?;
        metrics.serve(config.metrics).await?;
        actix::spawn(listener.clone().serve(move |gateway| Ingress::serve(gateway, door.clone())));
        Ok(Aggregator { listener, writer, indexer, plans, _lock: lock })
    }

    async fn ping(&self) -> Result<()> {
        Ok(self.writer.send(Ping).await?)
    }

    async fn stop(self) -> Result<()> {
        self.listener.close().await;
        self.writer.send(Stop).await??;
        self.plans.stop();
        self.indexer.send(Stop).await?
    }
}
