//! Requests and answers about plans.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::{Counts, Pipeline};
use wattmesh_protocol::json::Time;

use crate::api::LINE;

/// Creates a plan, or edits it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPlan {
    #[schemars(regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
    pub name: String,
    /// The plan, in TOML.
    pub text: String,
    /// The name to record, which is by default the token's. Only the token in `token_file` may give another.
    #[schemars(regex(pattern = LINE))]
    pub by: Option<String>,
    /// An edit is refused if this is no longer the latest revision.
    pub replaces: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PlanText {
    pub revision: u64,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PlanChange {
    pub number: u64,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub plan: String,
    pub action: String,
    pub by: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PlanStatus {
    pub name: String,
    pub running: bool,
    /// Another release stored its text, and this one cannot read it. It stays stopped until it is edited.
    pub unreadable: bool,
    /// The number of the change that gave it its text.
    pub revision: u64,
    /// As counted for the destination that is furthest ahead.
    pub stages: Vec<StageStatus>,
    pub destinations: Vec<DestinationStatus>,
    /// The topic that it reads. `None` for the stored stream.
    pub source: Option<String>,
    /// In a cluster, the node that runs it.
    pub node: Option<String>,
    /// Of all its destinations together.
    pub traffic: Traffic,
}

impl PlanStatus {
    pub fn state(&self) -> &'static str {
        match self.running {
            _ if self.unreadable => "unreadable",
            false => "stopped",
            true if self.destinations.iter().any(|destination| destination.failing) => "failing",
            true => "running",
        }
    }
}

/// What has passed between a plan and a cluster's partitions.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// The messages of `bernoulli`: calls to sites, their replies, and the readings in those.
    pub calls: u64,
    pub replies: u64,
    pub offers: u64,
    /// Readings that came to the plan whole.
    pub fetched: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Traffic) {
        self.calls += other.calls;
        self.replies += other.replies;
        self.offers += other.offers;
        self.fetched += other.fetched;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StageStatus {
    pub kind: String,
    #[serde(rename = "in")]
    pub taken: u64,
    #[serde(rename = "out")]
    pub passed: u64,
    pub held: u64,
}

impl StageStatus {
    pub(crate) fn of(pipeline: &Pipeline) -> Vec<StageStatus> {
        let status = |(kind, Counts { taken, passed, held }): (&str, _)| StageStatus {
            kind: kind.into(),
            taken,
            passed,
            held,
        };
        pipeline.counts().into_iter().map(status).collect()
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DestinationStatus {
    pub name: String,
    pub kind: String,
    pub target: String,
    /// What is stored and has yet to go through the stages, plus what has and is not delivered.
    /// A topic's part is counted in messages.
    pub backlog: u64,
    pub delivered: u64,
    /// By reason.
    pub dropped: BTreeMap<String, u64>,
    /// Its last attempt failed, and it will try again.
    pub failing: bool,
    pub last_error: Option<LastError>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LastError {
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub cause: String,
}
