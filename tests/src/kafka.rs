//! A Kafka-protocol broker. Neither of the two that the rig can start is Apache Kafka, and each shows half:
//!
//! | | Good for | Not for |
//! |---|---|---|
//! | [`Kafka::tansu`] | Durability, volume, a broker's crash, members that leave | Takeover from a dead member |
//! | [`Kafka::mock`] | Takeover from a dead or paused member | Over 5 MiB in a partition; admin requests |
//!
//! With `WATTMESH_KAFKA=host:port`, both use that Kafka instead, without TLS or a login. If it is a Tansu,
//! add `--test-threads 1`: one that several tests share at once stops answering.

use std::cell::RefCell;
use std::env;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tempfile::TempDir;

use crate::process::SPAWNING;
use crate::{PATIENCE, Ports, Process, installed, until};

pub type Mock = MockCluster<'static, DefaultProducerContext>;

/// The mock has one broker.
const MOCK_BROKER: i32 = 1;

pub struct Kafka {
    server: Server,
    address: String,
    /// Ends each name, so that tests can share a real Kafka.
    suffix: String,
    topics: RefCell<Vec<String>>,
    ports: Ports,
}

enum Server {
    Tansu { process: Option<Process>, command: Box<Command>, _folder: TempDir },
    Mock(Mock),
    Real,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub key: Vec<u8>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
}

impl Record {
    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_ref().expect("it is a tombstone")).unwrap()
    }
}

impl Kafka {
    /// A running Tansu on SQLite, or `None` if the test must be skipped.
    pub fn tansu() -> Option<Kafka> {
        Kafka::real().or_else(|| {
            let (mut command, folder, ports) = (installed("tansu")?, TempDir::new().unwrap(), Ports::claim());
            let url = format!("tcp://{}", ports.address(0));
            // It takes settings from variables with names as common as `CLUSTER_ID`.
            command.env_clear().current_dir(&folder);
            command.args(["broker", "--storage-engine", "sqlite://tansu.db"]);
            command.args(["--listener-url", &url, "--advertised-listener-url", &url]);
            let server = Server::Tansu { process: None, command: command.into(), _folder: folder };
            let mut kafka = Kafka::new(server, ports.address(0), ports);
            kafka.start();
            Some(kafka)
        })
    }

    /// librdkafka's mock. It runs in this process, and others can connect to it.
    pub fn mock() -> Kafka {
        Kafka::real().unwrap_or_else(|| {
            let mock = Mock::new(1).unwrap();
            let address = mock.bootstrap_servers();
            Kafka::new(Server::Mock(mock), address, Ports::claim())
        })
    }

    fn real() -> Option<Kafka> {
        Some(Kafka::new(Server::Real, env::var("WATTMESH_KAFKA").ok()?, Ports::claim()))
    }

