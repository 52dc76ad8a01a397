//! `webhook` and `alertmanager`.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use wattmesh_node::clock;
use wattmesh_protocol::json::AlertJson;
use wattmesh_protocol::{Alert, MINUTE, Millis, Period, Scope, Severity, timestamp};

use super::http::{Auth, Endpoint, Url};
use super::{Failure, Load, Notice, Shortfall, Sink, Site};

const JSON: &str = "application/json";

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Url,
    #[serde(default = "warning")]
    pub min_severity: Severity,
    #[serde(default)]
    pub auth: Auth,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alertmanager {
    pub url: Url,
    #[serde(default = "warning")]
    pub min_severity: Severity,
    /// Alertmanager takes an alert for resolved when it has not heard of it for a while.
    #[serde(default = "a_minute")]
    pub resend: Period,
    #[serde(default)]
    pub auth: Auth,
}

fn warning() -> Severity {
    Severity::Warning
}

fn a_minute() -> Period {
    Period(MINUTE)
}

pub struct WebhookCaller(Endpoint);

impl Webhook {
    pub fn open(&self, site: &Site) -> Result<WebhookCaller> {
        Endpoint::new(self.url.clone(), &self.auth, "Bearer", site).map(WebhookCaller)
    }
}

impl Sink for WebhookCaller {
    fn capacity(&self) -> usize {
        1
    }

    fn send(&mut self, load: Load<'_>) -> Result<Shortfall, Failure> {
        for notice in load.alerts {
            self.0.post(JSON, &serde_json::to_vec(&AlertJson::from(notice.alert.clone()))?)?;
        }
        Ok(Shortfall::default())
    }
}

pub struct AlertmanagerCaller(Endpoint);

impl Alertmanager {
    pub fn open(&self, site: &Site) -> Result<AlertmanagerCaller> {
        Endpoint::new(self.url.join("/api/v2/alerts", "")?, &self.auth, "Bearer", site)
            .map(AlertmanagerCaller)
    }
}

impl Sink for AlertmanagerCaller {
    fn capacity(&self) -> usize {
        64
    }

    fn send(&mut self, load: Load<'_>) -> Result<Shortfall, Failure> {
        let now = clock::wall();
        let alerts: Vec<_> = load.alerts.iter().flat_map(|notice| postings(notice, now)).collect();
        self.0.post(JSON, &serde_json::to_vec(&alerts)?).map(|()| Shortfall::default())
    }
}

/// Labels are an alert's identity there, and routes need the severity among them. So when that
/// changes, the alert with the earlier one is resolved.
fn postings(Notice { alert, earlier_severity }: &Notice, now: Millis) -> impl Iterator<Item = Value> {
    let earlier = earlier_severity.filter(|severity| *severity != alert.severity);
    let earlier = earlier.map(|severity| posting(&Alert { severity, end: Some(now), ..alert.clone() }, now));
    earlier.into_iter().chain([posting(alert, now)])
}

fn posting(alert: &Alert, now: Millis) -> Value {
    let about = if matches!(alert.scope, Scope::Meter(_)) { "meter" } else { "subject" };
    // A meter's clock may be ahead, and an end in the future would keep the alert firing. One that is no
    // later than the start would not be taken for the end of what Alertmanager holds.
    let start = alert.start.min(now - 1);
    let mut posting = json!({
        "labels": {
            "alertname": alert.kind.name(),
            "severity": alert.severity.name(),
            about: alert.scope.name(),
            "id": alert.id.to_string(),
            "service": "wattmesh",
        },
        "annotations": { "summary": alert.message },
        "startsAt": timestamp(start),
    });
    if !alert.channel.is_empty() {
        posting["labels"]["channel"] = json!(alert.channel);
    }
    if let Some(end) = alert.end {
        posting["endsAt"] = json!(timestamp(end.clamp(start + 1, now)));
    }
    posting
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::AlertKind;

    use super::*;

    fn spike(start: Millis) -> Alert {
        Alert::warning(AlertKind::Spike, Scope::Meter("a".into()), "power", start, String::new())
    }

    #[test]
    fn an_escalation_resolves_the_labels_that_were_sent_before() {
        let alert = Alert { severity: Severity::Critical, ..spike(0) };
        let notice = Notice { alert, earlier_severity: Some(Severity::Warning) };
        let [old, new] = postings(&notice, 1000).collect::<Vec<_>>().try_into().unwrap();
        assert_eq!(old["labels"], posting(&spike(0), 0)["labels"]);
        assert_eq!(old["endsAt"], "1970-01-01T00:00:01Z");
        assert_eq!((&new["labels"]["severity"], new.get("endsAt")), (&json!("critical"), None));
    }

    #[test]
    fn a_meter_whose_clock_is_ahead_still_resolves_at_once() {
        assert_eq!(posting(&spike(5000).resolved(9000), 1000)["endsAt"], "1970-01-01T00:00:01Z");
    }
}
