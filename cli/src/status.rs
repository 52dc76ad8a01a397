//! `wattmesh status`.

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use wattmesh_aggregator::api::{
    self, AgentStatus, ClusterStatus, HistoryStatus, PartitionStatus, TransportStatus,
};
use wattmesh_analytics::wording::counted;

use crate::client::Client;
use crate::table::{Format, print, table};

#[derive(clap::Args)]
pub struct Status {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

impl Status {
    pub fn run(self, client: &Client) -> Result<()> {
        let status = client.status()?;
        print(self.format, &status, || describe(&status))?;
        let partitions = status.cluster.iter().flat_map(|cluster| &cluster.partitions);
        let missing: Vec<_> =
            partitions.filter(|one| one.unavailable.is_some()).map(|one| one.number.to_string()).collect();
        ensure!(status.complete, "these counts are too low; unavailable partitions: {}", missing.join(", "));
        Ok(())
    }
}

fn describe(status: &api::Status) -> String {
    let HistoryStatus { readings, files, bytes, error, .. } = &status.history;
    let failing = error.as_ref().map_or(String::new(), |cause| format!("; failing: {cause}"));
    let (files, size) = (counted(*files as u64, "file"), DecimalBytes(*bytes));
    let (damaged, silences) = (status.damaged_readings, status.silences);
    let broker =
        status.mqtt_connected.map_or("not configured", |up| if up { "connected" } else { "unreachable" });
    let facts = [
        ("readings", Some(status.readings.to_string())),
        (
            "damaged",
            (damaged > 0).then(|| format!("{damaged} more readings were lost to damage on its disk")),
        ),
        ("history", Some(format!("{readings} of them in {files} of Parquet, {size}{failing}"))),
        ("meters", Some(format!("{}, with {} series", status.meters, status.series))),
        ("alerts", Some(format!("{} firing", status.alerts_firing))),
        ("silences", (silences > 0).then(|| format!("{silences} in force"))),
        ("broker", Some(broker.into())),
    ];
    let facts = facts.into_iter().filter_map(|(name, fact)| Some([name.into(), fact?]));
    let agents = status.agents.iter().map(|(name, status)| agent(name, status));
    let mut tables = vec![
        table(["aggregator", &status.name], facts),
        table(["AGENT", "READINGS", "LAST BATCH", "LINK"], agents),
    ];
    if let Some(cluster) = &status.cluster {
        tables.push(table(["PARTITION", "NODE", "READINGS"], cluster.partitions.iter().map(partition)));
        tables.push(table(["NODE", "TO", "TRANSPORT"], links(cluster)));
    }
    tables.join("\n")
}

fn agent(name: &str, agent: &AgentStatus) -> [String; 4] {
    let last = agent.last_batch.map_or("never".into(), |time| format!("{time:.0}"));
    let link = match &agent.gateway {
        _ if agent.offline => "offline".into(),
        Some(gateway) if agent.behind => format!("through {gateway}, with a backlog"),
        Some(gateway) => format!("through {gateway}"),
        None => "down".into(),
    };
    [name.into(), agent.readings.to_string(), last, link]
}

fn partition(PartitionStatus { number, node, readings, unavailable }: &PartitionStatus) -> [String; 3] {
    let state = match (unavailable, number) {
        (Some(cause), _) => format!("unavailable: {cause}"),
        (None, 0) => "none; it has the alerts and the plans".into(),
        (None, _) => readings.unwrap_or_default().to_string(),
    };
    [number.to_string(), node.as_deref().unwrap_or("-").into(), state]
}

/// A node with none shows what it prefers.
fn links(cluster: &ClusterStatus) -> impl Iterator<Item = [String; 3]> {
    cluster.nodes.iter().flat_map(|(name, node)| {
        let links = node.links.iter().map(|(peer, link)| (&**peer, link));
        let preference = node.links.is_empty().then_some(("-", &node.prefers));
        links.chain(preference).map(move |(peer, TransportStatus { transport, reason })| {
            [name.to_string(), peer.into(), format!("{transport}: {reason}")]
        })
    })
}
