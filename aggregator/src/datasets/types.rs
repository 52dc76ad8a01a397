//! Requests and answers about datasets.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::Densification;
use wattmesh_protocol::SeriesKind;
use wattmesh_protocol::json::Time;

use crate::destinations::ReadingJson;

/// What a file does not say about itself, as in a `[[source]]`.
pub type HintTexts = BTreeMap<String, String>;

#[derive(Serialize, JsonSchema)]
pub struct Listing {
    /// The node that has them.
    pub node: Arc<str>,
    /// In bytes, with the uploads under way.
    pub used: u64,
    pub max_size: u64,
    pub max_total: u64,
    /// The newest first.
    pub datasets: Vec<Dataset>,
}

#[derive(Serialize, JsonSchema)]
pub struct Dataset {
    pub id: String,
    #[serde(flatten)]
    pub about: About,
    /// Its latest since the node started.
    pub replay: Option<Progress>,
}

#[derive(Deserialize, JsonSchema)]
pub struct NewDataset {
    /// The file's. Any other parameter is a hint.
    #[schemars(length(min = 1, max = 200))]
    pub name: String,
    #[serde(flatten)]
    pub hints: HintTexts,
}

/// It is stored beside the file.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct About {
    pub name: String,
    pub bytes: u64,
    #[schemars(with = "Time")]
    pub uploaded: Timestamp,
    pub hints: HintTexts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReplay {
    pub name: Option<String>,
    #[schemars(range(min = 0.001))]
    pub speed: Option<f64>,
    #[schemars(range(min = 0.001))]
    pub rate: Option<f64>,
    pub densify: Option<NonZeroU16>,
    #[serde(default)]
    pub densify_by: Densification,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Progress {
    /// Its meters are stored under `replay/NAME/`.
    pub name: String,
    pub state: Phase,
    /// How much of the file it has read.
    pub bytes: u64,
    pub stored: u64,
    pub bad_lines: u64,
    /// Why it failed.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Running,
    Done,
    Cancelled,
    Failed,
}

/// How the start of a file was understood.
#[derive(Default, Serialize, JsonSchema)]
pub struct Glimpse {
    pub description: String,
    /// Whether the counts are those of the whole file.
    pub whole: bool,
    pub readings: u64,
    pub series: usize,
    pub bad_lines: u64,
    pub first_series: Vec<SeriesGlimpse>,
    pub first_readings: Vec<ReadingJson<'static>>,
    pub first_bad_lines: Vec<String>,
    /// Why it cannot be read, or no further.
    pub error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SeriesGlimpse {
    pub meter: Arc<str>,
    pub channel: Arc<str>,
    pub unit: Arc<str>,
    pub kind: SeriesKind,
    pub readings: u64,
    /// Its earliest time and its latest.
    #[schemars(with = "Time")]
    pub from: Timestamp,
    #[schemars(with = "Time")]
    pub to: Timestamp,
}
