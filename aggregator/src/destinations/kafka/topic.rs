//! Which topics a plan may name and how it may reach them, as a destination or as its source.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use wattmesh_node::link::Address;

use crate::destinations::{Confined, Site};
use crate::kafka::{Connection, Value, check_topic};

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

pub struct Topic<'a> {
    pub name: &'a str,
    /// In place of the cluster's.
    pub brokers: Option<&'a [Address]>,
    pub properties: &'a BTreeMap<String, Value>,
    pub property_files: &'a BTreeMap<String, Confined>,
}

impl Topic<'_> {
    /// Where it is, with nothing secret.
    pub fn target(&self) -> String {
        self.own_brokers().map_or(self.name.into(), |brokers| format!("{} on {brokers}", self.name))
    }

    /// As far as the addresses tell.
    pub fn is(&self, other: &Topic<'_>, site: &Site) -> bool {
        let brokers = |topic: &Topic<'_>| topic.connection(site).unwrap_or_default().brokers;
        self.name == other.name && brokers(self).iter().any(|broker| brokers(other).contains(broker))
    }

    pub fn check(&self) -> Result<()> {
        check_topic(self.name)?;
        self.check_properties()?;
        self.own_brokers().map_or(Ok(()), |brokers| brokers.check_form())
    }

    fn check_properties(&self) -> Result<()> {
        for (name, value) in self.properties {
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
        Some(Connection { brokers: self.brokers?.to_vec(), ..Connection::default() })
    }

    pub fn connection(&self, site: &Site) -> Result<Connection> {
        let connection = self.own_brokers().or_else(|| site.kafka.clone());
        let mut connection =
            connection.context("it needs `brokers`, since the aggregator is in no cluster")?;
        connection.properties.extend(self.properties.clone());
        let files =
            self.property_files.iter().map(|(name, file)| (name.clone(), file.under(&site.secrets_dir)));
        connection.property_files.extend(files);
        Ok(connection)
    }
}
