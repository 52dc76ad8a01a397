//! A stretch of time in which some alerts are stored but not published.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{Alert, AlertKind, Scope};
use wildmatch::WildMatch;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Silence {
    pub id: u64,
    /// Patterns with `*` and `?`. What is left out matches all.
    pub meter: Option<String>,
    pub channel: Option<String>,
    pub kind: Option<AlertKind>,
    pub by: String,
    pub comment: Option<String>,
    #[schemars(with = "Time")]
    pub start: Timestamp,
    #[schemars(with = "Time")]
    pub end: Timestamp,
}

impl Silence {
    /// An alert about many meters is covered by its subject's name, or by those of all its meters.
    pub(crate) fn covers(&self, alert: &Alert) -> bool {
        let [meter, channel] =
            [&self.meter, &self.channel].map(|text| WildMatch::new(text.as_deref().unwrap_or("*")));
        let has_all_meters = matches!(&alert.scope, Scope::Many { meters, .. }
            if !meters.is_empty() && meters.iter().all(|name| meter.matches(name)));
        self.kind.is_none_or(|kind| kind == alert.kind)
            && channel.matches(&alert.channel)
            && (meter.matches(alert.scope.name()) || has_all_meters)
    }
}
