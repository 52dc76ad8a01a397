//! `wattmesh plan`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Plan {
    /// Say whether a plan is valid. It needs no aggregator
    Check { file: PathBuf },
}

impl Plan {
    pub fn run(self, _client: impl Fn() -> Result<Client>) -> Result<()> {
        match self {
            Plan::Check { file } => {
                crate::read::load_plan(Some(&file))?;
                Ok(writeln!(io::stdout(), "{} is valid", file.display())?)
            }
        }
    }
}
