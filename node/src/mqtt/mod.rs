//! Publishing alerts, outliers and a node's own status to an MQTT broker.

mod messages;
mod publisher;
mod settings;

pub use publisher::Broker;
pub use settings::{BrokerUrl, Mqtt};
