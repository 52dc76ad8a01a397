//! The commands that change part of a grid, and what they share with an import.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use wattmesh_aggregator::api::topology::{ChangeQuery, MAX_EDIT, MAX_IMPORT, Outcome};
use wattmesh_protocol::Instant;
use wattmesh_topology::attribute::{FROM, KIND, NAME, TO};
use wattmesh_topology::{Edit, Snapshot, Value};

use super::{Output, tables};
use crate::client::Client;
use crate::query::pair;
use crate::table::Format;

#[derive(clap::Subcommand)]
pub enum Change {
    /// Set attributes of an element, or add one with `kind=…`
    Set {
        id: String,
        /// A value is JSON or else text, and an empty one removes the attribute
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = pair)]
        attributes: Vec<(String, String)>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Record that a switch, or any other element, was opened or closed
    Switch {
        id: String,
        #[arg(value_enum)]
        position: Position,
        #[command(flatten)]
        terms: Terms,
    },
    /// Say where meters are
    Attach {
        #[arg(required = true, value_name = "METER=VERTEX", value_parser = pair)]
        places: Vec<(String, String)>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Take meters off the grid
    Detach {
        #[arg(required = true, value_name = "METER")]
        meters: Vec<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Delete elements from a time on. A vertex takes its edges and meters with it
    Delete {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Make many such changes as one, from JSON with `delete`, `put` and `attach`
    Edit {
        file: PathBuf,
        #[command(flatten)]
        terms: Terms,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Position {
    Open,
    #[value(alias = "close")]
    Closed,
}

#[derive(clap::Args)]
pub struct Terms {
    /// When the grid became so: 2027-01-02, or 2027-01-02T03:00+01:00. With no offset it is UTC [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<Instant>,
    /// Print the changes, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

fn value(name: &str, text: &str) -> Option<Value> {
    let json = serde_json::from_str(text).ok().filter(|_| ![KIND, NAME, FROM, TO].contains(&name));
    json.or_else(|| (!text.is_empty()).then(|| text.into()))
}

impl Change {
    pub fn run(self, client: &Client, grid: Option<String>) -> Result<()> {
        let attach = |attach| Edit { attach, ..Edit::default() };
        let (edit, terms) = match self {
            Change::Set { id, attributes, terms } => {
                let set =
                    |edit: Edit, (name, text): &(String, String)| edit.set(&id, name, value(name, text));
                (attributes.iter().fold(Edit::default(), set), terms)
            }
            Change::Switch { id, position, terms } => {
                (Edit::default().switch(&id, position == Position::Closed), terms)
            }
            Change::Attach { places, terms } => {
                (attach(places.into_iter().map(|(meter, vertex)| (meter, Some(vertex))).collect()), terms)
            }
            Change::Detach { meters, terms } => {
                (attach(meters.into_iter().map(|meter| (meter, None)).collect()), terms)
            }
            Change::Delete { ids, terms } => (Edit { delete: ids, ..Edit::default() }, terms),
            Change::Edit { file, terms } => {
                let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&file)?)?);
                (read().with_context(|| format!("cannot read {}", file.display()))?, terms)
            }
        };
        terms.send(client, grid, ("edits", MAX_EDIT), &edit)
    }
}

impl Terms {
    pub fn import(&self, client: &Client, grid: Option<String>, snapshot: &Snapshot) -> Result<()> {
        self.send(client, grid, ("imports", MAX_IMPORT), snapshot)
    }

    pub fn send(
        &self,
        client: &Client,
        grid: Option<String>,
        (path, limit): (&str, usize),
        body: &impl Serialize,
    ) -> Result<()> {
        let query = serde_urlencoded::to_string(ChangeQuery { grid, at: self.at, dry_run: self.dry_run })?;
        let body = serde_json::to_vec(body)?;
        ensure!(
            body.len() <= limit,
            "as JSON it has {} MiB, and the limit is {}",
            body.len() >> 20,
            limit >> 20
        );
        let outcome: Outcome = client.post_bytes(&format!("topology/{path}?{query}"), body)?;
        let mut out = BufWriter::new(io::stdout().lock());
        match self.output.format {
            Format::Json => writeln!(out, "{}", serde_json::to_string(&outcome)?)?,
            Format::Table => tables::outcome(&mut out, outcome, self.dry_run)?,
        }
        Ok(out.flush()?)
    }
}
