//! The keys with which a source names a broker other than that of `[mqtt]`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{BrokerUrl, Mqtt};

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnBroker {
    pub url: Option<BrokerUrl>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl OwnBroker {
    /// The usual one, if it names none.
    pub fn or(&self, usual: Option<&Mqtt>) -> Result<Mqtt> {
        let OwnBroker { url, username, password, password_file, ca_file, cert_file, key_file } = self.clone();
        let Some(url) = url else {
            ensure!(*self == OwnBroker::default(), "it has a login or TLS files, but no `url`");
            return usual.cloned().context("it needs a `url`, or an [mqtt] table");
        };
        Ok(Mqtt { username, password, password_file, ca_file, cert_file, key_file, ..Mqtt::at(url) })
    }
}
