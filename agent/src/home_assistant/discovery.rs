//! The topics and payloads of one meter.

use std::fmt::Write;

use serde_json::{Value, json};
use wattmesh_node::mqtt::{Message, status, topic_under};
use wattmesh_protocol::{Millis, SECOND};

use super::books::{Figure, Part, Quantity};

pub struct Device<'a> {
    pub prefix: &'a str,
    pub agent: &'a str,
    pub meter: &'a str,
    pub expire_after: Millis,
}

/// Every byte but letters, digits and `_` becomes `-` and its hex, so `--` can join names with no two alike.
fn id(name: &str) -> String {
    name.bytes().fold(String::new(), |mut id, byte| {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' => id.push(byte.into()),
            _ => _ = write!(id, "-{byte:02x}"),
        }
        id
    })
}

impl Quantity {
    fn class_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Quantity::Power => ("power", "W"),
            Quantity::Energy => ("energy", "kWh"),
            Quantity::Gas => ("gas", "m³"),
            Quantity::Water => ("water", "m³"),
        }
    }
}

impl Figure {
    /// In the state's JSON, and in the entity's ids.
    fn key(&self) -> String {
        let (channel, (class, _)) = (id(&self.channel), self.quantity.class_and_unit());
        match self.part {
            Part::Own if channel.starts_with(class) => channel,
            Part::Own => format!("{class}--{channel}"),
            Part::Drawn => format!("drawn--{channel}"),
            Part::Fed => format!("fed--{channel}"),
        }
    }

    fn name(&self) -> String {
        let words = self.channel.replace('_', " ");
        let mut letters = words.chars();
        match self.part {
            Part::Own => letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect(),
            Part::Drawn => format!("Energy from {words}"),
            Part::Fed => format!("Energy from negative {words}"),
        }
    }
}

impl Device<'_> {
    fn topic(&self, last: &str) -> String {
        topic_under("wattmesh", &["meters", self.agent, self.meter, last])
    }

    /// `None` removes the entity.
    fn config(&self, component: &str, key: &str, config: Option<Value>) -> Message {
        let (node, meter) = (format!("wattmesh--{}", id(self.agent)), id(self.meter));
        let payload = config.map(|mut config| {
            config["unique_id"] = format!("{node}--{meter}--{key}").into();
            config["device"] = json!({"identifiers": [format!("{node}--{meter}")], "name": self.meter, "model": "wattmesh meter"});
            config["origin"] = json!({"name": "wattmesh", "sw_version": env!("CARGO_PKG_VERSION")});
            config.to_string()
        });
        let topic = format!("{}/{component}/{node}/{meter}--{key}/config", self.prefix);
        Message { topic, payload: payload.unwrap_or_default(), retain: true }
    }

    pub fn sensor(&self, figure: &Figure, exists: bool) -> Message {
        let quantity = if figure.part == Part::Own { figure.quantity } else { Quantity::Energy };
        let (key, (class, unit)) = (figure.key(), quantity.class_and_unit());
        let config = json!({
            "name": figure.name(),
            "device_class": class,
            "unit_of_measurement": unit,
            "state_class": if quantity == Quantity::Power { "measurement" } else { "total_increasing" },
            "state_topic": self.topic("state"),
            "value_template": format!("{{{{ value_json.get('{key}') }}}}"),
            "expire_after": (self.expire_after / SECOND).max(1),
            "availability": [{"topic": status(self.agent, true).topic}, {"topic": self.topic("availability")}],
            "availability_mode": "all",
        });
        self.config("sensor", &key, exists.then_some(config))
    }

    /// It stays available while the meter is away, since that is a problem to show.
    pub fn problem_sensor(&self, exists: bool) -> Message {
        let config = json!({
            "name": "Problem",
            "device_class": "problem",
            "state_topic": self.topic("problem"),
            "availability_topic": status(self.agent, true).topic,
        });
        self.config("binary_sensor", "problem", exists.then_some(config))
    }

    /// Never retained: Home Assistant would take an old value for a new one.
    pub fn state<'a>(&self, figures: impl Iterator<Item = (&'a Figure, Option<f64>)>) -> Message {
        let round = |value: f64| (value * 1e6).round() / 1e6;
        let state: Value = figures.map(|(figure, value)| (figure.key(), value.map(round))).collect();
        Message { topic: self.topic("state"), payload: state.to_string(), retain: false }
    }

    /// `None` clears it, here and below.
    pub fn problem(&self, is_on: Option<bool>) -> Message {
        let payload = is_on.map_or("", |is_on| if is_on { "ON" } else { "OFF" });
        Message { topic: self.topic("problem"), payload: payload.into(), retain: true }
    }

    pub fn availability(&self, is_online: Option<bool>) -> Message {
        let payload = is_online.map(|is_online| status(self.agent, is_online).payload).unwrap_or_default();
        Message { topic: self.topic("availability"), payload, retain: true }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ids_are_safe_and_no_two_are_alike() {
        let names =
            ["a", "a-", "-a", "a--b", "a-2d", "a b", "a_b", "a/b", "Küche'}}", "power", "problem", "drawn"];
        let mut ids = Vec::new();
        for (meter, channel) in names.iter().flat_map(|meter| names.map(|channel| (meter, channel))) {
            let device = Device { prefix: "homeassistant", agent: "pi.home", meter, expire_after: 1 };
            let kinds =
                [(Quantity::Power, Part::Own), (Quantity::Power, Part::Drawn), (Quantity::Energy, Part::Own)];
            for (quantity, part) in kinds {
                let message = device.sensor(&Figure { channel: channel.into(), quantity, part }, true);
                assert_eq!(message.topic.split('/').count(), 5);
                assert!(
                    message.topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-/".contains(&byte))
                );
                ids.push(message.payload.parse::<Value>().unwrap()["unique_id"].to_string());
            }
        }
        assert_eq!(ids.iter().collect::<BTreeSet<_>>().len(), ids.len());
    }
}
