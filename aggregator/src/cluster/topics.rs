//! The cluster's two topics, each with one partition for each of ours. Everything here blocks.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use wattmesh_node::daemon::fail;

use super::Settings;
use crate::kafka::{Connection, Logger};

/// For any one request.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// Starts each record, and ends with the version of its format.
const MAGIC: &[u8] = b"wm\x01";

#[derive(Clone)]
pub struct Topics {
    /// The commands.
    pub log: String,
    /// Compacted: decisions, and who has which partition.
    pub control: String,
    pub logger: Logger,
    name: String,
    partitions: usize,
    connection: Connection,
}

/// A key, and a value unless it is a tombstone.
pub type Record = (String, Option<Vec<u8>>);

pub fn payload(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(value, MAGIC.to_vec()).expect("writing to memory cannot fail")
}

/// `None` for a tombstone, and for what something else has written to the topic.
pub fn content<'a, T: serde::Deserialize<'a>>(message: &'a BorrowedMessage<'_>) -> Result<Option<T>> {
    let Some((magic, rest)) = message.payload().and_then(|bytes| bytes.split_at_checked(MAGIC.len())) else {
        return Ok(None);
    };
    let is_newer = magic[..2] == MAGIC[..2] && magic > MAGIC;
    ensure!(!is_newer, "topic {} was written by a newer release of wattmesh", message.topic());
    Ok(postcard::from_bytes(rest).ok().filter(|_| magic == MAGIC))
}

impl Topics {
    pub fn new(settings: &Settings) -> Topics {
        // No plan may write to a topic with this prefix.
        let name = format!("wattmesh.{}", settings.name);
        Topics {
            log: format!("{name}.log"),
            control: format!("{name}.control"),
            logger: Logger::default(),
            name,
            partitions: settings.layout().all().count(),
            connection: settings.kafka.clone(),
        }
    }

    /// What correctness needs comes after the user's properties.
    pub fn client(&self) -> Result<ClientConfig> {
        // librdkafka would wait a minute for a broker whose machine has gone.
        let defaults =
            [("socket.timeout.ms", "10000"), ("reconnect.backoff.max.ms", "1000"), ("linger.ms", "0")];
        let mut client = self.connection.client_with(&defaults)?;
        client.set("allow.auto.create.topics", "false").set("group.id", &self.name);
        client.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        Ok(client)
    }

    /// Creates those that are missing. One with another number of partitions ends the process: no waiting mends it.
    pub fn ensure(&self) -> Result<()> {
        let admin: AdminClient<Logger> = self.client()?.create_with_context(self.logger.clone())?;
        // A checkpoint may be older than any retention, if the cluster has been off.
        for (topic, policy) in
            [(&self.log, ("retention.ms", "-1")), (&self.control, ("cleanup.policy", "compact"))]
        {
            let metadata = admin.inner().fetch_metadata(Some(topic), ANSWER_WITHIN)?;
            let found = metadata.topics().first().context("the broker gave no metadata")?;
            match (found.error().map(RDKafkaErrorCode::from), found.partitions().len()) {
                (None, count) if count == self.partitions => {}
                (None, count) => {
                    let needed = self.partitions;
                    fail(anyhow!(
                        "topic {topic} has {count} partitions, but `partitions = {}` in [cluster] needs {needed}",
                        needed - 1
                    ));
                }
                (Some(RDKafkaErrorCode::UnknownTopicOrPartition), _) => {
                    let copies = metadata.brokers().len().clamp(1, 3) as i32;
                    let new = NewTopic::new(topic, self.partitions as i32, TopicReplication::Fixed(copies));
                    let new = new
                        .set(policy.0, policy.1)
                        .set("min.insync.replicas", if copies == 3 { "2" } else { "1" });
                    let options = AdminOptions::new().request_timeout(Some(ANSWER_WITHIN));
                    match block_on(admin.create_topics([&new], &options))?.remove(0) {
                        Ok(_) => log::info!("created topic {topic}, with a replication factor of {copies}"),
                        Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {
                            bail!("topic {topic} is being created")
                        }
                        Err((_, cause)) => bail!("cannot create topic {topic}: {cause}"),
                    }
                }
                (Some(cause), _) => bail!("topic {topic}: {cause}"),
            }
        }
        Ok(())
    }

