//! `wattmesh replay`. One thread reads the files (`merge`) and feeds them, while the `courier` has the earlier
//! batches stored.

mod courier;
mod interrupt;
mod merge;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use indicatif::HumanCount;
use wattmesh_aggregator::api::replays::{MAX_FRAMES, PREFIX};
use wattmesh_analytics::wording::counted;
use wattmesh_analytics::{Densification, Densifier, Tier};
use wattmesh_node::identity::check_name;
use wattmesh_protocol::Catalog;
use wattmesh_replay::{Export, Feeder, Pace, fresh_name};

use self::courier::{Courier, Loader};
use self::interrupt::Interrupt;
use crate::client::Client;
use crate::detect::sources::{self, Source};
use crate::hints::HintFlags;
use crate::input::Tour;
use crate::read::load_plan;

#[derive(clap::Args)]
pub struct Replay {
    /// CSV, JSON lines or exported Parquet, or folders of them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Store the meters as replay/NAME/METER [default: the time and a random number]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Write into the history of the live meters, under their own names, and raise no alert
    #[arg(long, conflicts_with = "name")]
    backfill: bool,
    /// Go this many times as fast as real time, with the files merged by time [default: full speed]
    #[arg(long, value_name = "FACTOR", value_parser = positive)]
    speed: Option<f64>,
    /// Send this many readings a second
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "speed")]
    rate: Option<f64>,
    /// Make N readings of each
    #[arg(long, value_name = "N", conflicts_with = "backfill")]
    densify: Option<NonZeroU16>,
    /// How to make them
    #[arg(long, value_enum, value_name = "METHOD", default_value = "interpolation", requires = "densify")]
    densify_by: Method,
    /// A TOML file of [[stage]] tables, in place of an agent's default plan
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    hints: HintFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    Multiplication,
    Interpolation,
}

fn name(text: &str) -> Result<String> {
    check_name(text).map(|()| text.into())
}

fn positive(text: &str) -> Result<f64, &'static str> {
    Pace::check(text.parse().unwrap_or(f64::NAN))
}

/// `exports` go first, as they are.
fn feed(
    mut feeder: Feeder<Loader>,
    exports: &[PathBuf],
    sources: &[Source],
    by_time: bool,
    tour: &mut Tour,
) -> Result<()> {
    let (mut catalog, mut passed_over) = (Catalog::default(), 0);
    for path in exports {
        tour.copy(path, |series, run| {
            if series.meter.starts_with(PREFIX) {
                passed_over += run.times.len() as u64;
                return Ok(());
            }
            feeder.copy(series, run)
        })?;
    }
    if passed_over > 0 {
        tour.bar().suspend(|| {
            eprintln!("Passed over {} of replays, under {PREFIX}.", counted(passed_over, "reading"))
        });
    }
    for together in sources.chunks(if by_time { merge::MAX_FILES } else { 1 }) {
        merge::read(together, &mut catalog, tour, |catalog, series, reading| {
            feeder.take(catalog, series, reading)
        })?;
    }
    feeder.finish()
}

impl Replay {
    pub fn run(self, client: &Client) -> Result<()> {
        let plan = load_plan(self.plan.as_deref())?.plan(Tier::Edge);
        let mut paths = sources::find(&self.files)?;
        let exports: Vec<_> = paths.extract_if(.., |path| self.backfill && Export::is_at(path)).collect();
        ensure!(
            exports.is_empty() || self.plan.is_none(),
            "an export is back-filled as it is, so it takes no --plan"
        );
        let sources = sources::name(paths, &self.hints.parse()?)?;
        let by_time = self.speed.is_some();
        ensure!(
            !by_time || sources.len() <= merge::MAX_FILES,
            "--speed merges at most {} files, and these are {}",
            merge::MAX_FILES,
            sources.len()
        );
        let name = (!self.backfill).then(|| self.name.unwrap_or_else(fresh_name));
        let prefix = name.as_ref().map(|name| format!("{PREFIX}{name}/"));
        let place =
            prefix.as_ref().map_or("in the meters' history".into(), |prefix| format!("under {prefix}"));
        let densifier = Densifier::new(
            match self.densify_by {
                Method::Multiplication => Densification::Multiplication,
                Method::Interpolation => Densification::Interpolation,
            },
            self.densify.unwrap_or(NonZeroU16::MIN),
        );
        let pace = self.speed.map(Pace::speed).or(self.rate.map(Pace::rate));

        let interrupt = Interrupt::listen()?;
        let paths = exports.iter().chain(sources.iter().map(|source| &source.path)).map(PathBuf::as_path);
        let mut tour = Tour::of(paths, "Replaying")?;
        let mut courier = Courier::connect(client, name.as_deref(), tour.bar())?;
        eprintln!("Storing {place}; Ctrl-C stops.");
        let (started, (loads, queue)) = (Instant::now(), mpsc::sync_channel(MAX_FRAMES));
        let feeder = Feeder::new(plan, prefix.unwrap_or_default(), pace, densifier, Loader(loads));
        let feeding =
            thread::spawn(move || feed(feeder, &exports, &sources, by_time, &mut tour).and(tour.finish()));
        let delivered = courier.deliver(&queue, &interrupt);
        let is_cut_short = !matches!(delivered, Ok(true));
        let outcome = delivered.and_then(|_| courier.end());

        let (stored, seconds) = (courier.tally.stored, started.elapsed().as_secs_f64());
        let summary = format!(
            "{} {} {place} in {seconds:.1} s, {} a second.",
            if is_cut_short { "Stopped, having stored" } else { "Stored" },
            counted(stored, "reading"),
            HumanCount((stored as f64 / seconds) as u64),
        );
        // A feeder that was cut short may be waiting for its input or its pace, so it is left behind.
        let fed = if is_cut_short { Ok(Ok(())) } else { feeding.join() };
        println!("{summary}");
        outcome?;
        if is_cut_short {
            interrupt::exit();
        }
        fed.map_err(|_| anyhow!("reading the files failed"))?
    }
}
