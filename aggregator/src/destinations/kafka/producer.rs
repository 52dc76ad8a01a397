//! Sends a load, and waits for the brokers' word on each record.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};
use wattmesh_formats::output::CsvWriter;
use wattmesh_protocol::json::AlertJson;

use super::{Format, Settings};
use crate::destinations::{ANSWER_WITHIN, Failure, Load, Shortfall, Sink, json};
use crate::kafka::{Connection, Logger};

const CAPACITY: usize = 8192;
/// librdkafka looks for records that have timed out once a second.
const GRACE: Duration = Duration::from_secs(2);

pub struct Producer {
    topic: String,
    target: String,
    config: ClientConfig,
    /// `None` for JSON.
    csv: Option<CsvWriter>,
    /// Made by the first load, since it connects at once.
    link: Option<Link>,
}

struct Link {
    producer: ThreadedProducer<Reporter>,
    /// One for each record of the load under way.
    reports: mpsc::Receiver<Result<(), KafkaError>>,
    logger: Logger,
}

struct Reporter {
    reports: mpsc::Sender<Result<(), KafkaError>>,
    logger: Logger,
}

impl ClientContext for Reporter {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.logger.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        // No one listens after a failure.
        let _ = self.reports.send(result.as_ref().map(drop).map_err(|(error, _)| error.clone()));
    }
}

impl Link {
    fn new(config: &ClientConfig) -> Result<Link> {
        let ((sender, reports), logger) = (mpsc::channel(), Logger::quiet());
        let producer = config.create_with_context(Reporter { reports: sender, logger: logger.clone() });
        // Its own error might quote a value.
        let producer = producer.map_err(|_| anyhow!("the properties do not suit an idempotent producer"))?;
        Ok(Link { producer, reports, logger })
    }

    fn send(&self, topic: &str, key: &str, value: &[u8]) {
        if let Err((error, _)) = self.producer.send(BaseRecord::to(topic).key(key).payload(value)) {
            let _ = self.producer.context().reports.send(Err(error));
        }
    }

    /// The link is used again after a refusal, so that waits for every report.
    fn settle(&self, records: usize, target: &str) -> Result<(), Failure> {
        let (deadline, mut outcome) = (Instant::now() + ANSWER_WITHIN + GRACE, Ok(()));
        for _ in 0..records {
            let code = match self.reports.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Ok(())) => continue,
                Ok(Err(error)) => error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown),
                Err(_) => RDKafkaErrorCode::MessageTimedOut,
            };
            if !is_about_the_record(code) {
                let why = self.logger.take_last_error().map_or(String::new(), |why| format!(", after {why}"));
                return Err(anyhow!("cannot write to {target}: {code}{why}").into());
            }
            outcome = Err(Failure::Never(format!("{target} refuses a record: {code}")));
        }
        // Whatever went wrong on the way is over.
        self.logger.take_last_error();
        outcome
    }
}

/// Anything else, such as a missing topic or right, is for the user to mend, and loses nothing meanwhile.
fn is_about_the_record(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(code, InvalidRecord | MessageBatchTooLarge | MessageSizeTooLarge)
}

impl Producer {
    pub fn new(settings: &Settings, connection: &Connection) -> Result<Producer> {
        connection.check()?;
        // The partitioner of Java's clients, so that other topics keyed by meter line up with this one.
        let mut config = connection.client_with(&[("partitioner", "murmur2_random")])?;
        config
            .set("acks", "all")
            .set("enable.idempotence", "true")
            .set("message.timeout.ms", ANSWER_WITHIN.as_millis().to_string())
            // So that a missing topic is named before its records time out.
            .set("topic.metadata.propagation.max.ms", (ANSWER_WITHIN / 4).as_millis().to_string());
        Ok(Producer {
            topic: settings.topic.clone(),
            target: format!("{} on {connection}", settings.topic),
            config,
            csv: (settings.format == Format::Csv).then(|| CsvWriter::new(true).with_weights(true)),
            link: None,
        })
    }
}

impl Sink for Producer {
    fn capacity(&self) -> usize {
        CAPACITY
    }

    fn send(&mut self, Load { catalog, readings, alerts }: Load<'_>) -> Result<Shortfall, Failure> {
        let link = self.link.take().map_or_else(|| Link::new(&self.config), Ok)?;
        let (link, mut value) = (self.link.insert(link), Vec::new());
        for &(series, reading) in readings {
            value.clear();
            match &mut self.csv {
                Some(csv) => csv.readings(&mut value, catalog, [(series, reading)]),
                None => json::write(&mut value, &catalog[series], reading),
            }
            link.send(&self.topic, &catalog[series].meter, value.strip_suffix(b"\n").unwrap_or(&value));
        }
        for notice in alerts {
            let value = serde_json::to_vec(&AlertJson::from(notice.alert.clone()))?;
            link.send(&self.topic, notice.alert.scope.name(), &value);
        }
        link.settle(readings.len() + alerts.len(), &self.target).map(|()| Shortfall::default())
    }
}