    /// Deletes the log's records before an offset.
    pub fn trim(&self, partition: u8, before: i64) -> Result<()> {
        let trim = || {
            let admin: AdminClient<Logger> = self.client()?.create_with_context(self.logger.clone())?;
            let (mut offsets, options) =
                (TopicPartitionList::new(), AdminOptions::new().request_timeout(Some(ANSWER_WITHIN / 2)));
            offsets.add_partition_offset(&self.log, partition.into(), Offset::Offset(before))?;
            let outcomes = block_on(admin.delete_records(&offsets, &options))?;
            anyhow::Ok(outcomes.elements().iter().try_for_each(|outcome| outcome.error())?)
        };
        trim().with_context(|| format!("cannot trim topic {}", self.log))
    }

    pub fn reader(&self, topic: &str, partition: u8, from: Offset) -> Result<BaseConsumer<Logger>> {
        let mut client = self.client()?;
        client.set("auto.offset.reset", if from == Offset::Beginning { "earliest" } else { "error" });
        client.set("enable.partition.eof", "true");
        // librdkafka would rest for a second whenever that much is waiting.
        client.set("queued.max.messages.kbytes", "16384").set("fetch.queue.backoff.ms", "10");
        let (reader, mut wanted) = (
            client.create_with_context::<_, BaseConsumer<_>>(self.logger.clone())?,
            TopicPartitionList::new(),
        );
        wanted.add_partition_offset(topic, partition.into(), from)?;
        reader.assign(&wanted)?;
        Ok(reader)
    }

    /// Shows `take` the records at these offsets, less those that compaction has removed.
    pub fn read(
        &self,
        topic: &str,
        partition: u8,
        offsets: Range<i64>,
        mut take: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let (reader, mut heard) =
            (self.reader(topic, partition, Offset::Offset(offsets.start))?, Instant::now());
        loop {
            match reader.poll(ANSWER_WITHIN) {
                Some(Ok(message)) if message.offset() < offsets.end => {
                    take(&message)?;
                    if message.offset() + 1 == offsets.end {
                        return Ok(());
                    }
                    heard = Instant::now();
                }
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                // librdkafka recovers from most errors by itself.
                Some(Err(cause)) => {
                    ensure!(heard.elapsed() < ANSWER_WITHIN, "cannot read topic {topic}: {cause}")
                }
                None => ensure!(
                    heard.elapsed() < ANSWER_WITHIN,
                    "cannot read topic {topic}: Kafka gave no answer"
                ),
            }
        }
    }
}

/// Writes to one partition of either topic.
pub struct Pen {
    pub topics: Topics,
    pub partition: u8,
    /// Made anew after a failure, since some leave it of no more use.
    producer: Option<FutureProducer<Logger>>,
}

impl Pen {
    pub fn new(topics: Topics, partition: u8) -> Pen {
        Pen { topics, partition, producer: None }
    }

    fn with_producer<T>(
        &mut self,
        act: impl FnOnce(&Pen, &FutureProducer<Logger>) -> Result<T>,
    ) -> Result<T> {
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => {
                let mut client = self.topics.client()?;
                client
                    .set("acks", "all")
                    .set("enable.idempotence", "true")
                    .set("queue.buffering.max.messages", "0");
                client.set("message.timeout.ms", ANSWER_WITHIN.as_millis().to_string());
                client.create_with_context(self.topics.logger.clone())?
            }
        };
        act(self, &producer).inspect(|_| self.producer = Some(producer))
    }

    /// Returns their offsets, once every replica in step has them. After an error they may be there too.
    pub fn write(&mut self, topic: &str, records: &[Record]) -> Result<Vec<i64>> {
        let written = self.with_producer(|pen, producer| {
            let sent = records.iter().map(|(key, value)| {
                let record = FutureRecord::to(topic).partition(pen.partition.into()).key(key);
                producer
                    .send_result(FutureRecord { payload: value.as_ref(), ..record })
                    .map_err(|(error, _)| error)
            });
            let deliveries = futures_util::future::try_join_all(sent.collect::<Result<Vec<_>, _>>()?);
            let deliveries = block_on(deliveries)?.into_iter();
            Ok(deliveries
                .map(|delivery| delivery.map(|at| at.offset).map_err(|(error, _)| error))
                .collect::<Result<_, _>>()?)
        });
        written.with_context(|| format!("cannot write to topic {topic}"))
    }

    /// The offsets that the topic holds.
    pub fn extent(&mut self, topic: &str) -> Result<Range<i64>> {
        let extent = self.with_producer(|pen, producer| {
            let extent = producer.client().fetch_watermarks(topic, pen.partition.into(), ANSWER_WITHIN / 2);
            // Its text already has its source's.
            extent.map_err(|error| anyhow!("{error}"))
        });
        extent.map(|(start, end)| start..end).with_context(|| format!("cannot reach topic {topic}"))
    }
}
