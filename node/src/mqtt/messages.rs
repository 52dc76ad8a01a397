//! Topics and payloads.

use std::fmt::Write;

use wattmesh_protocol::Findings;
use wattmesh_protocol::json::{AlertJson, OutlierJson};

/// Filters for all that nodes publish under `wattmesh/`.
pub const OWN_TOPICS: [&str; 4] =
    ["wattmesh/alerts/#", "wattmesh/outliers/#", "wattmesh/status/#", "wattmesh/meters/#"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub topic: String,
    pub payload: String,
    pub retain: bool,
}

pub fn status(name: &str, is_online: bool) -> Message {
    let payload = if is_online { "online" } else { "offline" };
    Message { topic: topic(&["status", name]), payload: payload.into(), retain: true }
}

pub fn of(findings: Findings) -> Vec<Message> {
    let mut messages = Vec::new();
    for alert in findings.alerts {
        let topic = topic(&["alerts", alert.scope.name(), &alert.channel, alert.kind.name()]);
        let is_firing = alert.is_firing();
        messages.push(Message {
            topic: topic.clone(),
            payload: json(&AlertJson::from(alert)),
            retain: is_firing,
        });
        if !is_firing {
            messages.push(Message { topic, payload: String::new(), retain: true });
        }
    }
    messages.extend(findings.outliers.into_iter().map(|outlier| Message {
        topic: topic(&["outliers", &outlier.meter, &outlier.channel]),
        payload: json(&OutlierJson::from(outlier)),
        retain: false,
    }));
    messages
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("findings have no field that JSON cannot hold")
}

fn topic(levels: &[&str]) -> String {
    topic_under("wattmesh", levels)
}

/// Each name is encoded so that it stays one level.
pub fn topic_under(prefix: &str, levels: &[&str]) -> String {
    let mut topic = String::from(prefix);
    for level in levels {
        topic.push('/');
        for c in level.chars() {
            // A broker drops a client that sends one of Unicode's non-characters.
            let is_non_character = matches!(c, '\u{FDD0}'..='\u{FDEF}') || u32::from(c) & 0xFFFE == 0xFFFE;
            if matches!(c, '/' | '+' | '#' | '%') || is_non_character {
                c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(topic, "%{byte:02X}"));
            } else {
                topic.push(c);
            }
        }
    }
    topic
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{Alert, AlertKind, Scope};

    use super::*;

    #[test]
    fn names_stay_one_level_of_a_topic() {
        assert_eq!(topic(&["a/b+#%", "Küche 1\u{FFFF}"]), "wattmesh/a%2Fb%2B%23%25/Küche 1%EF%BF%BF");
    }

    #[test]
    fn a_firing_alert_is_retained_and_its_resolution_clears_it() {
        let firing =
            Alert::warning(AlertKind::Spike, Scope::Meter("flat-12".into()), "power", 0, "high".into());
        let messages =
            of(Findings { alerts: vec![firing.clone(), firing.resolved(60_000)], outliers: Vec::new() });
        assert!(messages.iter().all(|message| message.topic == "wattmesh/alerts/flat-12/power/spike"));
        let [fired, resolved, cleared] = &messages[..] else { panic!("{messages:?}") };
        assert!(fired.retain && fired.payload.contains(r#""state":"firing""#));
        assert!(!resolved.retain && resolved.payload.contains(r#""end":"1970-01-01T00:01:00Z""#));
        assert!(cleared.retain && cleared.payload.is_empty());
    }
}
