//! An MQTT broker on loopback, and a subscription to its alerts.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail};
use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Packet, QoS};
use wattmesh_protocol::json::AlertJson;

pub struct Subscription {
    events: EventLoop,
    _client: AsyncClient,
}

impl Subscription {
    /// Starts the broker, and returns once nothing published can be missed.
    pub async fn start(port: u16) -> Result<Subscription> {
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let mut broker = rumqttd::Broker::new(settings(listen));
        // It has no way to stop, and ends with the process.
        std::thread::spawn(move || broker.start().unwrap_or_else(|error| wattmesh_node::daemon::fail(error)));

        let mut options = MqttOptions::new("wattmesh-demo", listen.ip().to_string(), port);
        options.set_max_packet_size(MAX_PACKET, MAX_PACKET);
        let (client, mut events) = AsyncClient::new(options, 1);
        for _ in 0..250 {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => {
                    client.try_subscribe("wattmesh/alerts/#", QoS::AtLeastOnce)?
                }
                Ok(Event::Incoming(Packet::SubAck(_))) => {
                    return Ok(Subscription { events, _client: client });
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        bail!("the demo's broker did not start on {listen}")
    }

    pub async fn next(&mut self) -> Result<AlertJson> {
        loop {
            if let Event::Incoming(Packet::Publish(message)) = self.events.poll().await?
                && let Ok(alert) = serde_json::from_slice(&message.payload)
            {
                return Ok(alert);
            }
        }
    }
}

const MAX_PACKET: usize = 16 << 20;

fn settings(listen: SocketAddr) -> rumqttd::Config {
    let connections = rumqttd::ConnectionSettings {
        connection_timeout_ms: 5000,
        max_payload_size: MAX_PACKET,
        max_inflight_count: 100,
        auth: None,
        external_auth: None,
        dynamic_filters: true,
    };
    let server = rumqttd::ServerSettings {
        name: "demo".into(),
        listen,
        tls: None,
        next_connection_delay_ms: 1,
        connections,
    };
    let router = rumqttd::RouterConfig {
        max_connections: 100,
        max_outgoing_packet_count: 200,
        max_segment_size: 4 << 20,
        max_segment_count: 8,
        ..Default::default()
    };
    rumqttd::Config { router, v4: Some([("demo".into(), server)].into()), ..Default::default() }
}
