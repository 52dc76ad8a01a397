//! Publishing alerts, outliers and a node's own status to an MQTT broker, and listening to topics.

mod listener;
mod messages;
mod own_broker;
mod publisher;
mod settings;
mod subscription;

pub use listener::{Heard, Listener, Publish};
pub use messages::{Message, OWN_TOPICS, status, topic_under};
pub use own_broker::OwnBroker;
pub use publisher::{Broker, client_id};
pub use settings::{BrokerUrl, Mqtt};
pub use subscription::Subscription;
