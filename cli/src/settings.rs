//! `cli.toml`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub api: SocketAddr,
    pub token_file: PathBuf,
    pub authority: Option<AuthorityFiles>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuthorityFiles {
    pub ca_file: PathBuf,
    pub key_file: PathBuf,
}

impl Settings {
    pub fn load(path: &Path) -> Result<Settings> {
        ensure!(
            path.exists(),
            "{} does not exist; pass --config DIR/cli.toml, which `wattmesh init DIR` writes",
            path.display()
        );
        wattmesh_node::config::load(path)
    }
}
