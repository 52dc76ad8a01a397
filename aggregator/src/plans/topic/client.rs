//! librdkafka for a topic's reader. Both halves unpark the thread that made them when they have news.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::sync::watch;
use wattmesh_protocol::Millis;

use crate::kafka::{Connection, Logger};

const SURVEY_EVERY: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// Each has a queue of its own.
const MAX_PARTITIONS: usize = 1024;
const QUEUE_KBYTES: &str = "512";

/// What a topic held at one moment.
pub struct Survey {
    pub cluster: Option<String>,
    pub extents: BTreeMap<i32, Range<i64>>,
    /// Where each partition stood at the time that was asked for.
    pub starts: BTreeMap<i32, i64>,
}

/// The last survey, and why there is none since.
#[derive(Clone, Default)]
pub struct Outlook {
    pub survey: Option<Arc<Survey>>,
    pub trouble: Option<String>,
}

fn config(connection: &Connection) -> Result<ClientConfig> {
    let mut config = connection.client()?;
    config.set("allow.auto.create.topics", "false").set("reconnect.backoff.max.ms", "1000");
    Ok(config)
}

fn create(config: &ClientConfig) -> Result<BaseConsumer<Logger>> {
    // Its own error might quote a value.
    config.create_with_context(Logger::quiet()).map_err(|_| anyhow!("the properties do not suit a consumer"))
}

/// Surveys the topic on a thread of its own, so that no feed waits for a broker, until the result is dropped.
pub fn watch(
    connection: Connection,
    topic: String,
    start: Option<Millis>,
) -> Result<watch::Receiver<Outlook>> {
    let ((outlook, watcher), feed) = (watch::channel(Outlook::default()), thread::current());
    let mut surveyor = Surveyor { connection, topic, start, client: None, starts: None };
    thread::Builder::new().name("survey".into()).spawn(move || {
        while !outlook.is_closed() {
            let survey = surveyor.survey();
            outlook.send_modify(|outlook| match survey {
                Ok(survey) => *outlook = Outlook { survey: Some(Arc::new(survey)), trouble: None },
                Err(error) => outlook.trouble = Some(format!("{error:#}")),
            });
            feed.unpark();
            thread::sleep(SURVEY_EVERY);
        }
    })?;
    Ok(watcher)
}

struct Surveyor {
    connection: Connection,
    topic: String,
    start: Option<Millis>,
    /// Made anew after a failure, which reads the secrets again.
    client: Option<BaseConsumer<Logger>>,
    starts: Option<BTreeMap<i32, i64>>,
}

impl Surveyor {
    fn survey(&mut self) -> Result<Survey> {
        let client =
            self.client.take().map_or_else(|| create(config(&self.connection)?.remove("group.id")), Ok)?;
        let survey = self.ask(&client);
        // This gives the logger what has gone wrong.
        while client.poll(Duration::ZERO).is_some() {}
        match (survey, client.context().take_last_error()) {
            (Ok(survey), _) => {
                self.client = Some(client);
                Ok(survey)
            }
            (Err(error), Some(why)) => bail!("{error}, after {why}"),
            (Err(error), None) => bail!("{error}"),
        }
    }

    fn ask(&mut self, client: &BaseConsumer<Logger>) -> Result<Survey> {
        let metadata = client.fetch_metadata(Some(&self.topic), ANSWER_WITHIN)?;
        let found = metadata.topics().first().context("the broker gave no metadata")?;
        found.error().map_or(Ok(()), |code| Err(RDKafkaErrorCode::from(code)))?;
        let count = found.partitions().len();
        ensure!(
            (1..=MAX_PARTITIONS).contains(&count),
            "it has {count} partitions; a plan reads 1 to {MAX_PARTITIONS}"
        );
        let offsets = |of: Offset| -> Result<BTreeMap<i32, i64>> {
            let mut wanted = TopicPartitionList::new();
            for partition in found.partitions() {
                wanted.add_partition_offset(&self.topic, partition.id(), of)?;
            }
            let mut offsets = BTreeMap::new();
            for answer in client.offsets_for_times(wanted, ANSWER_WITHIN)?.elements() {
                answer.error()?;
                if let Offset::Offset(offset) = answer.offset() {
                    offsets.insert(answer.partition(), offset);
                }
            }
            Ok(offsets)
        };
        let (lows, highs) = (offsets(Offset::Beginning)?, offsets(Offset::End)?);
        let extents: BTreeMap<_, _> =
            lows.iter().filter_map(|(id, &low)| Some((*id, low..*highs.get(id)?))).collect();
        ensure!(extents.len() == count, "the brokers did not say where each partition ends");
        let starts = match (self.starts.take(), self.start) {
            (Some(starts), _) => starts,
            (None, None) => lows,
            (None, Some(time)) => {
                let later = offsets(Offset::Offset(time))?;
                highs
                    .into_iter()
                    .map(|(id, high)| (id, later.get(&id).map_or(high, |&at| at.min(high))))
                    .collect()
            }
        };
        let cluster = client.client().fetch_cluster_id(Duration::ZERO);
        Ok(Survey { cluster, extents, starts: self.starts.insert(starts).clone() })
    }
}

pub type Queue = PartitionQueue<Logger>;

/// Fetches each partition into a queue of its own, until that is full.
pub struct Fetcher(Arc<BaseConsumer<Logger>>);

impl Fetcher {
    pub fn start(
        connection: &Connection,
        topic: &str,
        offsets: &BTreeMap<i32, i64>,
    ) -> Result<(Fetcher, BTreeMap<i32, Queue>)> {
        let mut config = config(connection)?;
        // librdkafka needs the name of a group, which it neither joins nor commits to.
        config.set("group.id", "wattmesh-plan").set("enable.auto.commit", "false");
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        config.set("queued.max.messages.kbytes", QUEUE_KBYTES).set("fetch.queue.backoff.ms", "20");
        // A request for idle partitions holds up those with a backlog for this long.
        config.set("fetch.wait.max.ms", "100");
        let (consumer, mut wanted, mut queues) =
            (Arc::new(create(&config)?), TopicPartitionList::new(), BTreeMap::new());
        for (&partition, &offset) in offsets {
            let (mut queue, feed) = (
                consumer.split_partition_queue(topic, partition).context("librdkafka gave no queue")?,
                thread::current(),
            );
            queue.set_nonempty_callback(move || feed.unpark());
            queues.insert(partition, queue);
            wanted.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        }
        consumer.assign(&wanted)?;
        Ok((Fetcher(consumer), queues))
    }

    /// Clears away librdkafka's reports. It mends its own connections, and surveys show an outage.
    pub fn tend(&self) -> Result<()> {
        while let Some(event) = self.0.poll(Duration::ZERO) {
            ensure!(event.is_err(), "a message came outside its partition's queue");
        }
        Ok(())
    }
}
