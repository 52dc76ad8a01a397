//! Requests and answers about back-tests and previews.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_formats::Zone;
use wattmesh_history::Selection;
use wattmesh_protocol::json::{AlertJson, Time};
use wattmesh_protocol::{AlertKind, Severity};

use crate::api::time_range;
use crate::plans::types::StageStatus;

/// Which stored readings a plan is tried on. The default is all.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Readings {
    pub meter: Option<String>,
    pub channel: Option<String>,
    /// A series must have all of these.
    pub labels: BTreeMap<String, String>,
    #[schemars(with = "Option<Time>")]
    pub from: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub to: Option<Timestamp>,
}

impl From<Readings> for Selection {
    fn from(Readings { meter, channel, labels, from, to }: Readings) -> Selection {
        Selection { meter, channel, labels: labels.into_iter().collect(), times: time_range(from, to) }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBacktest {
    pub text: String,
    /// A plan's name, in place of the aggregator's own stages.
    pub against: Option<String>,
    #[serde(default)]
    pub readings: Readings,
    /// Cuts each list of alerts to its first so many. The counts stay whole.
    pub most: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Backtest {
    pub readings: u64,
    pub meters: usize,
    /// The times of the first reading and the last, if there are any.
    #[schemars(with = "Option<Time>")]
    pub from: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub to: Option<Timestamp>,
    pub counts: Vec<Count>,
    /// The alerts, each list by start.
    pub both: Vec<Pair>,
    pub new: Vec<AlertJson>,
    pub lost: Vec<AlertJson>,
}

/// An alert that both plans give has the severity that the tried one gives it.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub kind: AlertKind,
    pub severity: Severity,
    pub both: u64,
    pub new: u64,
    pub lost: u64,
}

/// One problem, as each plan tells it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    pub tried: AlertJson,
    pub current: AlertJson,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPreview {
    pub text: String,
    #[serde(default)]
    pub readings: Readings,
    /// Of the charts' axes. The default is UTC.
    #[schemars(with = "Option<String>")]
    pub timezone: Option<Zone>,
}

#[derive(Serialize, JsonSchema)]
pub struct Preview {
    #[serde(rename = "in")]
    pub taken: usize,
    #[serde(rename = "out")]
    pub passed: usize,
    /// Whether more readings were asked for than an excerpt holds.
    pub cut: bool,
    pub alerts: usize,
    pub stages: Vec<StageStatus>,
    /// Those that the plan changes come first.
    pub series: Vec<SeriesPreview>,
}

#[derive(Serialize, JsonSchema)]
pub struct SeriesPreview {
    pub meter: Arc<str>,
    pub channel: Arc<str>,
    pub unit: Arc<str>,
    #[serde(rename = "in")]
    pub taken: usize,
    /// With those of the channels that are derived from it.
    #[serde(rename = "out")]
    pub passed: usize,
    /// Of those, the outliers and the ones out of range.
    pub flagged: usize,
    /// HTML of the readings before and after, for the first few series.
    pub chart: Option<String>,
}
