//! Findings as users see them, on MQTT and in the API.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Alert, AlertKind, Outlier, Scope, Severity, timestamp};

/// A time in RFC 3339.
// It stands for a `Timestamp`, which has no schema of its own: `#[schemars(with = "Time")]`.
#[derive(JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    Firing,
    Resolved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AlertJson {
    pub id: String,
    pub revision: u32,
    pub state: AlertState,
    pub severity: Severity,
    pub kind: AlertKind,
    pub meter: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meters: Option<Vec<Arc<str>>>,
    pub channel: Arc<str>,
    pub unit: Arc<str>,
    pub value: Option<f64>,
    pub expected: Option<f64>,
    #[schemars(with = "Time")]
    pub start: Timestamp,
    #[schemars(with = "Time")]
    pub raised: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub end: Option<Timestamp>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acknowledged_by: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub acknowledged_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub silenced: bool,
}

impl From<Alert> for AlertJson {
    fn from(alert: Alert) -> Self {
        let state = if alert.is_firing() { AlertState::Firing } else { AlertState::Resolved };
        let (meter, subject, meters) = match alert.scope {
            Scope::Meter(meter) => (Some(meter), None, None),
            Scope::Many { subject, meters } => (None, Some(subject), Some(meters)),
        };
        AlertJson {
            id: alert.id.to_string(),
            revision: alert.revision,
            state,
            severity: alert.severity,
            kind: alert.kind,
            meter,
            subject,
            meters,
            channel: alert.channel,
            unit: alert.unit,
            value: alert.value,
            expected: alert.expected,
            start: timestamp(alert.start),
            raised: timestamp(alert.raised),
            end: alert.end.map(timestamp),
            message: alert.message,
            acknowledged_at: alert.acknowledged.as_ref().map(|known| timestamp(known.at)),
            acknowledged_by: alert.acknowledged.map(|known| known.by),
            silenced: alert.is_silenced,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OutlierJson {
    pub meter: Arc<str>,
    pub channel: Arc<str>,
    pub unit: Arc<str>,
    pub time: Timestamp,
    pub value: f64,
    pub mean: f64,
    pub sigma: f64,
}

impl From<Outlier> for OutlierJson {
    fn from(Outlier { meter, channel, unit, time, value, mean, sigma }: Outlier) -> Self {
        OutlierJson { meter, channel, unit, time: timestamp(time), value, mean, sigma }
    }
}
