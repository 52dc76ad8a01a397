//! Listens to topics, on a connection of its own so that nothing on it can hold up alerts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use log::warn;
pub use rumqttc::Publish;
use rumqttc::{
    AsyncClient, ConnectionError, Event, EventLoop, MqttOptions, Packet, QoS, StateError, SubscribeFilter,
    SubscribeReasonCode,
};

use super::Mqtt;
use crate::Backoff;

/// Zigbee2MQTT retains its list of devices beside their readings, and that runs to megabytes.
const MAX_PACKET: usize = 8 << 20;

pub enum Heard {
    /// A session that is resumed brings what was not acknowledged, and what the broker has kept since.
    Connected {
        is_resumed: bool,
    },
    /// Retained messages follow.
    Subscribed,
    Message(Publish),
    /// The next call dials again, after a pause.
    Lost(String),
}

pub struct Listener {
    options: MqttOptions,
    filters: Vec<SubscribeFilter>,
    link: Option<(AsyncClient, EventLoop)>,
    backoff: Backoff,
    dialled: Option<Instant>,
    /// The session holds a message that is too large, and would offer it for ever.
    must_start_afresh: bool,
    /// What was last logged of the present outage.
    logged: String,
}

impl Listener {
    pub fn check(filter: &str) -> Result<()> {
        let is_valid = rumqttc::valid_filter(filter) && !filter.contains(char::is_control);
        ensure!(is_valid, "{filter:?} is not an MQTT topic");
        Ok(())
    }

    /// Under the client id of a `session`, the broker keeps each message until it is acknowledged.
    pub fn new(settings: &Mqtt, filters: &[String], session: Option<&str>) -> Result<Listener> {
        let passing = format!("wattmesh-{:08x}", crate::random() as u32);
        let mut options = settings.options(session.unwrap_or(&passing))?;
        options.set_clean_session(session.is_none()).set_manual_acks(session.is_some());
        options.set_max_packet_size(MAX_PACKET, MAX_PACKET);
        let qos = if session.is_some() { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        Ok(Listener {
            options,
            filters: filters.iter().map(|filter| SubscribeFilter::new(filter.clone(), qos)).collect(),
            link: None,
            backoff: Backoff::up_to(Duration::from_secs(10)),
            dialled: None,
            must_start_afresh: false,
            logged: String::new(),
        })
    }

    pub async fn next(&mut self) -> Heard {
        self.poll().await.unwrap_or_else(|error| {
            self.link = None;
            Heard::Lost(error.to_string())
        })
    }

    /// The same, and it logs each outage once.
    pub async fn next_logged(&mut self) -> Heard {
        let heard = self.next().await;
        match &heard {
            Heard::Subscribed => self.logged.clear(),
            Heard::Lost(cause) if *cause != self.logged => {
                warn!("cannot listen to {}: {cause}", self.filters[0].path);
                self.logged.clone_from(cause);
            }
            _ => {}
        }
        heard
    }

    /// Takes effect during the next call of [`next`](Self::next). Acknowledge in the order of arrival.
    pub fn acknowledge(&self, id: u16) {
        if let Some((client, _)) = &self.link {
            let _ = client.try_ack(&Publish { pkid: id, ..Publish::new("", QoS::AtLeastOnce, []) });
        }
    }

    async fn poll(&mut self) -> Result<Heard> {
        let (_, events) = match &mut self.link {
            Some(link) => link,
            None => {
                let link = self.dial().await?;
                self.link.insert(link)
            }
        };
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(welcome))) => {
                    return Ok(Heard::Connected { is_resumed: welcome.session_present });
                }
                Ok(Event::Incoming(Packet::SubAck(answer))) => {
                    let is_refused = answer.return_codes.contains(&SubscribeReasonCode::Failure);
                    ensure!(!is_refused, "the broker refuses the subscription");
                    return Ok(Heard::Subscribed);
                }
                Ok(Event::Incoming(Packet::Publish(message))) => return Ok(Heard::Message(message)),
                Ok(_) => {}
                Err(ConnectionError::MqttState(StateError::Deserialization(
                    rumqttc::Error::PayloadSizeLimitExceeded(size),
                ))) => {
                    self.must_start_afresh = !self.options.clean_session();
                    anyhow::bail!("a message has {size} bytes, and the limit is {MAX_PACKET}");
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Each connection gets a new client, because an old one would repeat or discard requests unasked.
    async fn dial(&mut self) -> Result<(AsyncClient, EventLoop)> {
        if let Some(dialled) = self.dialled {
            tokio::time::sleep(self.backoff.after(dialled.elapsed())).await;
        }
        self.dialled = Some(Instant::now());
        if self.must_start_afresh {
            let mut options = self.options.clone();
            options.set_clean_session(true);
            EventLoop::new(options, 1).poll().await?;
            self.must_start_afresh = false;
        }
        // Room for an acknowledgement of every packet id. It takes memory only when used.
        let (client, mut events) = AsyncClient::new(self.options.clone(), 1 << 16);
        events.network_options.set_tcp_nodelay(true);
        client.try_subscribe_many(self.filters.clone())?;
        Ok((client, events))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn an_outage_is_forgotten_once_it_is_over() {
        const CONNACK: [u8; 4] = [0x20, 2, 0, 0];
        const SUBACK: [u8; 5] = [0x90, 3, 0, 1, 0];
        let broker = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("mqtt://{}", broker.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move {
            drop(broker.accept().await);
            let (mut client, _) = broker.accept().await.unwrap();
            for answer in [&CONNACK[..], &SUBACK] {
                assert!(client.read(&mut [0; 256]).await.unwrap() > 0);
                client.write_all(answer).await.unwrap();
            }
            std::future::pending::<()>().await;
        });
        let mut listener = Listener::new(&Mqtt::at(url), &["garden".into()], None).unwrap();
        assert!(matches!(listener.next_logged().await, Heard::Lost(cause) if cause == listener.logged));
        assert!(matches!(listener.next_logged().await, Heard::Connected { .. }));
        assert!(matches!(listener.next_logged().await, Heard::Subscribed));
        assert_eq!(listener.logged, "");
    }
}
