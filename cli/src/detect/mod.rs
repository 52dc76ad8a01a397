//! `wattmesh detect`: finds the `sources` and the `weather`, runs the `analysis`, and prints its alerts
//! and a `summary`. The `report` reads the sources once more, now knowing what is worth a chart.

mod analysis;
mod report;
pub mod sources;
mod summary;
mod weather;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use wattmesh_analytics::Pipeline;
use wattmesh_analytics::Tier;

use self::summary::Summary;
use self::weather::WeatherFlags;
use crate::alerts::Format;
use crate::hints::HintFlags;
use crate::input::Tour;
use crate::read::load_plan;

#[derive(clap::Args)]
pub struct Detect {
    /// CSV, JSON lines or exported Parquet, or folders of them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A TOML file of [[stage]] tables, in place of the default plan
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// How to print the alerts
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Also write a page that charts each meter with its alerts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    weather: WeatherFlags,
    #[command(flatten)]
    hints: HintFlags,
}

impl Detect {
    pub fn run(self) -> Result<()> {
        let (mut pipeline, hints) =
            (Pipeline::new(load_plan(self.plan.as_deref())?.plan(Tier::Alone)), self.hints.parse()?);
        self.report.as_deref().map(check_report).transpose()?;
        let mut paths = sources::find(&self.files)?;
        pipeline.weather = self.weather.load(&mut paths, &hints)?;
        let mut sources = sources::name(paths, &hints)?;
        if self.report.is_some() {
            sources.iter_mut().try_for_each(sources::Source::keep)?;
        }

        let mut tour = Tour::of(sources.iter().map(|source| &*source.path), "Detecting")?;
        let outcome = analysis::run(pipeline.clone(), &sources, &mut tour)?;
        let all_read = tour.finish();
        if outcome.readings == 0 && all_read.is_err() {
            return all_read;
        }

        let summary = Summary::of(&outcome, hints.timezone.map_or(TimeZone::UTC, |zone| zone.0));
        if let Some(path) = &self.report {
            let page = report::write(&outcome, &summary, &sources, pipeline)?;
            fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
            eprintln!("The report is in {}", path.display());
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let is_table = self.format == Format::Table;
        if !(is_table && outcome.alerts.is_empty()) {
            self.format.header(&mut out)?;
        }
        outcome.alerts.iter().try_for_each(|alert| self.format.alert(&mut out, &alert.clone().into()))?;
        out.flush()?;
        // Beside a format for programs, it is only a remark.
        if is_table { writeln!(io::stdout(), "{summary}") } else { writeln!(io::stderr(), "{summary}") }?;
        all_read
    }
}

/// Fails before a long run, and before `--report *.csv` can overwrite readings.
fn check_report(path: &Path) -> Result<()> {
    let is_html = path.extension().is_some_and(|extension| extension == "html" || extension == "htm");
    ensure!(
        is_html || !path.is_file(),
        "{} exists and is no .html file, so it is left as it is",
        path.display()
    );
    let file = File::options().create(true).append(true).open(path);
    file.map(drop).with_context(|| format!("cannot write {}", path.display()))
}
