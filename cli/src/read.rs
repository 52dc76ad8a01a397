//! `wattmesh read`.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use foldhash::HashMap;
use log::warn;
use wattmesh_analytics::{Pipeline, PlanFile, Report, Stages, Supply, Tier};
use wattmesh_formats::output::CsvWriter;
use wattmesh_formats::{Untimed, meter_name};
use wattmesh_protocol::{Catalog, Columns, Flags, Grouper, Reading, Rows, SeriesId};

use crate::hints::HintFlags;
use crate::input;

#[derive(clap::Args)]
pub struct Read {
    /// Tables, JSON lines or any other format that an agent reads, also as gzip; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A TOML file of [[stage]] tables to pass the readings through
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Add a column with the quality flags
    #[arg(long)]
    flags: bool,
    /// Add a column that says how many readings each stands for after sampling
    #[arg(long)]
    weights: bool,
    /// What the samplers draw from, in place of the plan's `seed`
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    hints: HintFlags,
}

pub fn load_plan(path: Option<&Path>) -> Result<PlanFile> {
    let file: PlanFile = path.map_or(Ok(PlanFile::of(Stages::default())), wattmesh_node::config::load)?;
    if file.source.kafka.is_some() {
        warn!("the plan runs on these files; only an aggregator reads its [source.kafka]");
    }
    Ok(file)
}

impl Read {
    pub fn run(self) -> Result<()> {
        warn_of_shared_stems(&self.files);
        let (file, hints) = (load_plan(self.plan.as_deref())?, self.hints.parse()?);
        // Stored readings have an agent's flags. The rest of the default plan would only raise alerts.
        let (detection, transforms) = (file.plan(Tier::Edge), file.plan(Tier::Stored).transforms());
        let mut flagger = (self.flags || transforms).then(|| Pipeline::new(detection));
        let mut chain =
            Pipeline::new(PlanFile { seed: self.seed.unwrap_or(file.seed), ..file }.plan(Tier::Stored));
        let (mut catalog, mut grouper, mut columns) =
            (Catalog::default(), Grouper::default(), Columns::default());
        let (mut csv, mut text) = (CsvWriter::new(self.flags).with_weights(self.weights), Vec::new());
        let mut out = io::stdout().lock();
        let (mut read, mut kept, mut late) = (0, 0, 0);
        csv.header(&mut text);
        let untimed = if flagger.is_some() { Untimed::Refuse } else { Untimed::Blank };
        let outcome = input::read_all(&self.files, &hints, &mut catalog, untimed, |catalog, rows| {
            if let Some(flagger) = &mut flagger {
                grouper.group(rows, &mut columns);
                flagger.inspect(catalog, &mut columns, &mut Report::default());
                late += columns.flags.iter().filter(|flags| flags.contains(Flags::LATE)).count();
                chain.transform(catalog, Supply::Recorded, &mut columns, &mut Report::default());
                (read, kept) = (read + rows.len(), kept + columns.len());
                csv.readings(&mut text, catalog, in_order_of(rows, &columns));
            } else {
                csv.rows(&mut text, catalog, rows);
            }
            out.write_all(&text)?;
            text.clear();
            Ok(())
        });
        chain.flush(&mut catalog, &mut columns, &mut Report::default());
        csv.readings(&mut text, &catalog, in_order_of(&Rows::default(), &columns));
        if transforms {
            eprintln!("The plan made {} readings of {read}.", kept + columns.len());
            if late > 0 {
                warn!(
                    "{late} readings are older than one before them; stages expect each series in order of time"
                );
            }
        }
        outcome.and(out.write_all(&text).map_err(Into::into))
    }
}

fn warn_of_shared_stems(files: &[PathBuf]) {
    let mut first_of = HashMap::default();
    let clashes = |path: &&PathBuf| {
        let folder = path.parent().map(Path::to_path_buf);
        *first_of.entry(meter_name(path)).or_insert(folder.clone()) != folder
    };
    if let Some(path) = files.iter().find(clashes) {
        warn!(
            "files of several folders are named {}; with no meter column, they are read as one meter",
            meter_name(path)
        );
    }
}

/// What came out of the plan, interleaved as it went in. What has no place there follows in order of time.
fn in_order_of(input: &Rows, output: &Columns) -> Vec<(SeriesId, Reading)> {
    let mut queues = HashMap::<SeriesId, VecDeque<Reading>>::default();
    output.runs().for_each(|run| queues.entry(run.series).or_default().extend(run.readings()));
    let mut ordered = Vec::with_capacity(output.len());
    for (series, time, ..) in input.iter() {
        let Some(queue) = queues.get_mut(&series) else { continue };
        while let Some(reading) = queue.pop_front_if(|reading| reading.time <= time) {
            ordered.push((series, reading));
            if reading.time == time {
                break;
            }
        }
    }
    let placed = ordered.len();
    ordered.extend(
        queues
            .into_iter()
            .flat_map(|(series, queue)| queue.into_iter().map(move |reading| (series, reading))),
    );
    ordered[placed..].sort_by_key(|(series, reading)| (reading.time, *series));
    ordered
}
