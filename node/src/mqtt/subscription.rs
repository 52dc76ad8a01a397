//! Listens to one topic, on a connection of its own so that nothing on it can hold up alerts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use log::{info, warn};
use rumqttc::{AsyncClient, Event, MqttOptions, Packet, QoS, SubscribeReasonCode};
use tokio::sync::mpsc;

use super::Mqtt;
use crate::Backoff;
use crate::metrics::{Counter, Metrics};

const QUEUE: usize = 16;

pub struct Subscription(mpsc::Receiver<Bytes>);

impl Subscription {
    pub fn check(topic: &str) -> Result<()> {
        ensure!(rumqttc::valid_filter(topic), "{topic:?} is not an MQTT topic");
        Ok(())
    }

    pub fn start(settings: &Mqtt, topic: String, metrics: &Metrics) -> Result<Subscription> {
        let options = settings.options(&format!("wattmesh-{:08x}", crate::random() as u32))?;
        let (payloads, queue) = mpsc::channel(QUEUE);
        let overflowed = metrics.dropped("mqtt_messages", "queue_full");
        actix::spawn(async move {
            let (mut backoff, mut last_failure) = (Backoff::up_to(Duration::from_secs(10)), String::new());
            loop {
                let dialled = Instant::now();
                let Err(error) = listen(options.clone(), &topic, &payloads, &overflowed).await;
                if error.to_string() != last_failure {
                    warn!("cannot listen to {topic}: {error}");
                    last_failure = error.to_string();
                }
                tokio::time::sleep(backoff.after(dialled.elapsed())).await;
            }
        });
        Ok(Subscription(queue))
    }

    /// The next payload that has arrived. Retained messages are left out: their age is unknown.
    pub fn try_next(&mut self) -> Option<Bytes> {
        self.0.try_recv().ok()
    }
}

async fn listen(
    options: MqttOptions,
    topic: &str,
    payloads: &mpsc::Sender<Bytes>,
    overflowed: &Counter,
) -> Result<std::convert::Infallible> {
    let (client, mut events) = AsyncClient::new(options, 1);
    client.try_subscribe(topic, QoS::AtMostOnce)?;
    loop {
        match events.poll().await? {
            Event::Incoming(Packet::SubAck(answer)) => {
                ensure!(!answer.return_codes.contains(&SubscribeReasonCode::Failure), "the broker refuses");
                info!("listening to {topic}");
            }
            Event::Incoming(Packet::Publish(message)) if !message.retain => {
                payloads.try_send(message.payload).unwrap_or_else(|_| _ = overflowed.inc());
            }
            _ => {}
        }
    }
}
