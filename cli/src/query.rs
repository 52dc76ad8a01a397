//! `wattmesh query`.

use std::io::{self, BufRead, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use log::warn;
use wattmesh_aggregator::api::{Labels, ReadingsFilter, ReadingsFormat};
use wattmesh_protocol::{Instant, Period};

use crate::client::Client;

#[derive(clap::Args)]
pub struct Query {
    #[command(flatten)]
    readings: Readings,
    /// Only readings that are flagged as outliers
    #[arg(long)]
    outliers: bool,
    /// Only each series' lowest and highest reading in each interval of this length, such as 1h
    #[arg(long, value_name = "DURATION")]
    every: Option<Period>,
    /// How to print them
    #[arg(long, value_enum, default_value = "csv")]
    format: Format,
    /// Add a column with the quality flags
    #[arg(long)]
    flags: bool,
    /// Add a column that says how many readings each stands for, where an agent sampled them
    #[arg(long)]
    weights: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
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

#[derive(clap::Args)]
pub struct Readings {
    #[command(flatten)]
    pub selection: Selection,
    /// Only this channel
    #[arg(long, value_name = "NAME")]
    pub channel: Option<String>,
    /// Only series with this label; it may be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
}

fn instant(text: &str) -> Result<Timestamp, &'static str> {
    text.parse::<Instant>().map(Into::into)
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no `=`")
}

impl Readings {
    /// Asks for them, with the rest of the filter as given.
    pub fn fetch(self, client: &Client, rest: ReadingsFilter) -> Result<impl BufRead + use<>> {
        let Readings { selection: Selection { meter, from, to }, channel, label } = self;
        let labels = (!label.is_empty()).then_some(Labels(label));
        client.get("readings", &ReadingsFilter { meter, channel, labels, from, to, ..rest })
    }
}

impl Query {
    pub fn run(self, client: &Client) -> Result<()> {
        let Query { readings, outliers, every, format, flags, weights } = self;
        let format = match format {
            Format::Csv => ReadingsFormat::Csv,
            Format::Jsonl => ReadingsFormat::Jsonl,
        };
        let rest = ReadingsFilter { outliers, every, format, flags, weights, ..ReadingsFilter::default() };
        let (mut text, mut out) = (readings.fetch(client, rest)?, io::stdout().lock());
        io::copy(&mut text, &mut out).and_then(|_| out.flush()).context("the answer was cut short")?;
        if let damaged @ 1.. = client.status()?.damaged_readings {
            warn!("{damaged} stored readings were lost to damage on the aggregator's disk");
        }
        Ok(())
    }
}
