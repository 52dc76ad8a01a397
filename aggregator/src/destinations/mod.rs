//! Where a plan's readings and alerts go: the `[[destination]]` tables, and a connection to each kind.

mod alerts;
mod file;
mod http;
mod influx;
pub mod json;
pub mod kafka;
mod mqtt;
pub mod tls;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wattmesh_node::mqtt::Mqtt;
use wattmesh_protocol::{Alert, Catalog, Reading, SeriesId, Severity};

pub use self::file::Mark;
pub use self::json::ReadingJson;
use crate::kafka::Connection;

/// How long a server may take over one request.
const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    pub name: Option<String>,
    pub kind: Kind,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File(file::Settings),
    Mqtt(mqtt::Settings),
    Kafka(kafka::Settings),
    Influx(influx::Settings),
    Webhook(alerts::Webhook),
    Alertmanager(alerts::Alertmanager),
    /// Given to a plan with `bernoulli` and no destination of readings, so that a feed keeps its samples.
    #[serde(skip)]
    Api,
}

/// What the aggregator's own settings give to destinations.
pub struct Site {
    pub output_dir: PathBuf,
    pub secrets_dir: PathBuf,
    pub broker: Option<Mqtt>,
    /// The cluster's.
    pub kafka: Option<Connection>,
}

/// A file's name below one of the [`Site`]'s folders. Plans come through the API, so they reach no others.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct Confined(PathBuf);

impl TryFrom<PathBuf> for Confined {
    type Error = &'static str;

    fn try_from(path: PathBuf) -> Result<Self, Self::Error> {
        let parts = || path.components().filter(|part| *part != Component::CurDir);
        if parts().count() == 0 || !parts().all(|part| matches!(part, Component::Normal(_))) {
            return Err(
                "expected a relative path with no `..`: a plan's files are in the folders of [plans]",
            );
        }
        Ok(Confined(parts().collect()))
    }
}

impl Confined {
    fn under(&self, folder: &Path) -> PathBuf {
        folder.join(&self.0)
    }
}

/// One revision of an alert, on its way out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub alert: Alert,
    /// That of the revision which the destination had last.
    pub earlier_severity: Option<Severity>,
}

/// What one request carries. A destination gets only readings, or only alerts.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub catalog: &'a Catalog,
    pub readings: &'a [(SeriesId, Reading)],
    pub alerts: &'a [Notice],
}

/// What was left out of a load that went through.
#[derive(Debug, Default, PartialEq)]
pub struct Shortfall {
    /// The destination's format cannot hold them.
    pub unfit: usize,
    /// How many the server turned down, and why.
    pub refused: Option<(usize, String)>,
}

/// Its text never holds a secret.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The same load may go through later, or once the user has mended something.
    Later { cause: String, after: Option<Duration> },
    /// Something in the load will never be taken.
    Never(String),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Failure::Later { cause: format!("{:#}", error.into()), after: None }
    }
}

/// An open destination. After a [`Failure::Later`] it is dropped and opened anew.
pub trait Sink: Send {
    /// The most that one load may hold.
    fn capacity(&self) -> usize;

    /// Returns once the destination has the load durably.
    fn send(&mut self, load: Load<'_>) -> Result<Shortfall, Failure>;

    /// Whether it must be opened anew before the next load.
    fn is_stale(&self) -> bool {
        false
    }

    /// What lets a restart take back all that is sent from now on.
    fn mark(&self) -> Option<Mark> {
        None
    }
}

struct Nowhere;

impl Sink for Nowhere {
    fn capacity(&self) -> usize {
        usize::MAX
    }

    fn send(&mut self, _: Load<'_>) -> Result<Shortfall, Failure> {
        Ok(Shortfall::default())
    }
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Kind::File(_) => "file",
            Kind::Mqtt(_) => "mqtt",
            Kind::Kafka(_) => "kafka",
            Kind::Influx(_) => "influx",
            Kind::Webhook(_) => "webhook",
            Kind::Alertmanager(_) => "alertmanager",
            Kind::Api => "api",
        }
    }

    /// Where it is, with nothing secret.
    pub fn target(&self) -> String {
        match self {
            Kind::File(file) => file.path.0.display().to_string(),
            Kind::Mqtt(mqtt) => mqtt.target(),
            Kind::Kafka(kafka) => kafka.topic().target(),
            Kind::Influx(influx) => influx.url.to_string(),
            Kind::Webhook(webhook) => webhook.url.to_string(),
            Kind::Alertmanager(alertmanager) => alertmanager.url.to_string(),
            Kind::Api => "samples and estimates".into(),
        }
    }

    /// `None` for a destination of readings.
    pub fn min_severity(&self) -> Option<Severity> {
        match self {
            Kind::File(_) | Kind::Mqtt(_) | Kind::Influx(_) | Kind::Api => None,
            Kind::Kafka(kafka) => kafka.min_severity(),
            Kind::Webhook(webhook) => Some(webhook.min_severity),
            Kind::Alertmanager(alertmanager) => Some(alertmanager.min_severity),
        }
    }

    pub fn takes_alerts(&self) -> bool {
        self.min_severity().is_some()
    }

    /// How often it must hear again of the alerts that still fire.
    pub fn reminders(&self) -> Option<Duration> {
        let Kind::Alertmanager(alertmanager) = self else { return None };
        Some(alertmanager.resend.into())
    }

    pub fn shares_a_file_with(&self, other: &Kind) -> bool {
        matches!((self, other), (Kind::File(one), Kind::File(other)) if one.path == other.path)
    }

    /// What can be checked with no aggregator.
    pub fn check(&self) -> Result<()> {
        match self {
            Kind::File(_) | Kind::Api => Ok(()),
            Kind::Mqtt(mqtt) => mqtt.check(),
            Kind::Kafka(kafka) => kafka.check(),
            Kind::Influx(influx) => influx.check(),
            Kind::Webhook(webhook) => webhook.auth.check(),
            Kind::Alertmanager(alertmanager) => {
                ensure!(alertmanager.resend.0 >= 100, "`resend` must be at least 100ms");
                alertmanager.auth.check()
            }
        }
    }

    /// Reads the secrets that it names, and reaches no server.
    pub fn check_at(&self, site: &Site) -> Result<()> {
        if matches!(self, Kind::File(_)) { Ok(()) } else { self.open(site).map(drop) }
    }

    /// A connection is made by the first load.
    pub fn open(&self, site: &Site) -> Result<Box<dyn Sink>> {
        Ok(match self {
            Kind::File(file) => Box::new(file.open(site)?),
            Kind::Mqtt(mqtt) => Box::new(mqtt.open(site)?),
            Kind::Kafka(kafka) => kafka.open(site)?,
            Kind::Influx(influx) => Box::new(influx.open(site)?),
            Kind::Webhook(webhook) => Box::new(webhook.open(site)?),
            Kind::Alertmanager(alertmanager) => Box::new(alertmanager.open(site)?),
            Kind::Api => Box::new(Nowhere),
        })
    }
}
