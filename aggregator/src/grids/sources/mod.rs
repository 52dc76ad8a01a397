//! Streams of changes to a grid, such as switch events. The node that has home reads them.
//!
//! The broker keeps each stream's place, which moves on only once an event is durable. One that comes again
//! after a crash says what is stored already, and so makes no version.

mod event;
#[cfg(feature = "kafka")]
mod kafka;
mod mqtt;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Bytes;
use log::warn;
use serde::Deserialize;
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_node::mqtt::{Mqtt, OwnBroker};
use wattmesh_protocol::Millis;
use wattmesh_topology::{DEFAULT_GRID, check_grid_name};

use super::{Consult, Matter, Objection, Proposal};
use crate::hub::{Hub, RETRY_AFTER};
use crate::kafka::{Connection, check_topic};
use crate::layout::HOME;

/// A `[[grid_source]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    kind: Kind,
    topic: String,
    grid: Option<Arc<str>>,
    /// The name under which the broker keeps its place.
    session: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Mqtt(Box<OwnBroker>),
    /// With no `brokers` it is the cluster's.
    Kafka(Connection),
}

enum Broker {
    Mqtt(Box<Mqtt>),
    Kafka(Connection),
}

pub struct Source {
    broker: Broker,
    topic: String,
    grid: Arc<str>,
    session: String,
}

/// One message of either broker.
struct Message {
    /// For the log.
    place: String,
    /// The element that it is about, unless it says.
    subject: Option<String>,
    /// When it happened, unless it says. `None` if that cannot be known.
    time: Option<Millis>,
    payload: Bytes,
}

/// Takes one source's messages into its grid.
struct Intake {
    hub: Arc<Hub>,
    source: Source,
    applied: Counter,
    malformed: Counter,
    refused: Counter,
}

impl Settings {
    fn resolve(&self, mqtt: Option<&Mqtt>, cluster: Option<&Connection>, ca_file: &Path) -> Result<Source> {
        let (topic, grid) = (self.topic.clone(), self.grid.clone().unwrap_or(DEFAULT_GRID.into()));
        check_grid_name(&grid).map_err(|cause| anyhow!(cause))?;
        let broker = match &self.kind {
            Kind::Mqtt(own) => Broker::Mqtt(mqtt::broker(own, &topic, mqtt)?.into()),
            Kind::Kafka(own) => {
                check_topic(&topic)?;
                let base = if own.brokers.is_empty() { cluster } else { Some(own) };
                let mut connection = base.context("it needs `brokers`, or a [cluster]")?.clone();
                connection.properties.extend(own.properties.clone());
                connection.property_files.extend(own.property_files.clone());
                connection.check().map(|()| Broker::Kafka(connection))?
            }
        };
        let identity = format!("{grid}\n{topic}\n{}", wattmesh_node::config::read(ca_file)?.trim());
        let usual =
            || format!("wattmesh-grid-{:08x}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes()) as u32);
        let session = self.session.clone().unwrap_or_else(usual);
        wattmesh_node::identity::check_name(&session).context("its `session` is wrong")?;
        Ok(Source { broker, topic, grid, session })
    }
}

/// Reaches no broker. `ca_file` tells this mesh from others on the same one, and is the same on all its nodes.
pub fn resolve(
    tables: &[Settings],
    mqtt: Option<&Mqtt>,
    cluster: Option<&Connection>,
    ca_file: &Path,
) -> Result<Vec<Source>> {
    let mut sources: Vec<Source> = Vec::new();
    for (table, number) in tables.iter().zip(1..) {
        let source = table
            .resolve(mqtt, cluster, ca_file)
            .with_context(|| format!("grid_source {number} is wrong"))?;
        let is_apart = sources.iter().all(|other| other.session != source.session);
        ensure!(is_apart, "grid_source {number} would share an earlier one's place; give it a `session`");
        sources.push(source);
    }
    Ok(sources)
}

pub fn start(sources: Vec<Source>, hub: &Arc<Hub>, metrics: &Metrics) {
    let applied: Counter = metrics.add("grid_events", "Messages that grid sources have applied");
    let [malformed, refused] = ["malformed", "refused"].map(|reason| metrics.dropped("grid_events", reason));
    for source in sources {
        let (applied, malformed, refused) = (applied.clone(), malformed.clone(), refused.clone());
        actix::spawn(Intake { hub: hub.clone(), source, applied, malformed, refused }.run());
    }
}

impl Intake {
    async fn run(self) {
        let mut owned = self.hub.owned.subscribe();
        loop {
            _ = owned.wait_for(|owned| owned.contains_key(&HOME)).await;
            let reading = async {
                match &self.source.broker {
                    Broker::Mqtt(broker) => mqtt::read(broker, &self).await,
                    #[cfg(feature = "kafka")]
                    Broker::Kafka(connection) => kafka::read(connection, &self).await,
                    #[cfg(not(feature = "kafka"))]
                    Broker::Kafka(brokers) => {
                        Err(anyhow!("it is on {brokers}, but {}", crate::kafka::NOT_BUILT))
                    }
                }
            };
            tokio::select! {
                _ = async { owned.wait_for(|owned| !owned.contains_key(&HOME)).await.is_ok() } => {}
                failed = reading => {
                    failed.unwrap_or_else(|error| warn!("cannot read {}: {error:#}", self.source.topic));
                    tokio::time::sleep(25 * RETRY_AFTER).await;
                }
            }
        }
    }

    /// Returns once the message is durable, or counted as one that never will be.
    async fn take(&self, message: Message) {
        let (counter, cause) = match event::parse(&message) {
            Ok((time, edit)) => {
                match self.apply(time, serde_json::to_vec(&edit).unwrap_or_default().into()).await {
                    Ok(()) => {
                        self.applied.inc();
                        return;
                    }
                    Err(Objection::Unknown(cause) | Objection::Unfit(cause)) => (&self.refused, cause),
                }
            }
            Err(error) => (&self.malformed, format!("{error:#}")),
        };
        let cause = cause[..cause.floor_char_boundary(400)].replace(char::is_control, " ");
        warn!("grid {} skips a message from {}: {cause}", self.source.grid, message.place);
        counter.inc();
    }

    async fn apply(&self, time: Millis, json: Bytes) -> Result<(), Objection> {
        let Source { grid, topic, .. } = &self.source;
        let mut has_warned = false;
        loop {
            let by = format!("topic {topic}");
            let matter =
                Matter::Proposal(Proposal { is_snapshot: false, json: json.clone(), is_dry_run: false, by });
            match self.hub.call(HOME, Consult { grid: grid.clone(), time, matter }).await {
                Ok(verdict) => return verdict.map(drop),
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    warn!("grid {grid} waits: {error}")
                }
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}
