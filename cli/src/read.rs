//! `wattmesh read`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use foldhash::HashMap;
use serde::Deserialize;
use wattmesh_analytics::{Pipeline, Plan, Report, Stages, Tier};
use wattmesh_formats::output::CsvWriter;
use wattmesh_protocol::{Catalog, Columns, Grouper, Rows};

use crate::hints::HintFlags;
use crate::input;

#[derive(clap::Args)]
pub struct Read {
    /// CSV or JSON lines; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A TOML file of [[stage]] tables to pass the readings through
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Add a column with the quality flags
    #[arg(long)]
    flags: bool,
    #[command(flatten)]
    hints: HintFlags,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    #[serde(default)]
    stage: Stages,
}

pub fn load_plan(path: Option<&Path>) -> Result<Plan> {
    let file = path.map(wattmesh_node::config::load::<PlanFile>).transpose()?;
    Ok(Plan::new(file.map(|file| file.stage).unwrap_or_default(), Tier::Alone))
}

impl Read {
    pub fn run(self) -> Result<()> {
        let (plan, hints) = (load_plan(self.plan.as_deref())?, self.hints.parse()?);
        let mut pipeline = (self.flags || plan.thins()).then(|| Pipeline::new(plan));
        let (mut grouper, mut columns) = (Grouper::default(), Columns::default());
        let (mut csv, mut text, mut out) = (CsvWriter::new(self.flags), Vec::new(), io::stdout().lock());
        csv.header(&mut text);
        input::read_all(&self.files, &hints, &mut Catalog::default(), |catalog, rows| {
            if let Some(pipeline) = &mut pipeline {
                grouper.group(rows, &mut columns);
                pipeline.inspect(catalog, &mut columns, &mut Report::default());
                pipeline.thin(&mut columns);
                csv.rows(&mut text, catalog, &in_order_of(rows, &columns));
            } else {
                csv.rows(&mut text, catalog, rows);
            }
            out.write_all(&text)?;
            text.clear();
            Ok(())
        })
    }
}

/// What came out of the plan, interleaved as it went in.
fn in_order_of(input: &Rows, output: &Columns) -> Rows {
    let mut runs: HashMap<_, _> = output.runs().map(|run| (run.series, run.iter().peekable())).collect();
    let mut rows = Rows::default();
    for (series, time, ..) in input.iter() {
        if let Some((_, value, flags)) =
            runs.get_mut(&series).and_then(|run| run.next_if(|kept| kept.0 == time))
        {
            rows.push(series, time, value, flags);
        }
    }
    rows
}
