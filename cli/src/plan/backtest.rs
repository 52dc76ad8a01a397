//! `wattmesh plan backtest`.

use std::path::PathBuf;

use anyhow::Result;
use wattmesh_aggregator::api::trials::{self, Count, NewBacktest, Pair, Readings};
use wattmesh_analytics::wording::counted;
use wattmesh_protocol::json::AlertJson;

use crate::client::Client;
use crate::query::{self, Selection};
use crate::read::load_plan;
use crate::table::{Format, print, table};

#[derive(clap::Args)]
pub struct Backtest {
    file: PathBuf,
    /// Compare with this plan [default: the stages in aggregator.toml]
    #[arg(long, value_name = "NAME", value_parser = super::name)]
    against: Option<String>,
    #[command(flatten)]
    readings: query::Readings,
    /// Also list the alerts that both plans give. JSON always has them
    #[arg(long)]
    all: bool,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

impl Backtest {
    pub fn run(self, client: &Client) -> Result<()> {
        let Backtest { file, against, readings, all, format } = self;
        let query::Readings { selection: Selection { meter, from, to }, channel, label } = readings;
        // A mistake is then told with the file's name.
        load_plan(Some(&file))?;
        let readings = Readings { meter, channel, labels: label.into_iter().collect(), from, to };
        let new = NewBacktest { text: wattmesh_node::config::read(&file)?, against, readings, most: None };
        let result: trials::Backtest = client.post("backtests", &new)?;
        let current = new.against.map_or("the aggregator's stages".into(), |name| format!("plan {name}"));
        print(format, &result, || describe(&result, &current, all))
    }
}

fn describe(result: &trials::Backtest, current: &str, lists_all: bool) -> String {
    let trials::Backtest { readings, meters, from: Some(from), to: Some(to), counts, both, new, lost } =
        result
    else {
        return "No stored readings match.\n".into();
    };
    let row = |change: &str, alert: &AlertJson, severity: String| {
        let start = alert.start.strftime("%F %R").to_string();
        [change.into(), start, severity, alert.kind.name().into(), alert.message.clone()]
    };
    let alone = |change, alert: &AlertJson| row(change, alert, alert.severity.name().into());
    let paired = both.iter().filter_map(|Pair { tried, current }| match [current.severity, tried.severity] {
        [was, is] if was == is => lists_all.then(|| alone("both", tried)),
        [was, is] => Some(row("both", tried, format!("{}, was {}", is.name(), was.name()))),
    });
    let changed =
        new.iter().map(|alert| alone("new", alert)).chain(lost.iter().map(|alert| alone("lost", alert)));
    let rows: Vec<_> = changed.chain(paired).collect();
    let count = |Count { kind, severity, both, new, lost }: &Count| {
        [kind.name().into(), severity.name().into(), both.to_string(), new.to_string(), lost.to_string()]
    };
    let summary = format!(
        "Compared with {current}: {} in both, {} new and {} lost, in {} of {}, {} to {}.\n",
        counted(both.len() as u64, "alert"),
        new.len(),
        lost.len(),
        counted(*readings, "reading"),
        counted(*meters as u64, "meter"),
        from.strftime("%F"),
        to.strftime("%F"),
    );
    let parts = [
        (!rows.is_empty())
            .then(|| table(["CHANGE", "START (UTC)", "SEVERITY", "KIND", "WHAT HAPPENED"], rows.into_iter())),
        (!counts.is_empty())
            .then(|| table(["KIND", "SEVERITY", "BOTH", "NEW", "LOST"], counts.iter().map(count))),
        Some(summary),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
