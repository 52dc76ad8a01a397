//! The actor that holds the connection to a broker.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use actix::prelude::*;
use anyhow::Result;
use log::{info, warn};
use rumqttc::{AsyncClient, ConnectionError, Event, LastWill, MqttOptions, Packet, QoS};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use wattmesh_protocol::{Findings, Pace, Rate};

use super::Mqtt;
use super::messages::{self, Message as Publication};
use crate::identity::Identity;
use crate::metrics::{Counter, Gauge, Metrics};
use crate::outbox::Pickup;
use crate::{Backoff, clock};

/// Messages sent and not yet acknowledged.
const IN_FLIGHT: usize = 64;
const MAX_RETAINED: usize = 100_000;

/// Nodes of two meshes may share a name and a broker; with one client id they would evict each other.
pub fn client_id(name: &str, identity: Option<&Identity>) -> String {
    let machine = || std::fs::read("/etc/machine-id").unwrap_or_default();
    let instance = identity.map_or_else(machine, |identity| identity.chain[0].to_vec());
    format!("wattmesh-{name}-{:08x}", crc32fast::hash(&instance))
}

/// A handle on the connection. The node's status is `online` while it holds, and `offline` by last will.
#[derive(Clone)]
pub struct Broker {
    publisher: Addr<Publisher>,
    connected: watch::Receiver<bool>,
}

impl Broker {
    pub fn start(
        settings: &Mqtt,
        name: &str,
        identity: Option<&Identity>,
        metrics: &Metrics,
    ) -> Result<Broker> {
        let mut options = settings.options(&client_id(name, identity))?;
        let will = messages::status(name, false);
        options.set_last_will(LastWill::new(will.topic, will.payload, QoS::AtLeastOnce, will.retain));
        // A broker that has lost this session has lost its retained messages too.
        options.set_clean_session(false);
        let per_second = i64::from(settings.max_per_second.get());
        let (is_connected, connected) = watch::channel(false);
        let publisher = Publisher {
            options,
            url: settings.url.to_string(),
            online: messages::status(name, true),
            rate: Rate { every: (1_000_000 / per_second).max(1), burst: per_second },
            pace: Pace::default(),
            wake: None,
            backoff: Backoff::up_to(Duration::from_secs(10)),
            dialled: Instant::now(),
            last_failure: String::new(),
            client: None,
            queue: VecDeque::new(),
            sent: 0,
            retained: BTreeMap::new(),
            is_connected,
            up: metrics.add("mqtt_connected", "1 while the broker is connected"),
            published: metrics.add("mqtt_messages", "Messages that the broker acknowledged"),
        };
        Ok(Broker { publisher: publisher.start(), connected })
    }

    pub fn is_connected(&self) -> watch::Receiver<bool> {
        self.connected.clone()
    }

    /// Returns once the broker has acknowledged all of it, however long that takes.
    pub async fn publish(&mut self, findings: Findings) -> Result<()> {
        let mut publications = messages::of(findings);
        while !publications.is_empty() {
            self.connected.wait_for(|connected| *connected).await?;
            publications = self.offer(publications).await?;
        }
        Ok(())
    }

    /// Tries once, and returns what the broker has not acknowledged.
    pub async fn offer(&self, publications: Vec<Publication>) -> Result<Vec<Publication>> {
        let (done, leftovers) = oneshot::channel();
        self.publisher.send(Publish { publications, done }).await?;
        Ok(leftovers.await?)
    }

    /// Publishes all that comes into the outbox from now on, until the task is aborted.
    pub fn serve(mut self, mut pickup: Pickup) -> JoinHandle<()> {
        actix::spawn(async move {
            crate::daemon::fail(pickup.drain(async |findings| self.publish(findings).await).await);
        })
    }
}

/// Its queue is bounded by its callers, who each wait for one job at a time.
struct Publisher {
    options: MqttOptions,
    url: String,
    online: Publication,
    /// In microseconds.
    rate: Rate,
    pace: Pace,
    wake: Option<SpawnHandle>,
    backoff: Backoff,
    dialled: Instant,
    last_failure: String,
    client: Option<AsyncClient>,
    queue: VecDeque<Job>,
    /// How many publications at the front of the queue are in flight.
    sent: usize,
    /// What is retained, by topic, for a broker that forgets them.
    retained: BTreeMap<String, Publication>,
    is_connected: watch::Sender<bool>,
    up: Gauge,
    published: Counter,
}

