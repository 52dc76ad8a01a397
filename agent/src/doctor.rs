//! What `doctor` looks at on a device.

use tokio::time::timeout;
use wattmesh_node::daemon::Daemon;
use wattmesh_node::doctor::{ANSWER_WITHIN, Checkup};
use wattmesh_node::link::{self, Channel, Connection};
use wattmesh_protocol::Millis;
use wattmesh_protocol::frame::Frame;

use crate::{Agent, Config, uplink};

const ENROL_AGAIN: &str = "Get a token with `wattmesh enrol`, and run `wattmesh-agent enrol TOKEN` here.";

pub async fn examine(config: &Config, checkup: &mut Checkup) {
    checkup.running(Agent::NAME, config.metrics).await;
    checkup.disk(&config.state_dir);
    sources(config, checkup);
    let mut time = None;
    if let Ok((_, Some(first))) = config.identify() {
        let identity = uplink::newest(&first, config).unwrap_or(first);
        checkup.certificate(&identity, "A running agent renews it as soon as it reaches an aggregator.");
        let Ok(dialer) = config.dialer(&identity) else { return };
        for address in &config.gateways {
            if let Some(connection) = checkup.link("gateway", &dialer, address).await {
                time = time.or(aggregator(&connection, checkup).await);
                link::close(&connection, "checked");
            }
        }
    }
    checkup.clock(time);
    checkup.broker(config.mqtt.as_ref()).await;
}

/// It opens no port, which would take that from the running agent.
fn sources(config: &Config, checkup: &mut Checkup) {
    let files = config.files().into_iter().chain(config.pipes());
    let files = files.map(|source| (source.path.display().to_string(), Some(source.is_present())));
    let places: Vec<_> =
        files.chain(config.live().map(|source| (source.place(), source.is_present()))).collect();
    if places.is_empty() {
        let advice = "Add a [[source]]; `wattmesh probe` prints one for a meter.";
        checkup.warning("sources", "there is none", advice);
    }
    for (place, is_present) in places {
        match is_present {
            Some(true) => checkup.good("source", place),
            Some(false) => {
                checkup.problem(
                    "source",
                    format!("there is nothing at {place}"),
                    "Check the path, or the cable.",
                );
            }
            None => {}
        }
    }
}

/// The second hop. Returns the aggregator's time.
async fn aggregator(connection: &Connection, checkup: &mut Checkup) -> Option<Millis> {
    let session = async { Channel::open(connection, &Frame::Open).await?.inlet.receive().await };
    match (timeout(ANSWER_WITHIN, session).await, connection.close_reason()) {
        (Ok(Ok(Frame::Ready(time))), _) => {
            checkup.good("aggregator", "it takes this agent's readings");
            return Some(time);
        }
        (Ok(Ok(_)), _) => {
            checkup.warning("aggregator", "it will renew the certificate first", "Start the agent.")
        }
        (_, Some(cause)) => checkup.problem("aggregator", cause, ENROL_AGAIN),
        _ => checkup.problem(
            "aggregator",
            "the gateway does not reach one",
            "Run `wattmesh-gateway doctor` there.",
        ),
    }
    None
}
