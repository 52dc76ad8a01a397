//! The gateway: authenticates agents and carries their sessions to the aggregators, over one connection each.
//!
//! It holds nothing. Acknowledgements come from the aggregator, so it can be replaced at any moment.

mod locality;
mod nodes;
mod relay;
mod uplink;

use std::net::SocketAddr;
use std::rc::Rc;

use actix::{Actor, Addr};
use anyhow::{Result, ensure};
use serde::Deserialize;
use wattmesh_node::daemon::{Daemon, Ping, Stop};
use wattmesh_node::identity::{IdentityFiles, Role};
use wattmesh_node::link::{self, Address, Dialer, Hop, Listener};
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::{Broker, Mqtt};

use self::nodes::Nodes;
use self::relay::{Relay, Site};
use self::uplink::Uplink;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    listen: SocketAddr,
    aggregators: Vec<Address>,
    #[serde(default = "link::offload_by_default")]
    segmentation_offload: bool,
    metrics: Option<SocketAddr>,
    identity: IdentityFiles,
    mqtt: Option<Mqtt>,
}

pub struct Gateway {
    listener: Listener,
    uplinks: Vec<Addr<Uplink>>,
}

impl Daemon for Gateway {
    const NAME: &'static str = "wattmesh-gateway";
    const ABOUT: &'static str = env!("CARGO_PKG_DESCRIPTION");
    type Config = Config;

    fn check(config: &Config) -> Result<()> {
        ensure!(!config.aggregators.is_empty(), "`aggregators` needs at least one address");
        for (index, address) in config.aggregators.iter().enumerate() {
            ensure!(!config.aggregators[..index].contains(address), "`aggregators` has {address} twice");
        }
        config.identity.load(Role::Gateway)?;
        config.mqtt.as_ref().map_or(Ok(()), Mqtt::check)
    }

    async fn start(config: Config) -> Result<Self> {
        let (identity, metrics) = (config.identity.load(Role::Gateway)?, Metrics::default());
        let offload = config.segmentation_offload;
        let listener = Listener::bind(config.listen, &identity, Hop::AgentToGateway, offload, &metrics)?;
        metrics.serve(config.metrics).await?;

        let dialer = Dialer::new(&identity, Hop::GatewayToAggregator, offload)?;
        let nodes = Rc::new(Nodes::new(&config.aggregators, &metrics));
        let broker = config
            .mqtt
            .as_ref()
            .map(|mqtt| Broker::start(mqtt, &identity.name, Some(&identity), &metrics))
            .transpose()?;
        let publishes = config.mqtt.is_some_and(|mqtt| mqtt.alerts.unwrap_or(true));
        let site = Rc::new(Site::new(nodes.clone(), broker.filter(|_| publishes), &metrics));
        actix::spawn(listener.clone().serve(move |agent| Relay::serve(agent, site.clone())));
        let start = |(index, address)| Uplink::new(dialer.clone(), address, nodes.clone(), index).start();
        Ok(Gateway { listener, uplinks: config.aggregators.into_iter().enumerate().map(start).collect() })
    }

    async fn ping(&self) -> Result<()> {
        for uplink in &self.uplinks {
            uplink.send(Ping).await?;
        }
        Ok(())
    }

    async fn stop(self) -> Result<()> {
        for uplink in &self.uplinks {
            uplink.send(Stop).await??;
        }
        self.listener.close().await;
        Ok(())
    }
}
