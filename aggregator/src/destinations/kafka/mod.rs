//! `kafka`: one record for each reading or each revision of an alert, keyed by its meter.

#[cfg(feature = "kafka")]
mod producer;
mod topic;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use wattmesh_node::link::Address;
use wattmesh_protocol::Severity;

pub use self::topic::Topic;
use super::{Confined, Sink, Site};
use crate::kafka::Value;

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
pub enum Format {
    #[default]
    Json,
    Csv,
}

impl Settings {
    pub fn topic(&self) -> Topic<'_> {
        let Settings { topic, brokers, properties, property_files, .. } = self;
        Topic { name: topic, brokers: brokers.as_deref(), properties, property_files }
    }

    pub fn min_severity(&self) -> Option<Severity> {
        (self.send == Cargo::Alerts).then(|| self.min_severity.unwrap_or(Severity::Warning))
    }

    pub fn check(&self) -> Result<()> {
        match self.send {
            Cargo::Readings => {
                ensure!(self.min_severity.is_none(), "`min_severity` needs `send = \"alerts\"`")
            }
            Cargo::Alerts => ensure!(self.format == Format::Json, "the `format` of alerts is always JSON"),
        }
        self.topic().check()
    }

    #[cfg(feature = "kafka")]
    pub fn open(&self, site: &Site) -> Result<Box<dyn Sink>> {
        Ok(Box::new(producer::Producer::new(self, &self.topic().connection(site)?)?))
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
    use crate::kafka::Connection;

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
        let connection = |lines: &str| settings(lines).unwrap().topic().connection(&site).unwrap();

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
