//! A plan's file, parsed and checked.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use wattmesh_analytics::{Plan, PlanFile, Tier};
use wattmesh_node::config;
use wattmesh_protocol::{Instant, Millis, Period};

use super::sieve::Sieve;
use super::topic;
use crate::destinations::{Destination, Kind, Site};

pub const MAX_BYTES: usize = 64 << 10;
const MAX_DESTINATIONS: usize = 8;
const MAX_NAME: usize = 64;
const WRONG_TOPIC: &str = "[source.kafka] is wrong";

pub struct Spec {
    pub name: Option<String>,
    /// As it was written, with any secrets.
    pub(crate) text: String,
    /// `None` for the stored stream.
    pub(crate) topic: Option<topic::Settings>,
    pub(crate) sieve: Sieve,
    pub(crate) stages: Plan,
    pub(crate) destinations: Vec<Destination>,
    pub(crate) delivery: Delivery,
    /// Why this release cannot read the text, which another has stored. All else is then empty.
    pub(crate) flaw: Option<String>,
}

/// The `[delivery]` table.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Delivery {
    pub start: Start,
    /// Whether meters that `wattmesh replay` keeps apart are included.
    pub replayed: bool,
    pub shed: Option<Shed>,
}

/// Where a new destination starts in the stored stream.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Start {
    #[default]
    Now,
    Beginning,
    Time(Millis),
}

impl Start {
    /// The time of the earliest reading that is wanted.
    pub fn since(self) -> Millis {
        if let Start::Time(time) = self { time } else { Millis::MIN }
    }
}

impl TryFrom<String> for Start {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match (text.as_str(), text.parse::<Instant>()) {
            ("now", _) => Ok(Start::Now),
            ("beginning", _) => Ok(Start::Beginning),
            (_, Ok(time)) => Ok(Start::Time(Timestamp::from(time).as_millisecond())),
            _ => Err("expected \"now\", \"beginning\" or a time such as 2027-01-02T03:00:00Z"),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shed {
    /// Readings are sampled once they have been stored for this long.
    pub behind: Period,
    pub keep: f64,
}

/// A plan's name or a destination's. It goes into URLs and tables as it is.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(
        is_plain && name.len() <= MAX_NAME,
        "a `name` is 1 to {MAX_NAME} letters, digits, `-`, `_` and `.`, and starts with a letter or a digit"
    );
    Ok(())
}

impl Spec {
    /// Checks all that can be checked with no aggregator.
    pub fn parse(text: &str) -> Result<Spec> {
        ensure!(text.len() <= MAX_BYTES, "a plan is at most {MAX_BYTES} bytes");
        let file: PlanFile<Destination, Delivery, topic::Settings> = config::parse(text, Path::new(""))?;
        let (stages, delivery) = (file.plan(Tier::Stored), file.delivery.unwrap_or_default());
        let mut spec = Spec {
            sieve: Sieve {
                source: file.source.selection(),
                takes_replayed: delivery.replayed,
                clears_outliers: stages.flags_outliers(),
            },
            stages,
            name: file.name,
            text: text.into(),
            topic: file.source.kafka,
            destinations: file.destination,
            delivery,
            flaw: None,
        };
        spec.name.as_deref().map_or(Ok(()), check_name)?;
        spec.topic.as_ref().map_or(Ok(()), topic::Settings::check).context(WRONG_TOPIC)?;
        let keeps_a_share = spec.delivery.shed.is_none_or(|shed| (1e-6..1.0).contains(&shed.keep));
        ensure!(keeps_a_share, "[delivery] is wrong: `shed.keep` must be from 0.000001 to below 1");
        ensure!(
            spec.destinations.len() <= MAX_DESTINATIONS,
            "a plan has at most {MAX_DESTINATIONS} destinations"
        );
        spec.check_each(|index, kind| {
            if let Some(name) = &spec.destinations[index].name {
                check_name(name)?;
            }
            for earlier in 0..index {
                ensure!(spec.label(earlier) != spec.label(index), "an earlier one has the same `name`");
                ensure!(
                    !spec.destinations[earlier].kind.shares_a_file_with(kind),
                    "an earlier one has the same `path`"
                );
            }
            ensure!(
                spec.topic.is_none() || !kind.takes_alerts() || spec.stages.detects(),
                "alerts about a topic's readings need a detector or a `limit` in the plan"
            );
            kind.check()
        })?;
        if spec.stages.samples_the_fleet() && spec.destinations.iter().all(|one| one.kind.takes_alerts()) {
            spec.destinations.push(Destination { name: None, kind: Kind::Api });
        }
        Ok(spec)
    }

    /// For a text that was sound when it was stored.
    pub(crate) fn recall(text: String) -> Spec {
        Spec::parse(&text).unwrap_or_else(|error| {
            let empty = Spec::parse("").expect("an empty plan is sound");
            Spec { text, flaw: Some(format!("{error:#}")), ..empty }
        })
    }

