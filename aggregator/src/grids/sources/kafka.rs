//! Events from Kafka, in a consumer group whose one member is the node that has home.

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rdkafka::ClientContext;
use rdkafka::Message as _;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use tokio::sync::{mpsc, oneshot};
use wattmesh_node::clock;

use super::{Intake, Message, Source};
use crate::kafka::{Connection, Logger};

const POLL: Duration = Duration::from_millis(200);

/// A message, and the way to say that it is dealt with.
type Handover = (Message, oneshot::Sender<()>);

pub(super) async fn read(connection: &Connection, intake: &Intake) -> Result<()> {
    let Source { topic, session, .. } = &intake.source;
    // A real broker's least, which is how long a node that was killed holds up the next.
    let mut client =
        connection.client_with(&[("session.timeout.ms", "6000"), ("heartbeat.interval.ms", "1000")])?;
    client.set("group.id", session).set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    client.set("allow.auto.create.topics", "false").set("topic.metadata.refresh.interval.ms", "10000");
    client.set("queued.max.messages.kbytes", "1024");
    // Its own error might quote a value.
    let consumer: BaseConsumer<Logger> = (client.create_with_context(Logger::default()))
        .map_err(|_| anyhow!("the properties do not suit a consumer"))?;
    consumer.subscribe(&[topic])?;

    // Leaving the group blocks, so the consumer ends on its own thread too.
    let (sender, mut messages) = mpsc::channel(1);
    thread::Builder::new().name("grid-source".into()).spawn(move || fetch(&consumer, &sender))?;
    while let Some((message, done)) = messages.recv().await {
        intake.take(message).await;
        _ = done.send(());
    }
    bail!("Kafka's group has shut it out")
}

fn fetch(consumer: &BaseConsumer<Logger>, messages: &mpsc::Sender<Handover>) {
    let complain =
        |error: KafkaError| consumer.context().error(error.clone(), &format!("a grid's source: {error}"));
    while !messages.is_closed() {
        let record = match consumer.poll(POLL) {
            Some(Ok(record)) => record,
            Some(Err(KafkaError::MessageConsumptionFatal(_))) => return,
            other => {
                other.and_then(Result::err).into_iter().for_each(complain);
                continue;
            }
        };
        // A tombstone is for the topic's compaction, and deletes nothing here.
        if let Some(payload) = record.payload() {
            let message = Message {
                place: format!(
                    "{}, partition {}, offset {}",
                    record.topic(),
                    record.partition(),
                    record.offset()
                ),
                subject: record
                    .key_view::<str>()
                    .and_then(Result::ok)
                    .filter(|key| !key.is_empty())
                    .map(Into::into),
                time: record.timestamp().to_millis().or_else(|| Some(clock::wall())),
                payload: payload.to_vec().into(),
            };
            let (done, is_done) = oneshot::channel();
            if messages.blocking_send((message, done)).is_err() || is_done.blocking_recv().is_err() {
                return;
            }
        }
        consumer.commit_message(&record, CommitMode::Sync).unwrap_or_else(complain);
    }
}
