//! A `mosquitto_sub` with a persistent session, and what it has heard.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::{Process, Reading, succeeds, until, until_equal};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub topic: String,
    pub payload: String,
}

impl Message {
    /// Null if it is not JSON, as when it clears a retained message.
    pub fn json(&self) -> Value {
        self.payload.parse().unwrap_or_default()
    }
}

pub(crate) fn messages(client: &Process) -> Vec<Message> {
    let message = |(topic, payload): (&str, &str)| Message { topic: topic.into(), payload: payload.into() };
    client.output().lines().map(|line| message(line.split_once('\t').unwrap())).collect()
}

pub struct Subscriber(Process);

impl Subscriber {
    pub(crate) fn start(client: impl Fn() -> Command) -> Subscriber {
        let session = ["-c", "-i", "subscriber", "-q", "1", "-R"];
        // This one exits once the session is there, so nothing is missed while the next one connects.
        succeeds(client().args(session).arg("-E"));
        Subscriber(Process::spawn(client().args(session)))
    }

    /// All so far, without the retained messages that each new connection is told again.
    pub fn messages(&self) -> Vec<Message> {
        messages(&self.0)
    }

    pub fn heard_on(&self, topic: &str) -> Vec<Message> {
        self.messages().into_iter().filter(|message| message.topic == topic).collect()
    }

    /// Every revision of the alerts of this kind, as they were heard.
    pub fn alerts(&self, kind: &str) -> Vec<Value> {
        self.revisions().into_iter().filter(|alert| alert["kind"] == kind).collect()
    }

    /// Every revision of every alert, as they were heard.
    pub fn revisions(&self) -> Vec<Value> {
        let alerts =
            self.messages().into_iter().filter(|message| message.topic.starts_with("wattmesh/alerts/"));
        alerts.map(|message| message.json()).filter(Value::is_object).collect()
    }

    /// Returns the topic's first message.
    #[track_caller]
    pub fn wait_for(&self, topic: &str) -> Message {
        until(topic, || !self.heard_on(topic).is_empty());
        self.heard_on(topic).remove(0)
    }

    #[track_caller]
    pub fn wait_for_status(&self, node: &str, status: &str) {
        let topic = format!("wattmesh/status/{node}");
        until_equal(&topic, Some(status.into()), || self.heard_on(&topic).pop().map(|last| last.payload));
    }

    /// Expects one alert on the topic to fire, resolve and be cleared, and returns its resolution.
    /// Messages may come again, as QoS 1 allows after a crash.
    #[track_caller]
    pub fn assert_episode(&self, topic: &str) -> Value {
        until(&format!("{topic} to be cleared"), || {
            self.heard_on(topic).last().is_some_and(|last| last.payload.is_empty())
        });
        let revisions: Vec<_> =
            self.heard_on(topic).iter().map(Message::json).filter(Value::is_object).collect();
        let (first, last) = (&revisions[0], &revisions[revisions.len() - 1]);
        assert!(first["state"] == "firing" && last["state"] == "resolved", "{revisions:#?}");
        assert!(revisions.iter().all(|revision| revision["id"] == first["id"]), "{revisions:#?}");
        last.clone()
    }

    /// Expects an episode for each of these spikes, and for no others.
    #[track_caller]
    pub fn assert_spikes(&self, spikes: &[Reading]) {
        for spike in spikes {
            let alert = self.assert_episode(&format!("wattmesh/alerts/{}/power/spike", spike.meter));
            assert_eq!(alert["start"], spike.time);
            assert_eq!(alert["value"], f64::from_bits(spike.bits));
        }
        let ids: BTreeSet<_> = self.alerts("spike").iter().map(|alert| alert["id"].to_string()).collect();
        assert_eq!(ids.len(), spikes.len());
    }

    /// Like [`assert_spikes`](Self::assert_spikes), and no revision may have come twice.
    #[track_caller]
    pub fn assert_spikes_once(&self, spikes: &[Reading]) {
        self.assert_spikes(spikes);
        let mut heard = BTreeSet::new();
        for alert in self.alerts("spike") {
            assert!(heard.insert((alert["id"].to_string(), alert["revision"].as_u64())), "again: {alert}");
        }
    }
}