    fn new(server: Server, address: String, ports: Ports) -> Kafka {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
        let suffix = format!("{now:x}-{}", ports.first);
        Kafka { server, address, suffix, topics: RefCell::default(), ports }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// A name for a topic, a group or a cluster that no other test has.
    pub fn unique(&self, name: &str) -> String {
        format!("{name}-{}", self.suffix)
    }

    pub fn is_mock(&self) -> bool {
        matches!(self.server, Server::Mock(_))
    }

    /// For the faults that only the mock can show. `None` if that step must be skipped.
    pub fn faults(&self) -> Option<&Mock> {
        let Server::Mock(mock) = &self.server else {
            skip("the faults of a mock broker");
            return None;
        };
        Some(mock)
    }

    /// Sends Tansu SIGKILL, or has the mock refuse connections. A real Kafka is left running: this
    /// then says that it skips the step, and returns false.
    pub fn kill(&mut self) -> bool {
        match &mut self.server {
            Server::Tansu { process, .. } => drop(process.take().expect("it is not running")),
            Server::Mock(mock) => {
                // The mock binds its port anew, and aborts if another test's child still has a copy of the
                // old socket. A child lets go of it a moment after `spawn` has returned.
                let _no_children = SPAWNING.write();
                std::thread::sleep(Duration::from_millis(200));
                mock.broker_down(MOCK_BROKER).unwrap();
            }
            Server::Real => skip("the broker's restart"),
        }
        !matches!(self.server, Server::Real)
    }

    /// Brings it back, with the same data and address.
    pub fn start(&mut self) {
        match &mut self.server {
            Server::Tansu { process, command, .. } => {
                assert!(process.replace(Process::spawn(command)).is_none(), "it runs already");
                until("Tansu to listen", || TcpStream::connect(self.ports.address(0)).is_ok());
            }
            Server::Mock(mock) => mock.broker_up(MOCK_BROKER).unwrap(),
            Server::Real => {}
        }
    }

    /// Give it a name made with [`unique`](Self::unique). A real Kafka has it deleted afterwards.
    pub fn create_topic(&self, topic: &str, partitions: i32) {
        assert!(topic.contains(&self.suffix), "{topic} may be another test's too");
        if let Server::Mock(mock) = &self.server {
            return mock.create_topic(topic, partitions, 1).unwrap();
        }
        let (admin, new) = (self.admin(), NewTopic::new(topic, partitions, TopicReplication::Fixed(-1)));
        block_on(admin.create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.topics.borrow_mut().push(topic.into());
        until("the topic's leaders", || {
            let metadata = admin.inner().fetch_metadata(Some(topic), PATIENCE).unwrap();
            let led = metadata.topics()[0].partitions().iter().filter(|partition| partition.leader() >= 0);
            led.count() == partitions as usize
        });
    }

    /// Adds each record of one topic to the same partition of another.
    pub fn copy(&self, from: &str, to: &str) {
        let producer: FutureProducer = self.client(&[]);
        for Record { partition, key, value, .. } in self.read(from) {
            let record = FutureRecord {
                payload: value.as_ref(),
                ..FutureRecord::to(to).partition(partition).key(&key)
            };
            block_on(producer.send_result(record).map_err(|(error, _)| error).unwrap()).unwrap().unwrap();
        }
    }

    /// One of a topic's settings. The mock has none.
    pub fn setting(&self, topic: &str, name: &str) -> Option<String> {
        let (admin, wanted) = (self.admin(), ResourceSpecifier::Topic(topic));
        let found = block_on(admin.describe_configs([&wanted], &AdminOptions::new())).unwrap().remove(0);
        found.unwrap().get(name)?.value.clone()
    }

    /// Adds so many records of half a MiB. Ten of them push all that came before out of the mock.
    pub fn pad(&self, topic: &str, partition: i32, records: usize) {
        let (producer, zeros): (FutureProducer, _) = (self.client(&[]), vec![0; 512 << 10]);
        for _ in 0..records {
            let record = FutureRecord::<(), _>::to(topic).partition(partition).payload(&zeros);
            block_on(producer.send_result(record).map_err(|(error, _)| error).unwrap()).unwrap().unwrap();
        }
    }

    /// Returns once the broker has these keys and values.
    pub fn produce(
        &self,
        topic: &str,
        records: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) {
        let producer: FutureProducer =
            self.client(&[("enable.idempotence", "true"), ("queue.buffering.max.messages", "0")]);
        let sent = records.into_iter().map(|(key, value)| {
            let record = FutureRecord::to(topic).key(key.as_ref()).payload(value.as_ref());
            producer.send_result(record).map_err(|(error, _)| error).unwrap()
        });
        for delivery in sent.collect::<Vec<_>>() {
            block_on(delivery).unwrap().unwrap();
        }
    }

    /// All that the topic holds now, by partition and offset.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let consumer: BaseConsumer = self.client(&[
            ("group.id", &self.unique("reader")),
            ("enable.auto.commit", "false"),
            ("fetch.wait.max.ms", "20"),
        ]);
        let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
        assert_eq!(metadata.topics()[0].error(), None, "topic {topic}");
        let (mut wanted, mut lasts) = (TopicPartitionList::new(), Vec::new());
        for partition in metadata.topics()[0].partitions().iter().map(|partition| partition.id()) {
            let (start, end) = consumer.fetch_watermarks(topic, partition, PATIENCE).unwrap();
            if start < end {
                wanted.add_partition_offset(topic, partition, Offset::Offset(start)).unwrap();
                lasts.push((partition, end - 1));
            }
        }
        consumer.assign(&wanted).unwrap();
        let (deadline, mut records) = (Instant::now() + PATIENCE, Vec::new());
        while !lasts.is_empty() {
            let message = consumer.poll(deadline.saturating_duration_since(Instant::now()));
            let message =
                message.unwrap_or_else(|| panic!("gave up waiting for {lasts:?} of {topic}")).unwrap();
            let (partition, offset) = (message.partition(), message.offset());
            lasts.retain(|&(of, last)| of != partition || offset < last);
            let (key, value) = (message.key().unwrap_or_default().into(), message.payload().map(Vec::from));
            records.push(Record { partition, offset, key, value });
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client(&[])
    }

    fn client<C: FromClientConfig>(&self, properties: &[(&str, &str)]) -> C {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address);
        config.extend(properties.iter().map(|&(name, value)| (name.into(), value.into())));
        config.create().unwrap()
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let topics = self.topics.take();
        if matches!(self.server, Server::Real) && !topics.is_empty() {
            let topics: Vec<_> = topics.iter().map(String::as_str).collect();
            let _ = block_on(self.admin().delete_topics(&topics, &AdminOptions::new()));
        }
    }
}

fn skip(step: &str) {
    // The harness would hide what `eprintln!` says in a test that passes.
    let _ = writeln!(io::stderr(), "skipped: {step}, which this Kafka cannot show");
}
