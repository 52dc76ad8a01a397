//! `wattmesh plan`.

mod backtest;
mod editor;
mod samples;
mod show;
mod suggest;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wattmesh_aggregator::api::samples::EstimatesFilter;
use wattmesh_aggregator::api::{Ack, NewPlan, PlanChange, PlanSpec, check_plan_name};

use crate::client::Client;
use crate::orders::Who;
use crate::table::Format;

#[derive(clap::Subcommand)]
pub enum Plan {
    /// Start a plan in the aggregator. With no `name` in it, it is named after the file
    Create {
        file: PathBuf,
        #[command(flatten)]
        who: Who,
    },
    /// Say whether a plan is valid. It needs no aggregator
    Check { file: PathBuf },
    /// Run a plan over stored readings, and compare its alerts with those of the current one
    Backtest(backtest::Backtest),
    /// List the plans
    List {
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// Show the counts of a plan's stages, and how its destinations are doing
    Show {
        #[arg(value_parser = name)]
        name: String,
        /// Show it again every second
        #[arg(long)]
        watch: bool,
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// List the windows whose samples a plan with `bernoulli` keeps
    Windows {
        #[arg(value_parser = name)]
        name: String,
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// Show the readings that a plan's `bernoulli` drew from one window
    Sample(OfWindow),
    /// Estimate the mean and quantiles of all readings in one window, from its sample
    Estimate {
        #[command(flatten)]
        of: OfWindow,
        /// Of the intervals, from 0.5 to 0.999
        #[arg(long, default_value_t = EstimatesFilter::default().confidence)]
        confidence: f64,
        /// Each from 0 to 1, with commas between them
        #[arg(long, default_value_t = EstimatesFilter::default().quantiles)]
        quantiles: String,
    },
    /// Change a plan while it runs, to what a file says or in $EDITOR
    Edit {
        #[arg(value_parser = name)]
        name: String,
        file: Option<PathBuf>,
        #[command(flatten)]
        who: Who,
    },
    /// Go on from where a plan stopped
    Start(Named),
    /// End a plan's windows and pause it. It keeps its place
    Stop(Named),
    /// End a plan's windows and forget it. What it has delivered stays
    Delete(Named),
    /// List who changed the plans, and when
    Log {
        /// Only this plan
        name: Option<String>,
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// Try the samplers on your readings, and print a plan with the best. It needs no aggregator
    Suggest(Box<suggest::Suggest>),
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    who: Who,
}

#[derive(clap::Args)]
pub struct OfWindow {
    #[arg(value_parser = name)]
    name: String,
    /// A time in it, or for a counted window the number of a reading in it
    #[arg(long, default_value = "latest")]
    window: String,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

fn name(text: &str) -> Result<String> {
    check_plan_name(text).map(|()| text.into())
}

/// The file's text, and what it says.
fn load(file: &Path) -> Result<(String, PlanSpec)> {
    let text = wattmesh_node::config::read(file)?;
    let spec = PlanSpec::parse(&text).with_context(|| file.display().to_string())?;
    Ok((text, spec))
}

fn edit(
    client: &Client,
    name: &str,
    file: &Path,
    by: Option<String>,
    replaces: Option<u64>,
) -> Result<PlanChange> {
    let new = NewPlan { name: name.into(), text: load(file)?.0, by, replaces };
    client.post(&format!("plans/{name}"), &new)
}

fn say(outcome: &str, PlanChange { plan, .. }: PlanChange) -> Result<()> {
    Ok(writeln!(io::stdout(), "{outcome} plan {plan}.")?)
}

impl Plan {
    pub fn run(self, client: impl Fn() -> Result<Client>) -> Result<()> {
        match self {
            Plan::Create { file, who: Who { by } } => {
                let (text, spec) = load(&file)?;
                let stem = || name(&file.file_stem().unwrap_or_default().to_string_lossy());
                let name = spec.name.map_or_else(stem, Ok).context("give the plan a `name`")?;
                say("Created", client()?.post("plans", &NewPlan { name, text, by, replaces: None })?)
            }
            Plan::Check { file } => {
                let has_destinations = load(&file)?.1.has_destinations();
                let caveat = if has_destinations {
                    ""
                } else {
                    "; `plan create` also needs a [[destination]] or `bernoulli`"
                };
                Ok(writeln!(io::stdout(), "{} is valid{caveat}", file.display())?)
            }
            Plan::Backtest(backtest) => backtest.run(&client()?),
            Plan::List { format } => show::list(&client()?, format),
            Plan::Show { name, watch, format } => show::plan(&client()?, &name, watch, format),
            Plan::Windows { name, format } => samples::windows(&client()?, &name, format),
            Plan::Sample(of) => samples::sample(&client()?, of),
            Plan::Estimate { of: OfWindow { name, window, format }, confidence, quantiles } => {
                samples::estimate(
                    &client()?,
                    &name,
                    &EstimatesFilter { window, confidence, quantiles },
                    format,
                )
            }
            Plan::Edit { name, file: Some(file), who } => {
                say("Edited", edit(&client()?, &name, &file, who.by, None)?)
            }
            Plan::Edit { name, file: None, who } => editor::run(&client()?, &name, who.by),
            Plan::Start(Named { name, who: Who { by } }) => {
                say("Started", client()?.post(&format!("plans/{name}/start"), &Ack { by })?)
            }
            Plan::Stop(Named { name, who: Who { by } }) => {
                say("Stopped", client()?.post(&format!("plans/{name}/stop"), &Ack { by })?)
            }
            Plan::Delete(Named { name, who: Who { by } }) => {
                let query = serde_urlencoded::to_string(Ack { by })?;
                say("Deleted", client()?.delete(&format!("plans/{name}?{query}"))?)
            }
            Plan::Log { name, format } => show::log(&client()?, name.as_deref(), format),
            Plan::Suggest(suggest) => suggest.run(),
        }
    }
}
