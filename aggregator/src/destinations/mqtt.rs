//! `mqtt`: one message for each reading, at QoS 1, on a topic for each series.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rumqttc::{Client, Connection, Event, MqttOptions, Packet, QoS};
use serde::Deserialize;
use wattmesh_node::mqtt::{Mqtt, topic_under};

use super::{ANSWER_WITHIN, Confined, Failure, Load, Shortfall, Sink, Site, json};

/// Messages sent and not yet acknowledged.
const IN_FLIGHT: usize = 64;
/// No pings are sent between loads, so a connection is given up after half of this with none.
const KEEP_ALIVE: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default = "default_topic")]
    topic: String,
    #[serde(default)]
    retain: bool,
    /// In place of the aggregator's.
    broker: Option<Mqtt>,
}

fn default_topic() -> String {
    "wattmesh/readings".into()
}

pub struct Publisher {
    settings: Settings,
    url: String,
    options: MqttOptions,
    per_second: u32,
    /// A connection of its own, so that alerts never wait behind readings.
    link: Option<(Client, Connection)>,
    /// When the rate allows the next load.
    next_load: Instant,
}

impl Settings {
    pub fn target(&self) -> String {
        self.broker.as_ref().map_or(self.topic.clone(), |broker| format!("{} on {}", self.topic, broker.url))
    }

    pub fn check(&self) -> Result<()> {
        let levels: Vec<_> = self.topic.split('/').collect();
        // Whatever a name in a topic would have encoded, apart from `%` itself.
        let is_plain = |level: &&str| {
            let level = level.replace('%', "_");
            !level.is_empty() && !level.contains(char::is_control) && topic_under("", &[&level])[1..] == level
        };
        ensure!(
            self.topic.len() <= 200 && !self.topic.starts_with('$') && levels.iter().all(is_plain),
            "`topic` is up to 200 bytes such as \"site/readings\", with no `+`, `#`, leading `$` or empty level"
        );
        ensure!(
            !matches!(levels[..], ["wattmesh"] | ["wattmesh", "alerts" | "outliers" | "status", ..]),
            "`topic` would put readings among the mesh's alerts, outliers or statuses"
        );
        let Some(mut broker) = self.broker.clone() else { return Ok(()) };
        ensure!(broker.alerts.is_none(), "`broker.alerts` does not apply to readings");
        broker.files().try_for_each(|path| Confined::try_from(path.clone()).map(drop)).map_err(|e| anyhow!(e))
    }

    pub fn open(&self, site: &Site) -> Result<Publisher> {
        let mut own = self.broker.clone();
        own.iter_mut().flat_map(Mqtt::files).for_each(|path| *path = site.secrets_dir.join(&path));
        let broker = own.as_ref().or(site.broker.as_ref());
        let broker = broker.context("it needs a `broker.url`, since the aggregator has no [mqtt]")?;
        let mut options = broker.options(&format!("wattmesh-{:014x}", wattmesh_node::random() >> 8))?;
        options.set_keep_alive(KEEP_ALIVE);
        let (url, per_second) = (broker.url.to_string(), broker.max_per_second.get());
        Ok(Publisher {
            settings: self.clone(),
            url,
            options,
            per_second,
            link: None,
            next_load: Instant::now(),
        })
    }
}

impl Publisher {
    fn publish(&mut self, Load { catalog, readings, .. }: Load<'_>) -> Result<()> {
        let (client, connection) = self.link.get_or_insert_with(|| {
            let (client, mut connection) = Client::new(self.options.clone(), IN_FLIGHT);
            connection.eventloop.network_options.set_tcp_nodelay(true);
            (client, connection)
        });
        for &(series, reading) in readings {
            let (series, mut payload) = (&catalog[series], Vec::new());
            json::write(&mut payload, series, reading);
            let topic = topic_under(&self.settings.topic, &[&series.meter, &series.channel]);
            client.try_publish(topic, QoS::AtLeastOnce, self.settings.retain, payload)?;
        }
        let (deadline, mut unacknowledged) = (Instant::now() + ANSWER_WITHIN, readings.len());
        while unacknowledged > 0 {
            let event = connection.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let event =
                event.map_err(|_| anyhow!("it does not answer"))?.map_err(|error| anyhow!("{error}"))?;
            unacknowledged -= usize::from(matches!(event, Event::Incoming(Packet::PubAck(_))));
        }
        Ok(())
    }
}

impl Sink for Publisher {
    fn capacity(&self) -> usize {
        IN_FLIGHT.min(self.per_second as usize)
    }

    fn send(&mut self, load: Load<'_>) -> Result<Shortfall, Failure> {
        std::thread::sleep(self.next_load.saturating_duration_since(Instant::now()));
        self.next_load = Instant::now() + Duration::from_secs(load.readings.len() as u64) / self.per_second;
        self.publish(load).with_context(|| format!("cannot publish to {}", self.url))?;
        Ok(Shortfall::default())
    }

    fn is_stale(&self) -> bool {
        self.next_load.elapsed() > KEEP_ALIVE / 2
    }
}
