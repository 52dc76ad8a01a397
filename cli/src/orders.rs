//! The commands that change a running mesh: `alerts ack`, the silences, and `retire`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use serde::de::value::{Error as ValueError, StrDeserializer};
use wattmesh_aggregator::api::{Ack, NewSilence, Retirement, Silence};
use wattmesh_protocol::json::AlertJson;
use wattmesh_protocol::{AlertId, AlertKind, Period};

use crate::client::Client;
use crate::table::{Format, print, table};

#[derive(clap::Subcommand)]
pub enum Order {
    /// Say that you know of an alert. It goes on firing, and is heard again if it escalates
    Ack {
        id: AlertId,
        #[command(flatten)]
        who: Who,
    },
    /// Keep matching alerts from the broker for a time. They are still stored
    Silence {
        /// A meter, an agent or a gateway, with * and ? as wildcards
        #[arg(long, value_name = "PATTERN")]
        meter: Option<String>,
        #[arg(long, value_name = "PATTERN")]
        channel: Option<String>,
        /// Such as spike, silent or offline
        #[arg(long, value_parser = kind)]
        kind: Option<AlertKind>,
        /// Such as 90m, 2h or 7d
        #[arg(long = "for", value_name = "DURATION")]
        length: Period,
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
        #[command(flatten)]
        who: Who,
    },
    /// List the silences in force
    Silences {
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// End a silence early
    Unsilence { id: u64 },
}

#[derive(clap::Args)]
pub struct Who {
    /// The name to record; a named token can give only its own [default: the token's name]
    #[arg(long, value_name = "NAME")]
    pub by: Option<String>,
}

fn kind(text: &str) -> Result<AlertKind, ValueError> {
    AlertKind::deserialize(StrDeserializer::new(text))
}

impl Order {
    pub fn run(self, client: &Client) -> Result<()> {
        let mut out = io::stdout().lock();
        match self {
            Order::Ack { id, who: Who { by } } => {
                let alert: AlertJson = client.post(&format!("alerts/{id}/ack"), &Ack { by })?;
                writeln!(out, "Acknowledged: {}", alert.message)?;
            }
            Order::Silence { meter, channel, kind, length, comment, who: Who { by } } => {
                let new = NewSilence { meter, channel, kind, length, by, comment };
                let Silence { id, end, .. } = client.post("silences", &new)?;
                writeln!(out, "Silenced until {end:.0}. To end it sooner: wattmesh alerts unsilence {id}")?;
            }
            Order::Silences { format } => {
                let silences: Vec<Silence> = client.fetch("silences", &())?;
                let header = ["ID", "UNTIL (UTC)", "METER", "CHANNEL", "KIND", "BY", "COMMENT"];
                print(format, &silences, || table(header, silences.iter().map(row)))?;
            }
            Order::Unsilence { id } => {
                let Silence { id, .. } = client.delete(&format!("silences/{id}"))?;
                writeln!(out, "Ended silence {id}.")?;
            }
        }
        Ok(())
    }
}

fn row(Silence { id, meter, channel, kind, by, comment, end, .. }: &Silence) -> [String; 7] {
    let [meter, channel] = [meter, channel].map(|pattern| pattern.as_deref().unwrap_or("*"));
    let (kind, until) = (kind.map_or("*", AlertKind::name), end.strftime("%F %R").to_string());
    [&id.to_string(), &until, meter, channel, kind, by, comment.as_deref().unwrap_or_default()]
        .map(String::from)
}

#[derive(clap::Subcommand)]
pub enum Retire {
    /// An agent, with all its meters
    Agent { name: Arc<str> },
    /// One meter
    Meter { name: Arc<str> },
}

impl Retire {
    pub fn run(self, client: &Client) -> Result<()> {
        let gone = match self {
            Retire::Agent { name } => Retirement::Agent(name),
            Retire::Meter { name } => Retirement::Meter(name),
        };
        let (Retirement::Agent(name) | Retirement::Meter(name)) = client.post("retirements", &gone)?;
        Ok(writeln!(
            io::stdout(),
            "Retired {name}. Its readings are kept, and it is watched again if it returns."
        )?)
    }
}
