//! Requests and answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{Alert, AlertKind, Millis, Period, Scope};

/// A name, a pattern or a comment.
pub(crate) const LINE: &str = r"^[^\x00-\x1f\x7f-\x9f]{1,1000}$";
/// Also that of a profile or a replay.
pub(crate) const NODE_NAME: &str = "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$";

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApiError {
    pub error: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub name: Arc<str>,
    /// False while a partition is unavailable. The counts then leave its share out.
    pub complete: bool,
    /// Durably stored.
    pub readings: u64,
    /// Once stored, and since found damaged on disk.
    pub damaged_readings: u64,
    pub history: HistoryStatus,
    pub meters: usize,
    pub series: usize,
    pub alerts_firing: usize,
    pub silences: usize,
    /// `None` with no broker configured.
    pub mqtt_connected: Option<bool>,
    pub agents: BTreeMap<Arc<str>, AgentStatus>,
    /// `None` on a single node.
    pub cluster: Option<ClusterStatus>,
}

/// What is in Parquet files. The other readings are only in the log so far.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HistoryStatus {
    pub readings: u64,
    pub files: usize,
    pub bytes: u64,
    /// Those of its readings that were in a damaged or missing file when last read.
    pub damaged: u64,
    /// Why the last attempt to write it failed.
    pub error: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    pub partitions: Vec<PartitionStatus>,
    /// The node that was asked, and those that answered for a partition.
    pub nodes: BTreeMap<Arc<str>, NodeStatus>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PartitionStatus {
    pub number: u8,
    /// The last to say that it has it.
    pub node: Option<Arc<str>>,
    pub readings: Option<u64>,
    /// Why it gave no answer.
    pub unavailable: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    /// What it uses where the other end can.
    pub prefers: TransportStatus,
    /// Those that it has opened, by the node at the other end.
    pub links: BTreeMap<Arc<str>, TransportStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TransportStatus {
    /// `rdma` or `quic`.
    pub transport: String,
    pub reason: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentStatus {
    pub readings: u64,
    #[schemars(with = "Option<Time>")]
    pub last_batch: Option<Timestamp>,
    /// `None` while it is not connected.
    pub gateway: Option<Arc<str>>,
    /// Its last frame said that more is waiting.
    pub behind: bool,
    /// It has an `offline` alert of its own.
    pub offline: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    /// The name to record, which is by default the token's. Only the token in `token_file` may give another.
    #[schemars(regex(pattern = LINE))]
    pub by: Option<String>,
}

/// `meter` and `channel` are patterns with `*` and `?`. What is left out matches all.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    #[schemars(regex(pattern = LINE))]
    pub meter: Option<String>,
    #[schemars(regex(pattern = LINE))]
    pub channel: Option<String>,
    pub kind: Option<AlertKind>,
    #[serde(rename = "for")]
    pub length: Period,
    /// The name to record, which is by default the token's. Only the token in `token_file` may give another.
    #[schemars(regex(pattern = LINE))]
    pub by: Option<String>,
    #[schemars(regex(pattern = LINE))]
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Retirement {
    Agent(Arc<str>),
    Meter(Arc<str>),
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AlertsFilter {
    pub meter: Option<String>,
    /// These two bound when the alert started.
    #[schemars(with = "Option<Time>")]
    pub from: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub to: Option<Timestamp>,
    pub firing: bool,
}

impl AlertsFilter {
    pub(crate) fn times(&self) -> Range<Millis> {
        time_range(self.from, self.to)
    }

    pub(crate) fn matches(&self, alert: &Alert) -> bool {
        let is_about = |meter: &str| match &alert.scope {
            Scope::Meter(name) => **name == *meter,
            Scope::Many { subject, meters } => {
                **subject == *meter || meters.iter().any(|name| **name == *meter)
            }
        };
        (alert.is_firing() || !self.firing) && self.meter.as_deref().is_none_or(is_about)
    }
}

/// From `from` up to, but not including, `to`.
pub(crate) fn time_range(from: Option<Timestamp>, to: Option<Timestamp>) -> Range<Millis> {
    let start = from.map_or(Millis::MIN, Timestamp::as_millisecond);
    start..to.map_or(Millis::MAX, Timestamp::as_millisecond).max(start)
}
