//! One topic's payloads, for a caller that looks now and then.

use anyhow::Result;
use bytes::Bytes;
use log::info;
use tokio::sync::mpsc;

use super::{Heard, Listener, Mqtt};
use crate::metrics::Metrics;

const QUEUE: usize = 16;

pub struct Subscription(mpsc::Receiver<Bytes>);

impl Subscription {
    pub fn check(topic: &str) -> Result<()> {
        Listener::check(topic)
    }

    pub fn start(settings: &Mqtt, topic: String, metrics: &Metrics) -> Result<Subscription> {
        let mut listener = Listener::new(settings, std::slice::from_ref(&topic), None)?;
        let (payloads, queue) = mpsc::channel(QUEUE);
        let overflowed = metrics.dropped("mqtt_messages", "queue_full");
        actix::spawn(async move {
            loop {
                match listener.next_logged().await {
                    Heard::Subscribed => info!("listening to {topic}"),
                    Heard::Message(message) if !message.retain => {
                        payloads.try_send(message.payload).unwrap_or_else(|_| _ = overflowed.inc());
                    }
                    _ => {}
                }
            }
        });
        Ok(Subscription(queue))
    }

    /// The next payload that has arrived. Retained messages are left out: their age is unknown.
    pub fn try_next(&mut self) -> Option<Bytes> {
        self.0.try_recv().ok()
    }
}
