//! Tries a plan on stored readings: a `backtest` of its alerts, or a `preview` of what its stages let out.
//!
//! Nothing is stored or published. Each trial has a thread, which ends when its caller does.

mod backtest;
mod preview;
pub mod types;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use jiff::tz::TimeZone;
use serde::de::IgnoredAny;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use wattmesh_analytics::{Pipeline, PlanFile, Stages, Tier, Weather};
use wattmesh_history::Chunk;
use wattmesh_node::config;
use wattmesh_protocol::{Catalog, Columns, Millis, Run, Series};

use self::backtest::Comparison;
use self::preview::Excerpt;
use self::types::{Backtest, Preview, Readings};
use crate::detection::replays::PREFIX;
use crate::hub::Hub;
use crate::hub::views::ShowJudge;
use crate::layout::HOME;
use crate::plans::{Delivery, MAX_BYTES};

const MAX_BACKTESTS: usize = 2;
const MAX_PREVIEWS: usize = 4;
/// Readings between two looks at whether the caller still waits.
const STRIDE: usize = 4096;

pub struct Trials {
    /// Those of `aggregator.toml`.
    stages: Stages,
    backtests: Arc<Semaphore>,
    previews: Arc<Semaphore>,
}

/// A plan, less the parts that only a running one needs.
pub type Candidate = PlanFile<IgnoredAny, Delivery>;

/// Why a trial has no result, though nothing is wrong.
#[derive(Debug)]
pub enum Refusal {
    Busy(usize, &'static str),
    TooMany(usize, &'static str),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Refusal::Busy(most, what) => write!(f, "{most} {what} are running already; try again later"),
            Refusal::TooMany(most, what) => {
                write!(f, "there are more than {most} {what}; narrow it by meter, label or time")
            }
        }
    }
}

impl std::error::Error for Refusal {}

pub fn parse(text: &str) -> Result<Candidate> {
    ensure!(text.len() <= MAX_BYTES, "a plan is at most {MAX_BYTES} bytes");
    config::parse(text, Path::new(""))
}

impl Trials {
    pub fn new(stages: Stages) -> Trials {
        Trials {
            stages,
            backtests: Semaphore::new(MAX_BACKTESTS).into(),
            previews: Semaphore::new(MAX_PREVIEWS).into(),
        }
    }
}

impl Hub {
    /// With no `current` plan, that is the aggregator's own stages. Each list has at `most` so many alerts.
    pub(crate) async fn backtest(
        self: &Arc<Hub>,
        tried: Candidate,
        current: Option<Candidate>,
        readings: Readings,
        most: usize,
    ) -> Result<Backtest> {
        let turn = self.trials.backtests.clone().try_acquire_owned();
        let turn = turn.or(Err(Refusal::Busy(MAX_BACKTESTS, "back-tests")))?;
        let current = current.unwrap_or_else(|| PlanFile::of(self.trials.stages.clone()));
        let weather = self.weather().await?;
        let pipelines = [&tried, &current].map(|file| pipeline(file, Tier::Alone, weather.clone()));
        self.run_trial(Comparison::new(pipelines, most), turn, &tried, readings).await
    }

    pub(crate) async fn preview(
        self: &Arc<Hub>,
        tried: Candidate,
        readings: Readings,
        zone: TimeZone,
    ) -> Result<Preview> {
        let turn = self.trials.previews.clone().try_acquire_owned();
        let turn = turn.or(Err(Refusal::Busy(MAX_PREVIEWS, "previews")))?;
        let pipeline = pipeline(&tried, Tier::Stored, self.weather().await?);
        self.run_trial(Excerpt::new(pipeline, tried.source.selection(), zone), turn, &tried, readings).await
    }

    pub async fn weather(self: &Arc<Hub>) -> Result<Weather> {
        Ok(self.call(HOME, ShowJudge(Millis::MIN..Millis::MAX)).await?.1)
    }

    /// The trial's turn lasts as long as its thread works, which is a moment longer than anyone waits for it.
    async fn run_trial<T: Trial>(
        self: &Arc<Hub>,
        mut trial: T,
        turn: OwnedSemaphorePermit,
        plan: &Candidate,
        readings: Readings,
    ) -> Result<T::Result> {
        let takes_replayed =
            readings.meter.is_some() || plan.delivery.is_some_and(|delivery| delivery.replayed);
        let mut chunks = self.readings(readings.into()).await?;
        let ((sender, mut queue), (tell, result)) = (mpsc::channel::<Result<Chunk>>(2), oneshot::channel());
        thread::spawn(move || {
            let work = |tell: &oneshot::Sender<_>| {
                while !trial.has_enough()
                    && let Some(chunk) = queue.blocking_recv()
                {
                    for (series, run) in chunk?.runs() {
                        let is_wanted = takes_replayed || !series.meter.starts_with(PREFIX);
                        for start in (0..run.times.len()).step_by(STRIDE).filter(|_| is_wanted) {
                            ensure!(!tell.is_closed(), "nobody waits for it");
                            trial.take(series, run.part(start..run.times.len().min(start + STRIDE)))?;
                        }
                    }
                }
                drop(queue);
                Ok(trial.finish())
            };
            let outcome = work(&tell);
            drop(turn);
            _ = tell.send(outcome);
        });
        while let Some(chunk) = chunks.next().await
            && sender.send(chunk).await.is_ok()
        {}
        drop((sender, chunks));
        result.await?
    }
}

trait Trial: Send + 'static {
    type Result: Send;

    fn take(&mut self, series: &Series, run: Run<'_>) -> Result<()>;

    fn has_enough(&self) -> bool;

    fn finish(self) -> Self::Result;
}

fn pipeline(file: &Candidate, tier: Tier, weather: Weather) -> Pipeline {
    let mut pipeline = Pipeline::new(file.plan(tier));
    pipeline.weather = weather;
    pipeline
}

/// Adds the run to `columns`, numbered as in the catalog.
fn gather(series: &Series, run: Run<'_>, catalog: &mut Catalog, columns: &mut Columns) -> Result<()> {
    let id = catalog.intern(series.clone())?;
    catalog[id].thinned = series.thinned;
    columns.push(Run { series: id, ..run });
    Ok(())
}
