//! Devices that publish to an MQTT broker.

mod devices;
mod unacknowledged;

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use log::info;
use wattmesh_formats::Zone;
use wattmesh_formats::points::Field;
use wattmesh_formats::points::mapping::{Mapping, Meter};
use wattmesh_formats::points::presets::Preset;
use wattmesh_node::mqtt::{BrokerUrl, Heard, Listener, Mqtt, OwnBroker, client_id};

use self::devices::{Devices, Reader};
use self::unacknowledged::Unacknowledged;
use super::{Outlet, Source, Surroundings, Task};

crate::live::with_common_keys! {
    pub struct Settings {
        /// A broker other than that of `[mqtt]`, with the same keys as there.
        url: Option<BrokerUrl>,
        username: Option<String>,
        password: Option<String>,
        password_file: Option<PathBuf>,
        ca_file: Option<PathBuf>,
        cert_file: Option<PathBuf>,
        key_file: Option<PathBuf>,
        preset: Option<Preset>,
        #[serde(default)]
        topics: Vec<String>,
        #[serde(default)]
        fields: Vec<Field>,
        meter_level: Option<std::num::NonZeroUsize>,
        meter_field: Option<String>,
        time_field: Option<String>,
        timezone: Option<Zone>,
        status_topic: Option<String>,
        on_change: Option<bool>,
        /// Whether the broker keeps messages until their readings are in the spool.
        persistent: Option<bool>,
        max_series: Option<usize>,
    }
}

impl Settings {
    fn broker(&self, agent: &Surroundings<'_>) -> Result<Mqtt> {
        let Settings { url, username, password, password_file, ca_file, cert_file, key_file, .. } =
            self.clone();
        OwnBroker { url, username, password, password_file, ca_file, cert_file, key_file }.or(agent.mqtt)
    }

    fn filters(&self) -> Vec<String> {
        let usual = self.preset.filter(|_| self.topics.is_empty()).into_iter().flat_map(Preset::topics);
        usual.map(|&topic| topic.into()).chain(self.topics.clone()).chain(self.status_topic.clone()).collect()
    }

    fn reader(&self) -> Result<Reader> {
        let Settings { fields, meter_level, meter_field, time_field, status_topic, on_change, .. } =
            self.clone();
        let namers = [self.meter.is_some(), meter_level.is_some(), meter_field.is_some()];
        ensure!(
            namers.iter().filter(|is_set| **is_set).count() < 2,
            "set one of `meter`, `meter_level` and `meter_field`"
        );
        if let Some(preset) = self.preset {
            let is_mapped = namers[1]
                || namers[2]
                || time_field.is_some()
                || status_topic.is_some()
                || on_change.is_some();
            ensure!(
                fields.is_empty() && !is_mapped,
                "a `preset` knows its fields, meters, times and status; remove those keys"
            );
            ensure!(
                !namers[0] || !self.topics.is_empty(),
                "`meter` would join all devices in one; give the `topics` of one"
            );
            return Ok(Reader::Preset(preset));
        }
        if fields.is_empty() || self.topics.is_empty() {
            bail!("it needs a `preset` (tasmota, shelly or zigbee2mqtt), or `topics` and `fields`");
        }
        let wildcard = self.topics[0].split('/').position(|level| level == "+").map(|index| index + 1);
        let level = meter_level.map(usize::from).or(wildcard).filter(|_| !namers[0]);
        let meter = meter_field.map(Meter::Field).or(level.map(Meter::Level)).unwrap_or_default();
        let mapping =
            Mapping { fields, meter, time_field, status_topic, on_change: on_change.unwrap_or(false) };
        mapping.check().map_err(|cause| anyhow!(cause))?;
        Ok(Reader::Mapping(mapping))
    }
}

impl Source for Settings {
    fn place(&self) -> String {
        let what =
            self.topics.first().map(String::as_str).or(self.preset.map(Preset::name)).unwrap_or_default();
        format!("{} ({what})", self.url.as_ref().map_or("MQTT".into(), BrokerUrl::to_string))
    }

    fn check(&self, agent: &Surroundings<'_>) -> Result<()> {
        self.reader()?;
        self.filters().iter().try_for_each(|filter| Listener::check(filter))?;
        self.broker(agent)?.check()
    }

    fn start(&self, mut outlet: Outlet, agent: &Surroundings<'_>) -> Result<Task> {
        let filters = self.filters();
        // A session keeps its subscriptions, so other topics need another.
        let identity = format!("{filters:?} {:?} {:?} {:?}", self.preset, self.fields, self.meter);
        let hash = xxhash_rust::xxh3::xxh3_64(identity.as_bytes()) as u32;
        let session = format!("{}-{hash:08x}", client_id(agent.name, agent.identity));
        let session = Some(&*session).filter(|_| self.persistent != Some(false));
        let listener = Listener::new(&self.broker(agent)?, &filters, session)?;
        outlet.count_dropped("mqtt_messages", "unreadable", 0);
        outlet.catalog.set_limit(self.max_series.unwrap_or(super::USUAL_MAX_SERIES));
        Ok(Box::pin(listen(listener, Devices::new(self, self.reader()?, agent), outlet, filters.join(", "))))
    }
}

async fn listen(mut listener: Listener, mut devices: Devices, mut outlet: Outlet, topics: String) {
    let mut waiting = Unacknowledged::default();
    loop {
        let heard = tokio::select! {
            biased;
            message = waiting.next_stored() => {
                listener.acknowledge(message);
                continue;
            }
            heard = listener.next(), if !waiting.is_full() => heard,
        };
        match heard {
            Heard::Connected { is_resumed } => devices.connected(is_resumed),
            Heard::Subscribed => {
                info!("listening to {topics}");
                devices.subscribed(&outlet);
            }
            Heard::Message(message) => {
                if !waiting.is_repeat(&message) {
                    devices.take(&message, &mut outlet);
                }
                waiting.hand_over(&message, &mut outlet).await;
            }
            Heard::Lost(cause) => {
                waiting.disconnected();
                outlet.health.link_down(cause);
            }
        }
    }
}
