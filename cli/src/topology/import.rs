//! `wattmesh topology import`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use wattmesh_aggregator::api::topology::{AsOf, MAX_EDIT};
use wattmesh_formats::Decimal;
use wattmesh_import::{Action, Database, Fill, Query, Report};
use wattmesh_topology::{Content, Snapshot};

use super::changes::Terms;
use crate::client::Client;

/// Of each action. `--report` has them all.
const REPAIRS_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct Import {
    /// A folder, tables of vertices, edges and meters, or JSON from pandapower or from `topology show`
    #[arg(value_name = "FILE", required_unless_present = "postgres")]
    files: Vec<PathBuf>,
    /// A database to query, such as postgres://reader@db.example.com/gis
    #[arg(long, value_name = "URL", requires = "query")]
    postgres: Option<String>,
    /// A SELECT that gives one table; may be repeated. A name says what its rows are, as a file's would
    #[arg(long, value_name = "[NAME=]SQL", requires = "postgres")]
    query: Vec<Query>,
    /// A file with the database's password, in place of PGPASSWORD
    #[arg(long, value_name = "FILE", requires = "postgres")]
    password_file: Option<PathBuf>,
    /// The authority of the database's certificate, in place of the system's
    #[arg(long, value_name = "FILE", requires = "postgres")]
    ca_file: Option<PathBuf>,
    /// Fill gaps in this attribute too from neighbours, or else with the default; may be repeated
    #[arg(long, value_name = "NAME[=DEFAULT]")]
    fill: Vec<Fill>,
    /// The tables' decimal mark: point or comma [default: as each shows]
    #[arg(long, value_name = "MARK", value_parser = decimal)]
    decimal: Option<Decimal>,
    /// Write every note and repair to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    terms: Terms,
}

fn decimal(text: &str) -> Result<Decimal, &'static str> {
    serde_json::from_value(text.into()).or(Err("expected point or comma"))
}

impl Import {
    pub fn run(self, client: &Client, grid: Option<String>) -> Result<()> {
        let Import { files, postgres, query, password_file, ca_file, fill, decimal, report: file, terms } =
            self;
        let is_url = |file: &PathBuf| file.to_string_lossy().contains("://");
        ensure!(
            !files.iter().any(is_url),
            "a database is given with --postgres URL, and its tables with --query SQL"
        );
        let mut import = wattmesh_import::Import::new(fill, decimal);
        import.files(&files)?;
        if let Some(url) = postgres {
            let password = password_file.as_deref().map(wattmesh_node::config::read_secret).transpose()?;
            let password = password.or_else(|| std::env::var("PGPASSWORD").ok());
            import.postgres(&Database { url, password, ca_file }, &query)?;
        }
        let (content, report) = import.finish(|| {
            let Snapshot { vertices, .. } =
                client.fetch("topology", &AsOf { grid: grid.clone(), at: terms.at })?;
            ensure!(
                !vertices.is_empty(),
                "there is no grid at that time to attach meters to; import one first"
            );
            Ok(vertices)
        })?;
        tell(&report);
        if let Some(path) = file {
            let write = || {
                let mut out = BufWriter::new(File::create(&path)?);
                serde_json::to_writer_pretty(&mut out, &report)?;
                out.flush()
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        match content {
            Content::Snapshot(snapshot) => terms.import(client, grid, &snapshot),
            Content::Edit(edit) => terms.send(client, grid, ("edits", MAX_EDIT), &edit),
        }
    }
}

fn tell(report: &Report) {
    report.notes.iter().for_each(|note| eprintln!("note: {note}"));
    for (action, label) in [
        (Action::Duplicate, "duplicate"),
        (Action::Filled, "filled"),
        (Action::Unfilled, "unfilled"),
        (Action::Implausible, "implausible"),
    ] {
        let repairs = report.repairs.iter().filter(|repair| repair.action == action);
        repairs.take(REPAIRS_SHOWN).for_each(|repair| eprintln!("{label}: {repair}"));
        if let more @ 1.. = report.count(action).saturating_sub(REPAIRS_SHOWN) {
            eprintln!("{label}: and {more} more; --report FILE lists them all");
        }
    }
}
