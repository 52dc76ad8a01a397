//! A [`Connection`] as librdkafka's settings. Its own errors quote values, so none is passed on as it is.

use anyhow::{Context, Result, bail, ensure};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;
use rdkafka::types::RDKafkaConfRes;
use wattmesh_node::config::read_secret;

use super::Connection;

impl Connection {
    pub fn client(&self) -> Result<ClientConfig> {
        self.client_with(&[])
    }

    /// The user's properties outrank the `defaults`. It reads `property_files` anew each time.
    pub fn client_with(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut client = ClientConfig::new();
        defaults.iter().for_each(|&(name, value)| _ = client.set(name, value));
        // The `Logger` decides what is shown.
        client.set_log_level(RDKafkaLogLevel::Debug);
        client.set("client.id", "wattmesh").set("bootstrap.servers", self.to_string());
        for (name, value) in self.values()? {
            match ClientConfig::new().set(name, &value).create_native_config() {
                Ok(_) => _ = client.set(name, value),
                Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                    bail!("librdkafka has no property {name:?}")
                }
                Err(_) => bail!("property {name:?} has a value that librdkafka does not take"),
            }
        }
        Ok(client)
    }

    /// Makes a client with no brokers, which shows whether the properties fit together and keys load.
    pub(super) fn try_out(&self) -> Result<()> {
        let Err(error) = self.client()?.remove("bootstrap.servers").create::<BaseProducer>() else {
            return Ok(());
        };
        let mut cause = error.to_string();
        // Shorter ones, such as "ssl", are parts of the names that the cause must keep.
        for (name, value) in self.values()?.iter().filter(|(_, value)| value.len() > 3) {
            cause = cause.replace(value, &format!("<{name}>"));
        }
        bail!("librdkafka refuses the properties: {cause}")
    }

    fn values(&self) -> Result<Vec<(&str, String)>> {
        let mut values: Vec<_> =
            self.properties.iter().map(|(name, value)| (name.as_str(), value.to_string())).collect();
        for (name, path) in &self.property_files {
            ensure!(path.is_absolute(), "the file of property {name:?} needs an absolute path");
            values.push((name, read_secret(path).with_context(|| format!("property {name:?}"))?));
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use wattmesh_node::config;

    use super::*;

    fn connection(lines: &str) -> Result<Connection> {
        config::parse(&format!("brokers = ['127.0.0.1:1', '127.0.0.1:2']\n{lines}"), Path::new(""))
    }

    #[test]
    fn properties_come_from_the_table_and_from_files() {
        let secret = tempfile::NamedTempFile::new().unwrap();
        fs::write(&secret, "hunter2\n").unwrap();
        let lines = format!(
            "properties = {{ 'linger.ms' = 7 }}\nproperty_files = {{ 'sasl.password' = {:?} }}",
            secret.path()
        );
        let client = connection(&lines).unwrap().client().unwrap();
        let values = ["bootstrap.servers", "linger.ms", "sasl.password"].map(|name| client.get(name));
        assert_eq!(values, ["127.0.0.1:1,127.0.0.1:2", "7", "hunter2"].map(Some));
    }

    #[test]
    fn tls_sasl_and_every_compression_are_built_in() {
        let login = "'security.protocol' = 'sasl_ssl'\n'sasl.username' = 'ann'\n'sasl.password' = 'hunter2'";
        let logins = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
            .map(|mechanism| format!("{login}\n'sasl.mechanism' = '{mechanism}'"));
        let codecs = ["gzip", "snappy", "lz4", "zstd"].map(|codec| format!("'compression.type' = '{codec}'"));
        for lines in logins.iter().chain(&codecs) {
            connection(&format!("[properties]\n{lines}")).unwrap().check().unwrap();
        }
    }

    #[test]
    fn a_wrong_property_is_named_and_its_value_is_not() {
        for (lines, cause) in [
            ("'sasl.pasword' = 'hunter2'", "no property \"sasl.pasword\""),
            ("'security.protocol' = 'hunter2'", "\"security.protocol\" has a value"),
            ("'sasl.password' = \"hunter2\\u0000\"", "\"sasl.password\" has a value"),
            ("sasl.password = 'hunter2'", "needs quotes"),
            ("'bootstrap.servers' = 'hunter2'", "set by `brokers`"),
            ("'security.protocol' = 'sasl_ssl'\n'sasl.mechanism' = 'hunter2'", "<sasl.mechanism>"),
            ("'security.protocol' = 'ssl'\n'ssl.key.pem' = 'hunter2'", "ssl.key.pem"),
            ("'sasl.password' = 'hunter2'\n[property_files]\n'sasl.password' = '/a'", "in both"),
            ("[property_files]\n'sasl.password' = 'a'", "absolute path"),
        ] {
            let checked = connection(&format!("[properties]\n{lines}")).and_then(|found| found.check());
            let error = format!("{:#}", checked.unwrap_err());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
