//! How an agent joins, and what a mesh tells it to run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Series, SeriesError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Quic,
    /// TLS over TCP.
    Tcp,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Transport::Quic { "QUIC" } else { "TCP" })
    }
}

pub type Secret = [u8; 16];

/// A device's request for its first certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    pub name: Arc<str>,
    pub secret: Secret,
    pub key: Bytes,
}

pub type Labels = BTreeMap<String, String>;

pub fn check_labels(labels: &Labels) -> Result<(), SeriesError> {
    Series::check_labels(&Vec::from_iter(labels.clone()))
}

/// A plan for the agents with certain labels. Its text is all that a mesh can make an agent do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: Arc<str>,
    /// No two pushes in a mesh share one, whatever their names.
    pub version: u64,
    pub text: Arc<str>,
}

impl Profile {
    pub const MAX_TEXT: usize = 256 << 10;
}

/// What an agent that takes profiles says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Uptake {
    pub labels: Labels,
    /// The version that it runs, or null for its own stages.
    pub applied: Option<u64>,
    /// The last that it was sent, if it could not run that.
    pub refused: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub version: u64,
    pub cause: String,
}

impl Refusal {
    const MAX_CAUSE: usize = 500;

    /// Makes one short line of the cause, which ends up in terminals.
    pub fn new(version: u64, cause: &str) -> Refusal {
        let words =
            cause.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let mut cause = words.collect::<Vec<_>>().join(" ");
        cause.truncate(cause.floor_char_boundary(Self::MAX_CAUSE));
        Refusal { version, cause }
    }
}
