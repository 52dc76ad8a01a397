//! `wattmesh plan edit` with no file.

use std::io::{self, Write};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use wattmesh_aggregator::api::PlanText;

use crate::client::Client;

pub fn run(client: &Client, name: &str, by: Option<String>) -> Result<()> {
    let PlanText { revision, text } = client.fetch(&format!("plans/{name}/text"), &())?;
    // Only its owner can read it, since a plan may hold secrets.
    let mut draft = tempfile::Builder::new().prefix(&format!("{name}-")).suffix(".toml").tempfile()?;
    draft.write_all(text.as_bytes())?;

    let chosen =
        ["VISUAL", "EDITOR"].into_iter().filter_map(|key| env::var(key).ok()).find(|set| !set.is_empty());
    let editor = chosen.unwrap_or_else(|| "vi".into());
    // Through the shell, because the variable may hold arguments too.
    let status =
        Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(draft.path()).status()?;
    ensure!(status.success(), "{editor} ended with {status}, so the plan is unchanged");
    if fs::read(draft.path())? == text.as_bytes() {
        return Ok(writeln!(io::stdout(), "Plan {name} is unchanged.")?);
    }
    match super::edit(client, name, draft.path(), by, Some(revision)) {
        Ok(change) => super::say("Edited", change),
        Err(error) => {
            let (_, path) = draft.keep()?;
            Err(error)
                .with_context(|| format!("the plan is unchanged, and your edit is in {}", path.display()))
        }
    }
}