struct Job {
    unacknowledged: VecDeque<Publication>,
    done: oneshot::Sender<Vec<Publication>>,
}

/// Answers on `done` with what the broker had not acknowledged when the connection broke.
#[derive(Message)]
#[rtype(result = "()")]
struct Publish {
    publications: Vec<Publication>,
    done: oneshot::Sender<Vec<Publication>>,
}

impl Job {
    fn finish(self) {
        let _ = self.done.send(self.unacknowledged.into());
    }
}

impl Publisher {
    /// Each connection gets a new client, because an old one would repeat or discard requests unasked.
    fn dial(&mut self, ctx: &mut Context<Self>) {
        let (client, mut events) = AsyncClient::new(self.options.clone(), IN_FLIGHT);
        events.network_options.set_tcp_nodelay(true);
        (self.client, self.dialled) = (Some(client), Instant::now());
        ctx.add_stream(futures_util::stream::unfold(Some(events), async |events| {
            let mut events = events?;
            let event = events.poll().await;
            let rest = event.is_ok().then_some(events);
            Some((event, rest))
        }));
    }

    fn send_more(&mut self, ctx: &mut Context<Self>) {
        let Some(client) = &self.client else { return };
        let queued = self.queue.iter().flat_map(|job| &job.unacknowledged);
        for Publication { topic, payload, retain } in queued.take(IN_FLIGHT).skip(self.sent) {
            if !self.pace.allows(self.rate, clock::uptime().as_micros() as i64) {
                self.wake.get_or_insert_with(|| {
                    ctx.run_later(Duration::from_millis(10), |publisher, ctx| {
                        publisher.wake = None;
                        publisher.send_more(ctx);
                    })
                });
                return;
            }
            if client.try_publish(topic, QoS::AtLeastOnce, *retain, payload.as_bytes()).is_err() {
                return;
            }
            self.sent += 1;
        }
    }

    /// A broker acknowledges QoS 1 messages in the order that it got them.
    fn acknowledged(&mut self) {
        let Some(job) = self.queue.front_mut().filter(|_| self.sent > 0) else { return };
        if let Some(message) =
            job.unacknowledged.pop_front().filter(|message| message.retain && *message != self.online)
        {
            self.retained.remove(&message.topic);
            if !message.payload.is_empty() && self.retained.len() < MAX_RETAINED {
                self.retained.insert(message.topic.clone(), message);
            }
        }
        self.sent -= 1;
        self.published.inc();
        if let Some(job) = self.queue.pop_front_if(|job| job.unacknowledged.is_empty()) {
            job.finish();
        }
    }

    fn set_connected(&mut self, connected: bool) {
        self.is_connected.send_replace(connected);
        self.up.set(connected.into());
    }
}

impl Actor for Publisher {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.dial(ctx);
    }
}

impl Handler<Publish> for Publisher {
    type Result = ();

    fn handle(&mut self, Publish { publications, done }: Publish, ctx: &mut Context<Self>) {
        let job = Job { unacknowledged: publications.into(), done };
        if *self.is_connected.borrow() && !job.unacknowledged.is_empty() {
            self.queue.push_back(job);
            self.send_more(ctx);
        } else {
            job.finish();
        }
    }
}

impl StreamHandler<Result<Event, ConnectionError>> for Publisher {
    fn handle(&mut self, event: Result<Event, ConnectionError>, ctx: &mut Context<Self>) {
        match event {
            Ok(Event::Incoming(Packet::ConnAck(welcome))) => {
                let forgotten = self.retained.values().filter(|_| !welcome.session_present);
                let greeting = std::iter::once(&self.online).chain(forgotten).cloned().collect();
                info!("connected to {}", self.url);
                self.last_failure.clear();
                self.queue.push_back(Job { unacknowledged: greeting, done: oneshot::channel().0 });
                self.set_connected(true);
            }
            Ok(Event::Incoming(Packet::PubAck(_))) => self.acknowledged(),
            Ok(_) => return,
            Err(error) if error.to_string() == self.last_failure => return,
            Err(error) => {
                warn!("cannot reach {}: {error}; alerts wait until it is back", self.url);
                self.last_failure = error.to_string();
                return;
            }
        }
        self.send_more(ctx);
    }

    fn finished(&mut self, ctx: &mut Context<Self>) {
        (self.client, self.sent) = (None, 0);
        self.set_connected(false);
        self.queue.drain(..).for_each(Job::finish);
        ctx.run_later(self.backoff.after(self.dialled.elapsed()), Self::dial);
    }
}