    /// Checks what only an aggregator can know about a plan that is to run.
    pub(crate) fn check_at(&self, site: &Site) -> Result<()> {
        ensure!(
            self.has_destinations(),
            "a plan in an aggregator needs a [[destination]] or a `bernoulli` stage"
        );
        let source = self.topic.as_ref().map(topic::Settings::topic);
        if let Some(source) = &source {
            ensure!(cfg!(feature = "kafka"), "it has [source.kafka], but {}", crate::kafka::NOT_BUILT);
            source.connection(site).and_then(|connection| connection.check()).context(WRONG_TOPIC)?;
        }
        self.check_each(|_, kind| {
            if let (Some(source), Kind::Kafka(kafka)) = (&source, kind) {
                ensure!(
                    !source.is(&kafka.topic(), site),
                    "its `topic` is the plan's source, which would never end"
                );
            }
            kind.check_at(site)
        })
    }

    /// Whether both read the stored stream, or topics of one name.
    pub(crate) fn has_the_source_of(&self, other: &Spec) -> bool {
        let [own, other] = [self, other].map(|spec| spec.topic.as_ref().map(|source| source.topic().name));
        own == other
    }

    pub fn has_destinations(&self) -> bool {
        !self.destinations.is_empty()
    }

    /// Names the destination that fails the check.
    pub(crate) fn check_each(&self, check: impl Fn(usize, &Kind) -> Result<()>) -> Result<()> {
        self.destinations.iter().enumerate().try_for_each(|(index, Destination { kind, .. })| {
            check(index, kind)
                .with_context(|| format!("destination {} ({}) is wrong", index + 1, kind.name()))
        })
    }

    /// A destination's name, or else its number.
    pub(crate) fn label(&self, index: usize) -> String {
        self.destinations[index].name.clone().unwrap_or_else(|| (index + 1).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(destination: &str) -> String {
        format!("{:#}", Spec::parse(&format!("[[destination]]\n{destination}")).err().unwrap())
    }

    #[test]
    fn a_mistake_is_located_and_its_value_is_not_repeated() {
        for (lines, cause) in [
            ("auth.tokn = 'hunter2'", "unknown field `tokn`"),
            ("auth = 'hunter2'", "`auth`: expected"),
            ("auth = { token = 'hunter2', colour = 1 }", "destination 1 (webhook) is wrong"),
            ("auth.token = 'hunter2", "line 4"),
            ("uri = 'https://localhost/hunter2'", "unknown field `uri`"),
            ("auth.password = 'hunter2'", "no `username`"),
        ] {
            let error = refusal(&format!("kind = 'webhook'\nurl = 'http://localhost'\n{lines}"));
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_topic_as_the_source_is_held_to_a_destinations_rules() {
        let site =
            Site { output_dir: "/output".into(), secrets_dir: "/secrets".into(), broker: None, kafka: None };
        let refusal = |lines: &str| {
            let spec = Spec::parse(&format!(
                "stage = [{{ kind = 'bernoulli', size = 1, window = 9 }}]\n[source.kafka]\n{lines}"
            ));
            format!("{:#}", spec.and_then(|spec| spec.check_at(&site)).unwrap_err())
        };
        let own = "topic = 'a'\nbrokers = ['127.0.0.1:1']";
        let if_built = |cause| if cfg!(feature = "kafka") { cause } else { "--features kafka" };
        for (lines, cause) in [
            ("topic = 'wattmesh.mesh.log'".into(), "a cluster's own"),
            ("topic = 'a'\nproperties.'security.protocol' = 'plaintext'".into(), "needs `brokers`"),
            ("topic = 'a'\ntimezone = 'Mars'".into(), "not a time zone"),
            ("topic = 'a'".into(), if_built("in no cluster")),
            (format!("{own}\nproperties.'ssl.ca.location' = 'a'"), "cannot set"),
            (format!("{own}\nproperty_files.'sasl.password' = '../a'"), "relative path"),
            (format!("{own}\nproperty_files.'sasl.password' = 'a'"), if_built("cannot read /secrets/a")),
            (format!("{own}\n[[destination]]\nkind = 'kafka'\n{own}"), if_built("the plan's source")),
            (
                format!("{own}\n[[destination]]\nkind = 'webhook'\nurl = 'http://localhost'"),
                "need a detector",
            ),
        ] {
            assert!(refusal(&lines).contains(cause), "{}", refusal(&lines));
        }
    }

    #[test]
    fn files_stay_in_their_folders_and_readings_off_the_meshs_topics() {
        for (lines, cause) in [
            ("kind = 'file'\npath = '/a.csv'", "relative path"),
            ("kind = 'file'\npath = 'a/../../a.csv'", "relative path"),
            ("kind = 'file'\npath = 'a'\n[[destination]]\nkind = 'file'\npath = './a'", "the same `path`"),
            ("kind = 'webhook'\nurl = 'http://localhost'\nauth.token_file = '../token'", "relative path"),
            ("kind = 'mqtt'\nbroker = { url = 'mqtt://localhost', password_file = '/a' }", "relative path"),
            ("kind = 'mqtt'\ntopic = 'wattmesh/alerts/a'", "among the mesh's alerts"),
            ("kind = 'mqtt'\ntopic = 'wattmesh'", "among the mesh's alerts"),
            ("kind = 'mqtt'\ntopic = 'a/#'", "`topic`"),
            ("kind = 'influx'\nurl = 'http://localhost'", "either `bucket`"),
        ] {
            assert!(refusal(lines).contains(cause), "{}", refusal(lines));
        }
    }
}
