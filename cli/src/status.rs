//! `wattmesh status`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use wattmesh_aggregator::api::{self, ClusterStatus, HistoryStatus, TransportStatus};

use crate::client::Client;
use crate::input::counted;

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
        match self.format {
            Format::Json => writeln!(out, "{}", serde_json::to_string(&status)?)?,
            Format::Table => print(&status, &mut out)?,
        }
        let partitions = status.cluster.iter().flat_map(|cluster| &cluster.partitions);
        let missing: Vec<_> =
            partitions.filter(|one| one.unavailable.is_some()).map(|one| one.number.to_string()).collect();
        ensure!(status.complete, "these counts are too low; unavailable partitions: {}", missing.join(", "));
        Ok(())
    }
}

fn print(status: &api::Status, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "aggregator  {}", status.name)?;
    writeln!(out, "readings    {}", status.readings)?;
    if status.damaged_readings > 0 {
        writeln!(
            out,
            "damaged     {} more readings were lost to damage on its disk",
            status.damaged_readings
        )?;
    }
    let HistoryStatus { readings, files, bytes, error, .. } = &status.history;
    let failing = error.as_ref().map_or(String::new(), |cause| format!("; failing: {cause}"));
    let (files, size) = (counted(*files as u64, "file"), DecimalBytes(*bytes));
    writeln!(out, "history     {readings} of them in {files} of Parquet, {size}{failing}")?;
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
    for (name, agent) in &status.agents {
        let last = agent.last_batch.map_or("never".into(), |time| format!("{time:.0}"));
        let link = match &agent.gateway {
            _ if agent.offline => "offline".into(),
            Some(gateway) if agent.behind => format!("through {gateway}, with a backlog"),
            Some(gateway) => format!("through {gateway}"),
            None => "down".into(),
        };
        writeln!(out, "{name:width$}  {:>12}  {last:20}  {link}", agent.readings)?;
    }
    status.cluster.as_ref().map_or(Ok(()), |cluster| print_cluster(cluster, out))
}

fn print_cluster(
    ClusterStatus { partitions, nodes }: &ClusterStatus,
    out: &mut impl Write,
) -> io::Result<()> {
    let names = partitions.iter().filter_map(|partition| partition.node.as_ref()).chain(nodes.keys());
    let width = names.map(|name| name.len()).fold("NODE".len(), usize::max);
    writeln!(out, "\nPARTITION  {:width$}  READINGS", "NODE")?;
    for partition in partitions {
        let state = match (&partition.unavailable, partition.number) {
            (Some(cause), _) => format!("unavailable: {cause}"),
            (None, 0) => "none; it has the alerts and the plans".into(),
            (None, _) => partition.readings.unwrap_or_default().to_string(),
        };
        writeln!(
            out,
            "{:<9}  {:width$}  {state}",
            partition.number,
            partition.node.as_deref().unwrap_or("-")
        )?;
    }
    writeln!(out, "\n{:width$}  {:width$}  TRANSPORT", "NODE", "TO")?;
    for (name, node) in nodes {
        let links = node.links.iter().map(|(peer, link)| (&**peer, link));
        let preference = node.links.is_empty().then_some(("-", &node.prefers));
        for (peer, TransportStatus { transport, reason }) in links.chain(preference) {
            writeln!(out, "{name:width$}  {peer:width$}  {transport}: {reason}")?;
        }
    }
    Ok(())
}
