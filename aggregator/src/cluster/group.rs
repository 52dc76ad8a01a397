//! Two threads that listen to Kafka: for the partitions that its consumer group gives this node, and for
//! where the others are.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use log::warn;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;
use rdkafka::{ClientContext, Offset};
use tokio::sync::watch;
use wattmesh_protocol::Period;

use super::control::{self, Owner};
use super::topics::Topics;
use crate::kafka::Logger;
use crate::layout::{HOME, PartitionSet};

const POLL: Duration = Duration::from_millis(500);

struct Member {
    logger: Logger,
    assigned: watch::Sender<PartitionSet>,
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.logger.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ConsumerContext for Member {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        let assigned = consumer.assignment().unwrap_or_default();
        // The group only shares the partitions out. Their owners know what they wrote.
        _ = consumer.pause(&assigned);
        let numbers = assigned
            .elements()
            .iter()
            .filter_map(|one| u8::try_from(one.partition()).ok())
            .collect::<Vec<_>>();
        self.assigned
            .send_replace(numbers.into_iter().filter(|number| *number <= PartitionSet::LAST).collect());
    }
}

/// Waits for the topics, starts the other thread, and stays in the group while anybody listens.
pub fn take_part(
    topics: &Topics,
    takeover_after: Period,
    assigned: watch::Sender<PartitionSet>,
    owners: watch::Sender<BTreeMap<u8, Owner>>,
) -> Result<()> {
    let mut last_cause = String::new();
    while let Err(error) = topics.ensure() {
        let cause = format!("{error:#}");
        if std::mem::replace(&mut last_cause, cause) != last_cause {
            warn!("waiting for Kafka: {last_cause}");
        }
        thread::sleep(POLL);
        if assigned.is_closed() {
            return Ok(());
        }
    }
    let directory = topics.reader(&topics.control, HOME, Offset::Beginning)?;
    thread::Builder::new().name("directory".into()).spawn(move || follow(&directory, &owners))?;

    let mut client = topics.client()?;
    client.set("partition.assignment.strategy", "cooperative-sticky").set("auto.offset.reset", "latest");
    client.set("session.timeout.ms", takeover_after.0.to_string());
    client.set("heartbeat.interval.ms", (takeover_after.0 / 6).min(1000).to_string());
    let member: BaseConsumer<_> =
        client.create_with_context(Member { logger: topics.logger.clone(), assigned })?;
    member.subscribe(&[&topics.log])?;
    while !member.context().assigned.is_closed() {
        match member.poll(POLL) {
            Some(Err(KafkaError::MessageConsumptionFatal(cause))) => {
                bail!("Kafka's group has shut it out: {cause}")
            }
            // Only this tells of a group that refuses the node, or its `takeover_after`.
            Some(Err(error)) => topics.logger.error(error.clone(), &format!("in the group: {error}")),
            _ => {}
        }
    }
    Ok(())
}

fn follow(directory: &BaseConsumer<Logger>, owners: &watch::Sender<BTreeMap<u8, Owner>>) {
    loop {
        let Some(Ok(message)) = directory.poll(None) else { continue };
        match control::announcement(&message) {
            Ok(Some((partition, owner))) => owners.send_modify(|owners| _ = owners.insert(partition, owner)),
            Ok(None) => {}
            Err(error) => warn!("{error:#}"),
        }
    }
}
