//! `wattmesh topology import`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use wattmesh_topology::Snapshot;

use super::changes::Terms;
use crate::client::Client;

#[derive(clap::Args)]
pub struct Import {
    /// JSON, as `topology show --format json` prints it
    file: PathBuf,
    #[command(flatten)]
    terms: Terms,
}

impl Import {
    pub fn run(self, client: &Client, grid: Option<String>) -> Result<()> {
        let read = || anyhow::Ok(serde_json::from_slice::<Snapshot>(&fs::read(&self.file)?)?);
        let snapshot = read().with_context(|| format!("cannot read {}", self.file.display()))?;
        self.terms.import(client, grid, &snapshot)
    }
}
