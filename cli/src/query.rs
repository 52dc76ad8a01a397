//! `wattmesh query`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use log::warn;
use wattmesh_aggregator::api::ReadingsFilter;
use wattmesh_protocol::Instant;

use crate::client::Client;

#[derive(clap::Args)]
pub struct Query {
    #[command(flatten)]
    selection: Selection,
    /// Only this channel
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,
    /// Only readings that are flagged as outliers
    #[arg(long)]
    outliers: bool,
    /// Add a column with the quality flags
    #[arg(long)]
    flags: bool,
    /// Add a column that says how many readings each stands for, where an agent sampled them
    #[arg(long)]
    weights: bool,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only this meter
    #[arg(long, value_name = "NAME")]
    pub meter: Option<String>,
    /// From this time on: 2027-01-02, or 2027-01-02T03:00+01:00. With no offset it is UTC
    #[arg(long, value_name = "TIME", value_parser = instant)]
    pub from: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = instant)]
    pub to: Option<Timestamp>,
}

fn instant(text: &str) -> Result<Timestamp, &'static str> {
    text.parse::<Instant>().map(Into::into)
}

impl Query {
    pub fn run(self, client: &Client) -> Result<()> {
        let Query { selection: Selection { meter, from, to }, channel, outliers, flags, weights } = self;
        let mut csv =
            client.get("readings", &ReadingsFilter { meter, channel, from, to, outliers, flags, weights })?;
        let mut out = io::stdout().lock();
        io::copy(&mut csv, &mut out).and_then(|_| out.flush()).context("the answer was cut short")?;
        if let damaged @ 1.. = client.status()?.damaged_readings {
            warn!("{damaged} stored readings were lost to damage on the aggregator's disk");
        }
        Ok(())
    }
}
