//! `cli.toml`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use ureq::http::uri::Authority;
use wattmesh_aggregator::api::is_loopback;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub api: Api,
    pub token_file: PathBuf,
    /// Whom to trust for `https`, in place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    authority: Option<AuthorityFiles>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuthorityFiles {
    pub ca_file: PathBuf,
    pub key_file: PathBuf,
}

/// `HOST:PORT` on loopback, or `https://HOST:PORT`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Api {
    pub is_tls: bool,
    address: Authority,
}

impl TryFrom<String> for Api {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Api, Self::Error> {
        let (scheme, address) = text.split_once("://").unwrap_or(("http", &text));
        let address = address.trim_end_matches('/').parse().ok().filter(|_| !text.contains('@'));
        match (scheme, address) {
            ("https", Some(address)) => Ok(Api { is_tls: true, address }),
            ("http", Some(address)) if is_loopback(Authority::as_str(&address)) => {
                Ok(Api { is_tls: false, address })
            }
            ("http", Some(_)) => Err(
                "it must be on loopback or start with https://: the token would cross the network in clear",
            ),
            _ => Err("expected an address such as 127.0.0.1:7402 or https://meters.example.com:7402"),
        }
    }
}

impl std::fmt::Display for Api {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.address)
    }
}

impl Settings {
    pub fn authority(&self) -> Result<&AuthorityFiles> {
        self.authority
            .as_ref()
            .context("the settings have no [authority]; use the cli.toml that `wattmesh init` wrote")
    }

    pub fn load(path: &Path) -> Result<Settings> {
        ensure!(
            path.exists(),
            "{} does not exist; pass --config DIR/cli.toml, which `wattmesh init DIR` writes",
            path.display()
        );
        wattmesh_node::config::load(path)
    }
}
