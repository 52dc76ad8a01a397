//! `wattmesh alerts`, and how every command prints alerts.

use std::io::{self, BufRead, BufWriter, Write};

use anyhow::{Context, Result};
use wattmesh_aggregator::api::AlertsFilter;
use wattmesh_analytics::wording::length;
use wattmesh_formats::output::cell;
use wattmesh_protocol::json::AlertJson;

use crate::client::Client;
use crate::orders::Order;
use crate::query::Selection;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Alerts {
    #[command(subcommand)]
    order: Option<Order>,
    #[command(flatten)]
    selection: Selection,
    /// Only alerts that have not resolved
    #[arg(long)]
    firing: bool,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

impl Alerts {
    pub fn run(self, client: &Client) -> Result<()> {
        if let Some(order) = self.order {
            return order.run(client);
        }
        let Selection { meter, from, to } = self.selection;
        let lines = client.get("alerts", &AlertsFilter { meter, from, to, firing: self.firing })?.lines();
        let mut out = BufWriter::new(io::stdout().lock());
        self.format.header(&mut out)?;
        for line in lines {
            self.format
                .alert(&mut out, &serde_json::from_str(&line.context("the answer was cut short")?)?)?;
        }
        Ok(out.flush()?)
    }
}

impl Format {
    pub fn header(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Format::Table => {
                table_row(out, ["START (UTC)", "LASTED", "SEVERITY", "KIND", "ID", "WHAT HAPPENED"])
            }
            Format::Jsonl => Ok(()),
            Format::Csv => writeln!(
                out,
                "id,state,severity,kind,meter,channel,unit,value,expected,start,raised,end,message"
            ),
        }
    }

    pub fn alert(self, out: &mut impl Write, alert: &AlertJson) -> io::Result<()> {
        let (severity, kind) = (alert.severity.name(), alert.kind.name());
        match self {
            Format::Table => {
                let start = alert.start.strftime("%F %R").to_string();
                let lasted = alert.end.map_or("firing".into(), |end| {
                    length(end.as_millisecond() - alert.start.as_millisecond())
                });
                table_row(
                    out,
                    [&start, &lasted, severity, kind, &alert.id, &(remarks(alert) + &alert.message)],
                )
            }
            Format::Jsonl => writeln!(out, "{}", serde_json::to_string(alert)?),
            Format::Csv => {
                let state = if alert.end.is_some() { "resolved" } else { "firing" };
                let about = alert.meter.as_deref().or(alert.subject.as_deref()).unwrap_or_default();
                let names = [about, &alert.channel, &alert.unit].map(cell).join(",");
                let numbers = [alert.value, alert.expected].map(or_empty).join(",");
                let times = [Some(alert.start), Some(alert.raised), alert.end].map(or_empty).join(",");
                writeln!(
                    out,
                    "{},{state},{severity},{kind},{names},{numbers},{times},{}",
                    alert.id,
                    cell(&alert.message)
                )
            }
        }
    }
}

/// Alerts are printed as they come, so the widths are fixed.
fn table_row(
    out: &mut impl Write,
    [start, lasted, severity, kind, id, message]: [&str; 6],
) -> io::Result<()> {
    writeln!(out, "{start:16}  {lasted:>8}  {severity:8}  {kind:14}  {id:16}  {message}")
}

fn remarks(alert: &AlertJson) -> String {
    let acknowledged = alert.acknowledged_by.as_ref().map(|by| format!("[acknowledged by {by}] "));
    format!("{}{}", if alert.silenced { "[silenced] " } else { "" }, or_empty(acknowledged))
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
