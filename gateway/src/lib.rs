//! The gateway: authenticates agents and carries their sessions to the aggregators, over one connection each.
//!
//! It holds nothing. Acknowledgements come from the aggregator, so it can be replaced at any moment.
//!
//! It may depend on `protocol` and `node`.

mod account;
mod allowance;
mod enrolment;
mod locality;
mod nodes;
mod relay;
mod uplink;

use std::net::SocketAddr;
use std::rc::Rc;

use actix::{Actor, Addr};
use anyhow::{Result, ensure};
use serde::Deserialize;
use tokio::time::timeout;
use wattmesh_node::daemon::{Daemon, Ping, Stop};
use wattmesh_node::doctor::{ANSWER_WITHIN, Checkup};
use wattmesh_node::identity::{Identity, IdentityFiles, Role};
use wattmesh_node::link::{self, Address, Channel, Choice, Dialer, Hop, Listener};
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::{Broker, Mqtt};
use wattmesh_protocol::frame::Frame;

use self::allowance::Limits;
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
    #[serde(default)]
    transport: Choice,
    #[serde(default)]
    limits: Limits,
    metrics: Option<SocketAddr>,
    identity: IdentityFiles,
    mqtt: Option<Mqtt>,
}

impl Config {
    fn dialer(&self, identity: &Identity) -> Result<Dialer> {
        Ok(Dialer::new(identity, Hop::GatewayToAggregator, self.segmentation_offload)?.over(self.transport))
    }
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
        config.limits.check()?;
        config.identity.load(Role::Gateway)?;
        config.mqtt.as_ref().map_or(Ok(()), Mqtt::check)
    }

    async fn examine(config: &Config, checkup: &mut Checkup) {
        const REMEDY: &str = "Make another with `wattmesh enrol NAME --role gateway`.";
        let Ok(identity) = config.identity.load(Role::Gateway) else { return };
        let Ok(dialer) = config.dialer(&identity) else { return };
        checkup.clock(None);
        checkup.certificate(&identity, REMEDY);
        checkup.running(Self::NAME, Some(config.listen)).await;
        for address in &config.aggregators {
            let Some(connection) = checkup.link("aggregator", &dialer, address).await else { continue };
            let ping = async { Channel::open(&connection, &Frame::Ping).await?.inlet.receive().await };
            match (timeout(ANSWER_WITHIN, ping).await, connection.close_reason()) {
                (_, Some(cause)) => checkup.problem("admission", cause, REMEDY),
                (Ok(Ok(_)), _) => checkup.good("admission", "the aggregator takes this gateway"),
                _ => checkup.problem("admission", "no answer", "Run `wattmesh doctor` on the aggregator."),
            }
        }
        checkup.broker(config.mqtt.as_ref()).await;
    }

    async fn start(config: Config) -> Result<Self> {
        let (identity, metrics) = (config.identity.load(Role::Gateway)?, Metrics::default());
        let offload = config.segmentation_offload;
        let mut listener = Listener::bind(config.listen, &identity, Hop::AgentToGateway, offload, &metrics)?;
        metrics.serve(config.metrics).await?;

        let mut dialer = config.dialer(&identity)?;
        dialer.bytes = metrics.add("uplink_bytes", "All packets to and from aggregators, with their headers");
        let nodes = Rc::new(Nodes::new(&config.aggregators, &metrics));
        let broker = config
            .mqtt
            .as_ref()
            .map(|mqtt| Broker::start(mqtt, &identity.name, Some(&identity), &metrics))
            .transpose()?;
        let publishes = config.mqtt.is_some_and(|mqtt| mqtt.alerts.unwrap_or(true));
        let site = Rc::new(Site::new(nodes.clone(), broker.filter(|_| publishes), config.limits, &metrics));
        listener.strangers = Some(enrolment::reception(nodes.clone(), &metrics));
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
