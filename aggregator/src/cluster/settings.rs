//! The `[cluster]` table.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use wattmesh_fabric::{Choice, Fabric};
use wattmesh_node::link::Address;
use wattmesh_protocol::{HOUR, Key, MINUTE, Period, SECOND};

use super::storage::Storage;
use crate::kafka::{Connection, Value};
use crate::layout::Layout;
use crate::plans::check_name;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default = "default_name")]
    pub(super) name: String,
    #[serde(default = "default_partitions")]
    partitions: u8,
    pub(super) listen: SocketAddr,
    advertise: Option<Address>,
    #[serde(default)]
    pub(super) transport: Choice,
    #[serde(default = "default_takeover")]
    pub(super) takeover_after: Period,
    #[serde(default = "default_checkpoints")]
    pub(super) checkpoint_every: Period,
    pub(super) storage_dir: Option<PathBuf>,
    pub(super) storage_url: Option<String>,
    #[serde(default)]
    pub(super) storage_options: BTreeMap<String, Value>,
    pub kafka: Connection,
}

fn default_name() -> String {
    "main".into()
}

fn default_partitions() -> u8 {
    8
}

fn default_takeover() -> Period {
    Period(10 * SECOND)
}

fn default_checkpoints() -> Period {
    Period(HOUR)
}

impl Settings {
    pub fn layout(&self) -> Layout {
        Layout { others: self.partitions }
    }

    /// Where the other nodes reach this one.
    pub(super) fn address(&self) -> String {
        self.advertise.as_ref().map_or(self.listen.to_string(), Address::to_string)
    }

    /// It reaches neither Kafka nor the storage.
    pub fn check(&self) -> Result<()> {
        let check = || {
            check_name(&self.name)?;
            ensure!(
                (1..=Key::COUNT).contains(&self.partitions.into()),
                "`partitions` must be from 1 to {}",
                Key::COUNT
            );
            ensure!(
                (SECOND..=4 * MINUTE).contains(&self.takeover_after.0),
                "`takeover_after` must be from 1s to 4m"
            );
            ensure!(
                self.advertise.is_some() || !(self.listen.ip().is_unspecified() || self.listen.port() == 0),
                "other nodes cannot connect to {}; say where they can with `advertise`",
                self.listen
            );
            Storage::open(self)?;
            Fabric::check(self.listen, self.transport)
        };
        check().context("[cluster] is wrong")?;
        self.kafka.check().context("[cluster.kafka] is wrong")
    }
}
