//! `wattmesh plan`.

mod suggest;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Plan {
    /// Say whether a plan is valid. It needs no aggregator
    Check { file: PathBuf },
    /// Try the samplers on your readings, and print a plan with the best. It needs no aggregator
    Suggest(Box<suggest::Suggest>),
}

impl Plan {
    pub fn run(self, _client: impl Fn() -> Result<Client>) -> Result<()> {
        match self {
            Plan::Suggest(suggest) => suggest.run(),
            Plan::Check { file } => {
                crate::read::load_plan(Some(&file))?;
                Ok(writeln!(io::stdout(), "{} is valid", file.display())?)
            }
        }
    }
}
