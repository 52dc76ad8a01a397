//! Publishing alerts, outliers and a node's own status to an MQTT broker, and listening to a topic.

mod messages;
mod publisher;
mod settings;
mod subscription;

pub use messages::topic_under;
pub use publisher::Broker;
pub use settings::{BrokerUrl, Mqtt};
pub use subscription::Subscription;
