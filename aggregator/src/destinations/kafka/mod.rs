//! `kafka`: one record for each reading or each revision of an alert, keyed by its meter.

#[cfg(feature = "kafka")]
mod producer;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use wattmesh_node::link::Address;
use wattmesh_protocol::Severity;

use super::{Confined, Sink, Site};
use crate::kafka::{Connection, Value};

/// How the names of a cluster's own topics start. A plan that wrote to one would damage the log.
const OWN_TOPICS: &str = "wattmesh.";

// Plans come through the API, and librdkafka has properties that read files, load code and run commands.
// So a plan sets only those of these three lists.

/// These also go with the cluster's connection.
const TUNING: [&str; 4] = ["client.id", "compression.type", "message.max.bytes", "partitioner"];
/// Each with its values. Kerberos, the default mechanism, would run a command.
const CHOICES: [(&str, &[&str]); 2] = [
    ("security.protocol", &["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]),
    ("sasl.mechanism", &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]),
];
/// Only these may come from files.
const CREDENTIALS: [&str; 6] = [
    "sasl.username",
    "sasl.password",
    "ssl.ca.pem",
    "ssl.certificate.pem",
    "ssl.key.pem",
    "ssl.key.password",
];

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    topic: String,
    #[serde(default)]
    send: Cargo,
    #[serde(default)]
    format: Format,
    min_severity: Option<Severity>,
    /// In place of the cluster's.
    brokers: Option<Vec<Address>>,
    #[serde(default)]
    properties: BTreeMap<String, Value>,
    #[serde(default)]
    property_files: BTreeMap<String, Confined>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Cargo {
    #[default]
    Readings,
    Alerts,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Csv,
}

impl Settings {
    pub fn target(&self) -> String {
        self.own_brokers().map_or(self.topic.clone(), |brokers| format!("{} on {brokers}", self.topic))
    }

    pub fn min_severity(&self) -> Option<Severity> {
        (self.send == Cargo::Alerts).then(|| self.min_severity.unwrap_or(Severity::Warning))
    }

    pub fn check(&self) -> Result<()> {
        let is_plain = self.topic.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.topic.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        ensure!(
            is_plain && self.topic.len() <= 249,
            "`topic` is 1 to 249 letters, digits, `-`, `_` and `.`, and starts with a letter or a digit"
        );
        ensure!(
            !self.topic.starts_with(OWN_TOPICS),
            "a `topic` that starts with {OWN_TOPICS:?} is a cluster's own"
        );
        match self.send {
            Cargo::Readings => {
                ensure!(self.min_severity.is_none(), "`min_severity` needs `send = \"alerts\"`")
            }
            Cargo::Alerts => ensure!(self.format == Format::Json, "the `format` of alerts is always JSON"),
        }
        self.check_properties()?;
        self.own_brokers().map_or(Ok(()), |brokers| brokers.check_form())
    }

    fn check_properties(&self) -> Result<()> {
        for (name, value) in &self.properties {
            if let Some((_, values)) = CHOICES.iter().find(|(choice, _)| choice == name) {
                let is_known = values.iter().any(|known| known.eq_ignore_ascii_case(&value.to_string()));
                ensure!(is_known, "property {name:?} is one of {}", values.join(", "));
            } else {
                let others = [&TUNING[..], &CREDENTIALS].concat();
                ensure!(
                    others.contains(&name.as_str()),
                    "a plan cannot set property {name:?}, only {}, {}",
                    CHOICES.map(|(choice, _)| choice).join(", "),
                    others.join(", ")
                );
            }
        }
        for name in self.property_files.keys() {
            let is_credential = CREDENTIALS.contains(&name.as_str());
            ensure!(is_credential, "`property_files` cannot have {name:?}, only {}", CREDENTIALS.join(", "));
        }
        // Otherwise a plan could have the cluster's password sent in the clear.
        for name in self.properties.keys().chain(self.property_files.keys()) {
            ensure!(
                self.brokers.is_some() || TUNING.contains(&name.as_str()),
                "property {name:?} needs `brokers`"
            );
        }
        let protocol = self.properties.get("security.protocol").map(|value| value.to_string().to_lowercase());
        let logs_in = protocol.is_some_and(|protocol| protocol.starts_with("sasl"));
        ensure!(
            !logs_in || self.properties.contains_key("sasl.mechanism"),
            "SASL needs property \"sasl.mechanism\""
        );
        Ok(())
    }

    /// With no properties yet.
    fn own_brokers(&self) -> Option<Connection> {
        Some(Connection { brokers: self.brokers.clone()?, ..Connection::default() })
    }

    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    fn connection(&self, site: &Site) -> Result<Connection> {
        let connection = self.own_brokers().or_else(|| site.kafka.clone());
        let mut connection =
            connection.context("it needs `brokers`, since the aggregator is in no cluster")?;
        connection.properties.extend(self.properties.clone());
        let files =
            self.property_files.iter().map(|(name, file)| (name.clone(), file.under(&site.secrets_dir)));
        connection.property_files.extend(files);
        Ok(connection)
    }

    #[cfg(feature = "kafka")]
    pub fn open(&self, site: &Site) -> Result<Box<dyn Sink>> {
        Ok(Box::new(producer::Producer::new(self, &self.connection(site)?)?))
    }

    #[cfg(not(feature = "kafka"))]
    pub fn open(&self, _: &Site) -> Result<Box<dyn Sink>> {
        anyhow::bail!(crate::kafka::NOT_BUILT)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use wattmesh_node::config;

    use super::*;

    const OWN: &str = "topic = 'a'\nbrokers = ['127.0.0.1:1']";

    fn settings(lines: &str) -> Result<Settings> {
        let settings: Settings = config::parse(lines, Path::new(""))?;
        settings.check().map(|()| settings)
    }

    fn site(kafka: Option<Connection>) -> Site {
        Site { output_dir: "/output".into(), secrets_dir: "/secrets".into(), broker: None, kafka }
    }

    #[track_caller]
    fn assert_refused(lines: &str, cause: &str) {
        let error = format!("{:#}", settings(lines).err().unwrap());
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn a_plan_reaches_no_other_files_and_no_code() {
        for name in
            ["plugin.library.paths", "sasl.kerberos.kinit.cmd", "ssl.ca.location", "ssl.providers", "acks"]
        {
            assert_refused(&format!("{OWN}\nproperties.'{name}' = 'hunter2'"), "cannot set");
            assert_refused(&format!("{OWN}\nproperty_files.'{name}' = 'a'"), "cannot have");
        }
        for (line, cause) in [
            ("properties.'sasl.mechanism' = 'GSSAPI'", "is one of"),
            ("properties.'sasl.mechanisms' = 'GSSAPI'", "cannot set"),
            ("property_files.'sasl.mechanism' = 'a'", "cannot have"),
            ("properties.'security.protocol' = 'SASL_SSL'", "needs property"),
            ("property_files.'sasl.password' = '/a'", "relative path"),
            ("property_files.'sasl.password' = '../a'", "relative path"),
        ] {
            assert_refused(&format!("{OWN}\n{line}"), cause);
        }
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        for (lines, cause) in [
            ("topic = 'a/b'", "`topic` is"),
            ("topic = '__consumer_offsets'", "`topic` is"),
            ("topic = 'wattmesh.log'", "a cluster's own"),
            ("topic = 'a'\nbrokers = []", "at least one"),
            ("topic = 'a'\nmin_severity = 'info'", "needs `send"),
            ("topic = 'a'\nsend = 'alerts'\nformat = 'csv'", "always JSON"),
            ("topic = 'a'\nproperties.'security.protocol' = 'plaintext'", "needs `brokers`"),
        ] {
            assert_refused(lines, cause);
        }
    }

    #[test]
    fn the_clusters_login_goes_only_to_the_clusters_brokers() {
        let cluster = "brokers = ['127.0.0.1:2']\nproperties.'sasl.password' = 'hunter2'";
        let site = site(Some(config::parse(cluster, Path::new("")).unwrap()));
        let connection = |lines: &str| settings(lines).unwrap().connection(&site).unwrap();

        let shared = connection("topic = 'a'\nproperties.'compression.type' = 'zstd'");
        assert_eq!(shared.to_string(), "127.0.0.1:2");
        assert!(shared.property_names().eq(["compression.type", "sasl.password"]));
        let own = connection(&format!("{OWN}\nproperty_files.'ssl.ca.pem' = 'ca.pem'"));
        assert!(own.to_string() == "127.0.0.1:1" && own.property_names().eq(["ssl.ca.pem"]));
        assert_eq!(own.property_files["ssl.ca.pem"], Path::new("/secrets/ca.pem"));
    }

    #[test]
    fn it_opens_only_with_brokers_and_in_a_build_with_kafka() {
        let refusal = |lines| settings(lines).unwrap().open(&site(None)).err().map(|error| error.to_string());
        if cfg!(feature = "kafka") {
            assert_eq!(refusal(OWN), None);
            assert!(refusal("topic = 'a'").unwrap().contains("needs `brokers`"));
        } else {
            assert!(
                [OWN, "topic = 'a'"].iter().all(|lines| refusal(lines).unwrap().contains("--features kafka"))
            );
        }
    }
}
