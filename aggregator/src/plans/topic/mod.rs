//! A Kafka topic as a plan's source, in place of the stored stream: the `[source.kafka]` table.
//!
//! The `client` fetches each partition, the `decoder` makes readings of its messages, and the `reader`
//! merges them by time. Offsets are in the feed's checkpoint, and no consumer group has them.

#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod decoder;
#[cfg_attr(not(feature = "kafka"), path = "no_kafka.rs")]
mod reader;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wattmesh_formats::{Format, Name, with_hints};
use wattmesh_node::link::Address;
use wattmesh_protocol::{Millis, Reading, Series};

pub use self::reader::Reader;
use crate::destinations::Confined;
use crate::destinations::kafka::Topic;
use crate::kafka::Value;

with_hints! {
    #[derive(Clone, PartialEq)]
    pub struct Settings {
        topic: String,
        /// The header of CSV rows that come with none.
        columns: Option<Vec<Name>>,
        brokers: Option<Vec<Address>>,
        #[serde(default)]
        properties: BTreeMap<String, Value>,
        #[serde(default)]
        property_files: BTreeMap<String, Confined>,
    }
}

impl Settings {
    pub fn topic(&self) -> Topic<'_> {
        let Settings { topic, brokers, properties, property_files, .. } = self;
        Topic { name: topic, brokers: brokers.as_deref(), properties, property_files }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            matches!(self.format, None | Some(Format::Csv | Format::Json)),
            "a topic's `format` is csv or json"
        );
        if let Some(columns) = &self.columns {
            ensure!(self.format != Some(Format::Json), "`columns` are for CSV");
            ensure!(columns.len() >= 2, "`columns` needs at least a time and a value");
        }
        self.topic().check()
    }
}

/// How far a feed has read its topic.
#[derive(Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// Where it is to start, if not at the beginning.
    start: Option<Millis>,
    /// The id of the Kafka cluster whose offsets these are.
    cluster: Option<String>,
    /// The next one of each partition. Empty until the brokers have first answered.
    offsets: BTreeMap<i32, i64>,
    /// Where each ended then. A lookup by time finds the first later message, and earlier ones may follow it.
    first_ends: BTreeMap<i32, i64>,
    /// Messages, over all partitions.
    pub read: u64,
}

impl Bookmark {
    pub fn new(start: Option<Millis>) -> Bookmark {
        Bookmark { start, ..Bookmark::default() }
    }
}

/// What came of some messages.
#[derive(Default)]
pub struct Haul {
    pub readings: Vec<(Series, Reading)>,
    /// The last message's timestamp.
    pub received: Option<Millis>,
    /// Counts of messages by reason, each with its place and cause.
    pub lost: Vec<(&'static str, u64, String)>,
}

/// Why a topic cannot be read for now.
#[derive(Debug)]
pub struct Outage(pub String);

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Outage {}
