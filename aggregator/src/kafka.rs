//! How to reach a Kafka cluster. The settings parse in every build; clients need the feature `kafka`.

#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod logger;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;
use wattmesh_node::link::Address;

#[cfg(feature = "kafka")]
pub use self::logger::Logger;

pub const NOT_BUILT: &str = "this aggregator was built without Kafka; build it with `--features kafka`";

/// How the names of a cluster's own topics start. A plan that wrote to one would damage the log.
const OWN_TOPICS: &str = "wattmesh.";

/// It has no `Debug`, since any property may be a secret.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    #[serde(default)]
    pub brokers: Vec<Address>,
    /// librdkafka's own settings.
    #[serde(default)]
    pub properties: BTreeMap<String, Value>,
    /// Properties whose values are in files.
    #[serde(default)]
    pub property_files: BTreeMap<String, PathBuf>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected text, a whole number or a boolean; a name with dots needs quotes")]
pub enum Value {
    Text(String),
    Number(i64),
    Switch(bool),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Text(text) => text.fmt(f),
            Value::Number(number) => number.fmt(f),
            Value::Switch(switch) => switch.fmt(f),
        }
    }
}

/// For a topic that a user names.
pub fn check_topic(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(
        is_plain && name.len() <= 249,
        "`topic` is 1 to 249 letters, digits, `-`, `_` and `.`, and starts with a letter or a digit"
    );
    ensure!(!name.starts_with(OWN_TOPICS), "a `topic` that starts with {OWN_TOPICS:?} is a cluster's own");
    Ok(())
}

impl Connection {
    /// Reads the files that it names, and reaches no broker. An error never holds a property's value.
    pub fn check(&self) -> Result<()> {
        self.check_form()?;
        #[cfg(feature = "kafka")]
        return self.try_out();
        #[cfg(not(feature = "kafka"))]
        anyhow::bail!(NOT_BUILT)
    }

    /// What can be checked with neither its files nor librdkafka.
    pub fn check_form(&self) -> Result<()> {
        ensure!(!self.brokers.is_empty(), "`brokers` needs at least one address");
        for name in self.property_names() {
            let lists_brokers = matches!(name, "bootstrap.servers" | "metadata.broker.list");
            ensure!(!lists_brokers, "property {name:?} is set by `brokers`");
            let is_twice = self.properties.contains_key(name) && self.property_files.contains_key(name);
            ensure!(!is_twice, "property {name:?} is in both `properties` and `property_files`");
        }
        Ok(())
    }

    pub fn property_names(&self) -> impl Iterator<Item = &str> {
        self.properties.keys().chain(self.property_files.keys()).map(String::as_str)
    }
}

/// Its brokers, and nothing secret.
impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.brokers.iter().map(Address::to_string).collect::<Vec<_>>().join(","))
    }
}
