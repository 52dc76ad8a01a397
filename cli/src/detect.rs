//! `wattmesh detect`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use wattmesh_analytics::{Correlator, Pipeline, Report};
use wattmesh_protocol::{Catalog, Columns, Grouper, Millis};

use crate::alerts::Format;
use crate::hints::HintFlags;
use crate::input;
use crate::read::load_plan;

#[derive(clap::Args)]
pub struct Detect {
    /// CSV or JSON lines; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Outdoor temperature in °C, in the same formats
    #[arg(long, value_name = "FILE")]
    weather: Option<PathBuf>,
    /// A TOML file of [[stage]] tables, in place of the default plan
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    #[command(flatten)]
    hints: HintFlags,
}

impl Detect {
    pub fn run(self) -> Result<()> {
        let (mut pipeline, hints) = (Pipeline::new(load_plan(self.plan.as_deref())?), self.hints.parse()?);
        input::read_all(self.weather.as_slice(), &hints, &mut Catalog::default(), |_, rows| {
            rows.iter().for_each(|(_, time, celsius, _)| pipeline.weather.add(time, celsius));
            Ok(())
        })?;
        let (mut grouper, mut columns) = (Grouper::default(), Columns::default());
        let (mut correlator, mut report) = (Correlator::default(), Report::default());
        let (group, mut enlisted, mut newest) = ("files".into(), 0, Millis::MIN);
        input::read_all(&self.files, &hints, &mut Catalog::default(), |catalog, rows| {
            grouper.group(rows, &mut columns);
            pipeline.inspect(catalog, &mut columns, &mut report);
            catalog.iter().skip(enlisted).for_each(|(_, series)| correlator.enlist(&series.meter, &group));
            enlisted = catalog.len();
            correlator.count(report.votes.drain(..), catalog);
            report.findings.outliers.clear();
            newest = rows.times.iter().copied().fold(newest, Millis::max);
            Ok(())
        })?;
        let revisions = correlator.correlate(report.findings.alerts, newest);
        let latest: BTreeMap<_, _> =
            revisions.into_iter().map(|alert| ((alert.start, alert.id), alert)).collect();
        let mut out = BufWriter::new(io::stdout().lock());
        self.format.header(&mut out)?;
        latest.into_values().try_for_each(|alert| self.format.alert(&mut out, &alert.into()))?;
        Ok(out.flush()?)
    }
}
