//! Events from MQTT, in a persistent session that all of a cluster's nodes share.

use anyhow::Result;
use log::info;
use wattmesh_node::clock;
use wattmesh_node::mqtt::{Heard, Listener, Mqtt, OwnBroker};

use super::{Intake, Message, Source};

/// A broker other than that of `[mqtt]`, with the same keys as there.
pub fn broker(own: &OwnBroker, topic: &str, usual: Option<&Mqtt>) -> Result<Mqtt> {
    Listener::check(topic)?;
    let broker = own.or(usual)?;
    broker.check().map(|()| broker)
}

pub(super) async fn read(broker: &Mqtt, intake: &Intake) -> Result<()> {
    let Source { topic, session, grid, .. } = &intake.source;
    let mut listener = Listener::new(broker, std::slice::from_ref(topic), Some(session))?;
    let mut last_time = 0;
    let level = topic.split('/').position(|level| level == "+");
    loop {
        match listener.next_logged().await {
            Heard::Connected { is_resumed: true } | Heard::Lost(_) => {}
            Heard::Connected { .. } => info!("the broker has kept no messages of {topic} for grid {grid}"),
            Heard::Subscribed => info!("grid {grid} follows {topic}"),
            Heard::Message(message) => {
                // An empty one only clears what was retained.
                if !message.payload.is_empty() {
                    // Two in one millisecond must keep their order.
                    last_time = clock::wall().max(last_time + 1);
                    let mut levels = message.topic.split('/');
                    let subject =
                        level.map_or(levels.clone().next_back(), |level| levels.nth(level)).map(Into::into);
                    let (place, time) =
                        (format!("{:?}", message.topic), (!message.retain).then_some(last_time));
                    intake.take(Message { place, subject, time, payload: message.payload }).await;
                }
                if message.pkid != 0 {
                    listener.acknowledge(message.pkid);
                }
            }
        }
    }
}
