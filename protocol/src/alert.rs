//! What detection reports: alerts, and single outliers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::Millis;

/// Names one problem. It is a hash of what the problem is, so every tier and every replay agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AlertId(pub u64);

impl AlertId {
    pub fn of(names: &[&str], start: Millis) -> Self {
        let mut hash = Xxh3Default::new();
        for name in names {
            hash.update(name.as_bytes());
            hash.update(&[0]);
        }
        hash.update(&start.to_le_bytes());
        AlertId(hash.digest())
    }
}

impl fmt::Display for AlertId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for AlertId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(AlertId).or(Err("an alert's id is 16 hexadecimal digits"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Critical => "critical",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    Spike,
    Dropout,
    /// Two agents report one meter name.
    NameClash,
    /// An agent is dropping its oldest readings.
    SpoolFull,
    Stuck,
    Silent,
    Surge,
    LeftOn,
    UnderReading,
    ExportStopped,
    Limit,
    /// An agent, a gateway or a meter is out of reach.
    Offline,
    /// The meters below an element of a grid went dark together.
    Outage,
    /// A feeder's meter disagrees with the sum of the meters below it.
    Imbalance,
    /// An agent's disk is full, read-only or failing.
    DiskFault,
    /// The clock of an agent's device is wrong.
    WrongClock,
}

impl AlertKind {
    pub fn name(self) -> &'static str {
        match self {
            AlertKind::Spike => "spike",
            AlertKind::Dropout => "dropout",
            AlertKind::NameClash => "name_clash",
            AlertKind::SpoolFull => "spool_full",
            AlertKind::Stuck => "stuck",
            AlertKind::Silent => "silent",
            AlertKind::Surge => "surge",
            AlertKind::LeftOn => "left_on",
            AlertKind::UnderReading => "under_reading",
            AlertKind::ExportStopped => "export_stopped",
            AlertKind::Limit => "limit",
            AlertKind::Offline => "offline",
            AlertKind::Outage => "outage",
            AlertKind::Imbalance => "imbalance",
            AlertKind::DiskFault => "disk_fault",
            AlertKind::WrongClock => "wrong_clock",
        }
    }
}

/// What an alert is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Meter(Arc<str>),
    /// Something that many meters share, such as an agent.
    Many {
        subject: Arc<str>,
        meters: Vec<Arc<str>>,
    },
}

impl Scope {
    /// The meter, or the subject that takes its place.
    pub fn name(&self) -> &Arc<str> {
        match self {
            Scope::Meter(name) | Scope::Many { subject: name, .. } => name,
        }
    }
}

/// One revision of one problem. A higher revision of the same id replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub id: AlertId,
    pub revision: u32,
    pub severity: Severity,
    pub kind: AlertKind,
    pub scope: Scope,
    pub channel: Arc<str>,
    pub unit: Arc<str>,
    /// The most extreme reading so far, as it was read.
    pub value: Option<f64>,
    pub expected: Option<f64>,
    /// When the problem began.
    pub start: Millis,
    /// When it became a warning or worse; for `Info`, when it was found.
    pub raised: Millis,
    /// The event time of this revision.
    pub revised: Millis,
    /// The time of the first normal reading after it; `None` while it fires.
    pub end: Option<Millis>,
    pub message: String,
    pub acknowledged: Option<Acknowledgement>,
    /// A silence kept this revision from the broker.
    pub is_silenced: bool,
}

/// Someone has said that they know of an alert.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub by: Arc<str>,
    pub at: Millis,
}

impl Alert {
    /// The first revision of a warning that is raised as soon as it starts.
    pub fn warning(kind: AlertKind, scope: Scope, channel: &str, start: Millis, message: String) -> Self {
        Alert {
            id: AlertId::of(&[scope.name(), channel, kind.name()], start),
            revision: 1,
            severity: Severity::Warning,
            kind,
            scope,
            channel: channel.into(),
            unit: Arc::default(),
            value: None,
            expected: None,
            start,
            raised: start,
            revised: start,
            end: None,
            message,
            acknowledged: None,
            is_silenced: false,
        }
    }

    pub fn is_firing(&self) -> bool {
        self.end.is_none()
    }

    /// The last revision.
    pub fn resolved(self, end: Millis) -> Self {
        Alert {
            revision: self.revision.saturating_add(1),
            revised: end.max(self.revised),
            end: Some(end),
            ..self
        }
    }
}

/// One reading outside mean ± kσ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlier {
    pub meter: Arc<str>,
    pub channel: Arc<str>,
    pub unit: Arc<str>,
    pub time: Millis,
    pub value: f64,
    pub mean: f64,
    pub sigma: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub alerts: Vec<Alert>,
    pub outliers: Vec<Outlier>,
}

impl Findings {
    pub fn len(&self) -> usize {
        self.alerts.len() + self.outliers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn append(&mut self, mut other: Findings) {
        self.alerts.append(&mut other.alerts);
        self.outliers.append(&mut other.outliers);
    }
}
