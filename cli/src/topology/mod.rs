//! `wattmesh topology`.

mod changes;
mod import;
mod tables;

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wattmesh_aggregator::api::topology::{
    AsOf, DiffQuery, Direction, GridQuery, HistoryQuery, ShowQuery, TraceQuery,
};
use wattmesh_protocol::Instant;

use crate::client::Client;
use crate::table::Format;

#[derive(clap::Args)]
pub struct Topology {
    /// Which grid [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    grid: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store a whole grid as of a time. Only what has changed takes room
    Import(import::Import),
    /// Print the grid as of a time, or some of its elements
    Show {
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        when: When,
        #[arg(long, value_enum, default_value_t = Drawing::Table)]
        format: Drawing,
    },
    /// Print the grid as GeoJSON
    Export(When),
    /// Print what differs between two times
    Diff {
        #[arg(long, value_name = "TIME")]
        from: Instant,
        /// [default: now]
        #[arg(long, value_name = "TIME")]
        to: Option<Instant>,
        #[command(flatten)]
        output: Output,
    },
    /// Print every change to an element, or to a meter's place
    History {
        #[arg(required_unless_present = "meter")]
        id: Option<String>,
        #[arg(long, value_name = "NAME", conflicts_with = "id")]
        meter: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Print all that has its supply only through an element, or its way to a source
    Trace {
        id: String,
        /// The way to a source
        #[arg(long)]
        upstream: bool,
        /// All that it supplies, which is the default
        #[arg(long, conflicts_with = "upstream")]
        downstream: bool,
        #[command(flatten)]
        when: When,
        #[command(flatten)]
        output: Output,
    },
    /// Print what has a supply, and what has none
    Energised {
        #[command(flatten)]
        when: When,
        #[command(flatten)]
        output: Output,
    },
    /// List the grids
    Grids(Output),
    /// List a grid's versions, in order of arrival
    Versions(Output),
    #[command(flatten)]
    Change(changes::Change),
}

#[derive(clap::Args)]
struct When {
    /// As of this time: 2027-01-02, or 2027-01-02T03:00+01:00. With no offset it is UTC [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Instant>,
}

#[derive(clap::Args)]
struct Output {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Drawing {
    Table,
    Json,
    Geojson,
}

const JSON: Output = Output { format: Format::Json };

impl Topology {
    pub fn run(self, client: &Client) -> Result<()> {
        let Topology { grid, command } = self;
        match command {
            Command::Import(import) => import.run(client, grid),
            Command::Change(change) => change.run(client, grid),
            Command::Show { ids, when: When { at }, format } => {
                let path = if format == Drawing::Geojson { "topology/geojson" } else { "topology" };
                let output = if format == Drawing::Table { Output { format: Format::Table } } else { JSON };
                let ids = (!ids.is_empty()).then(|| ids.join(","));
                output.print(client, path, &ShowQuery { grid, at, ids }, tables::grid)
            }
            Command::Export(When { at }) => {
                JSON.print(client, "topology/geojson", &ShowQuery { grid, at, ids: None }, tables::grid)
            }
            Command::Diff { from, to, output } => {
                output.print(client, "topology/diff", &DiffQuery { grid, from, to }, tables::differences)
            }
            Command::History { id, meter, output } => {
                output.print(client, "topology/history", &HistoryQuery { grid, id, meter }, tables::history)
            }
            Command::Trace { id, upstream, when: When { at }, output, .. } => {
                let direction = if upstream { Direction::Upstream } else { Direction::Downstream };
                output.print(client, "topology/trace", &TraceQuery { grid, at, id, direction }, tables::trace)
            }
            Command::Energised { when: When { at }, output } => {
                output.print(client, "topology/energised", &AsOf { grid, at }, tables::energised)
            }
            Command::Grids(output) => output.print(client, "topology/grids", &(), tables::grids),
            Command::Versions(output) => {
                output.print(client, "topology/versions", &GridQuery { grid }, tables::versions)
            }
        }
    }
}

impl Output {
    fn print<T: DeserializeOwned>(
        self,
        client: &Client,
        path: &str,
        query: &impl Serialize,
        table: fn(&mut dyn Write, T) -> io::Result<()>,
    ) -> Result<()> {
        let (mut answer, mut out) = (client.get(path, query)?, BufWriter::new(io::stdout().lock()));
        match self.format {
            Format::Json => io::copy(&mut answer, &mut out).and_then(|_| writeln!(out))?,
            Format::Table => table(&mut out, serde_json::from_reader(answer)?)?,
        }
        Ok(out.flush()?)
    }
}
