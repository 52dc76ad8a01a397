//! `wattmesh status`.

use std::io::{self, Write};

use anyhow::Result;

use crate::client::Client;

#[derive(clap::Args)]
pub struct Status {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Status {
    pub fn run(self, client: &Client) -> Result<()> {
        let (status, mut out) = (client.status()?, io::stdout().lock());
        if self.format == Format::Json {
            return Ok(writeln!(out, "{}", serde_json::to_string(&status)?)?);
        }
        writeln!(out, "aggregator  {}", status.name)?;
        writeln!(out, "readings    {}", status.readings)?;
        if status.damaged_readings > 0 {
            writeln!(
                out,
                "damaged     {} more readings were lost to damage on its disk",
                status.damaged_readings
            )?;
        }
        writeln!(out, "meters      {}, with {} series", status.meters, status.series)?;
        writeln!(out, "alerts      {} firing", status.alerts_firing)?;
        if status.silences > 0 {
            writeln!(out, "silences    {} in force", status.silences)?;
        }
        let broker =
            status.mqtt_connected.map_or("not configured", |up| if up { "connected" } else { "unreachable" });
        writeln!(out, "broker      {broker}")?;

        let width = status.agents.keys().map(|name| name.len()).fold("AGENT".len(), usize::max);
        writeln!(out, "\n{:width$}  {:>12}  {:20}  LINK", "AGENT", "READINGS", "LAST BATCH")?;
        for (name, agent) in status.agents {
            let last = agent.last_batch.map_or("never".into(), |time| format!("{time:.0}"));
            let link = match agent.gateway {
                _ if agent.offline => "offline".into(),
                Some(gateway) if agent.behind => format!("through {gateway}, with a backlog"),
                Some(gateway) => format!("through {gateway}"),
                None => "down".into(),
            };
            writeln!(out, "{name:width$}  {:>12}  {last:20}  {link}", agent.readings)?;
        }
        Ok(())
    }
}
