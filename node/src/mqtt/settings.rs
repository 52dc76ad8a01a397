//! The `[mqtt]` table.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;
use rumqttc::{MqttOptions, TlsConfiguration, Transport};
use serde::Deserialize;

use crate::config;
use crate::identity::{certificates, outside_tls, private_key};

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mqtt {
    pub url: BrokerUrl,
    pub username: Option<String>,
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    /// The authority of an `mqtts` broker, in place of the system's.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Whether this node publishes findings, or only its status. The default depends on the tier.
    pub alerts: Option<bool>,
    /// Messages past this rate wait. Brokers discard what a slow subscriber cannot take.
    #[serde(default = "default_rate")]
    pub max_per_second: NonZeroU32,
}

fn default_rate() -> NonZeroU32 {
    NonZeroU32::new(500).expect("it is not zero")
}

impl Mqtt {
    pub fn at(url: BrokerUrl) -> Mqtt {
        let (username, password, password_file, ca_file, cert_file, key_file, alerts) = Default::default();
        Mqtt {
            url,
            username,
            password,
            password_file,
            ca_file,
            cert_file,
            key_file,
            alerts,
            max_per_second: default_rate(),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.options("check").map(drop)
    }

    /// The files that it reads.
    pub fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.password_file, &mut self.ca_file, &mut self.cert_file, &mut self.key_file]
            .into_iter()
            .flatten()
    }

    pub fn options(&self, client_id: &str) -> Result<MqttOptions> {
        let mut options = MqttOptions::new(client_id, &self.url.host, self.url.port);
        options.set_keep_alive(Duration::from_secs(30)).set_max_packet_size(1 << 16, 16 << 20);
        match (self.username.as_ref().or(self.url.username.as_ref()), self.password()?) {
            (Some(username), password) => _ = options.set_credentials(username, password.unwrap_or_default()),
            (None, Some(_)) => bail!("[mqtt] has a password but no `username`"),
            (None, None) => {}
        }
        if self.url.is_tls {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::new(self.tls()?))));
        } else {
            let has_tls_files = self.ca_file.is_some() || self.cert_file.is_some() || self.key_file.is_some();
            ensure!(!has_tls_files, "[mqtt] names TLS files, so its `url` must start with mqtts://");
        }
        Ok(options)
    }

    fn password(&self) -> Result<Option<String>> {
        match &self.password_file {
            Some(path) => config::read_secret(path).map(Some),
            None => Ok(self.password.clone().or(self.url.password.clone())),
        }
    }

    fn tls(&self) -> Result<rustls::ClientConfig> {
        let builder = outside_tls(self.ca_file.as_deref())?;
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => {
                Ok(builder.with_client_auth_cert(certificates(cert)?, private_key(key)?)?)
            }
            (None, None) => Ok(builder.with_no_client_auth()),
            _ => bail!("[mqtt] needs both `cert_file` and `key_file`, or neither"),
        }
    }
}

/// `mqtt://` or `mqtts://`, then `[user[:password]@]host[:port]`. It prints without the credentials.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct BrokerUrl {
    is_tls: bool,
    host: String,
    port: u16,
    pub username: Option<String>,
    pub password: Option<String>,
}

impl FromStr for BrokerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as mqtt://localhost:1883 or mqtts://broker.example.com";
        let url: hyper::Uri = text.parse().or(Err(EXPECTED))?;
        let is_tls = match url.scheme_str().map(str::to_lowercase).as_deref() {
            Some("mqtt" | "tcp") => false,
            Some("mqtts" | "ssl") => true,
            _ => return Err(EXPECTED),
        };
        let authority =
            url.authority().filter(|found| !found.host().is_empty() && url.path() == "/").ok_or(EXPECTED)?;
        let (login, place) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let default_port = (place == authority.host()).then_some(if is_tls { 8883 } else { 1883 });
        let (username, password) = login.split_once(':').unwrap_or((login, ""));
        let decode =
            |part: &str| (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into());
        Ok(BrokerUrl {
            is_tls,
            host: authority.host().into(),
            port: authority.port_u16().or(default_port).ok_or(EXPECTED)?,
            username: decode(username),
            password: decode(password),
        })
    }
}

impl TryFrom<String> for BrokerUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.is_tls { "mqtts" } else { "mqtt" }, self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_prints_without_its_credentials() {
        let url: BrokerUrl = "mqtts://ann:p%40ss@broker.example.com".parse().unwrap();
        assert_eq!(url.to_string(), "mqtts://broker.example.com:8883");
        assert_eq!((url.username.as_deref(), url.password.as_deref()), (Some("ann"), Some("p@ss")));
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["localhost:1883", "http://localhost", "mqtt://localhost:99999", "mqtt://localhost/topic"]
        {
            assert!(text.parse::<BrokerUrl>().is_err(), "{text}");
        }
    }
}
