//! The calls for what a plan's `bernoulli` has drawn, and their answers.

use std::fmt;
use std::sync::Arc;

use anyhow::anyhow;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::bernoulli::{Sample, Span};
use wattmesh_analytics::estimate::{self, Estimate};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{Instant, timestamp};

use super::plans::unknown;
use super::{Answer, Failure, Operation, Routes, Shared, wrong};
pub use crate::destinations::ReadingJson;
use crate::hub::Hub;
use crate::plans::{Pick, ShowSamples, Summary};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Window {
    pub start: Edge,
    /// It is not included.
    pub end: Edge,
    /// The readings that reached the sampler, and those that it drew.
    pub seen: u64,
    pub sampled: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Edge {
    Reading(u64),
    Time(#[schemars(with = "Time")] Timestamp),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WindowSample {
    pub window: Window,
    pub readings: Vec<ReadingJson<'static>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EstimatesFilter {
    /// `latest`, a time in the window, or the number of a reading in it.
    pub window: String,
    #[schemars(range(min = 0.5, max = 0.999))]
    pub confidence: f64,
    /// With commas between them.
    pub quantiles: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Estimates {
    pub window: Window,
    pub confidence: f64,
    pub estimates: Vec<Estimate>,
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Edge::Reading(number) => number.fmt(f),
            Edge::Time(time) => time.fmt(f),
        }
    }
}

impl Default for EstimatesFilter {
    fn default() -> Self {
        EstimatesFilter { window: "latest".into(), confidence: 0.95, quantiles: "0.1,0.5,0.9".into() }
    }
}

impl From<Summary> for Window {
    fn from(Summary { span, seen, sampled }: Summary) -> Window {
        let [start, end] = match span {
            Span::Time(times) => [times.start, times.end].map(|time| Edge::Time(timestamp(time))),
            Span::Readings(numbers) => [numbers.start, numbers.end].map(Edge::Reading),
        };
        Window { start, end, seen, sampled }
    }
}

pub(super) fn routes() -> Routes {
    Routes::default()
        .with(Operation::view("/plans/{name}/samples", "The windows that a plan keeps").json(windows))
        .with(Operation::view("/plans/{name}/samples/{window}", "A window's sample").json(sample))
        .with(Operation::view("/plans/{name}/estimates", "Estimates from a window's sample").json(estimates))
}

async fn ask(
    hub: &Arc<Hub>,
    name: &str,
    pick: Option<Pick>,
) -> Result<(Vec<Summary>, Option<Arc<Sample>>), Failure> {
    let plan = hub.plans.refresh(hub).await?.book.plans.get(name).cloned().ok_or_else(|| unknown(name))?;
    if !plan.latest().spec.stages.samples_the_fleet() {
        return Err(wrong(anyhow!("plan {name} has no `bernoulli` stage, so it keeps no samples")));
    }
    Ok(hub.call(plan.partition(hub.layout), ShowSamples(name.into(), pick)).await?)
}

async fn find(hub: &Arc<Hub>, name: &str, window: &str) -> Result<Arc<Sample>, Failure> {
    let pick = match (window, window.parse(), window.parse::<Instant>()) {
        ("latest", ..) => Pick::Latest,
        (_, Ok(number), _) => Pick::Reading(number),
        (.., Ok(time)) => Pick::Time(Timestamp::from(time).as_millisecond()),
        _ => {
            return Err(wrong(anyhow!(
                "a window is `latest`, a time in it, or the number of a reading in it"
            )));
        }
    };
    let cause = match ask(hub, name, Some(pick)).await? {
        (_, Some(sample)) => return Ok(sample),
        (windows, None) if windows.is_empty() => anyhow!("no window of plan {name} has ended yet"),
        _ => anyhow!("plan {name} keeps no window with {window}; `wattmesh plan windows {name}` lists them"),
    };
    Err(Failure(StatusCode::NOT_FOUND, cause))
}

async fn windows(State(hub): Shared, Path(name): Path<String>) -> Answer<Vec<Window>> {
    Ok(Json(ask(&hub, &name, None).await?.0.into_iter().map(Window::from).collect()))
}

async fn sample(State(hub): Shared, Path((name, window)): Path<(String, String)>) -> Answer<WindowSample> {
    let sample = find(&hub, &name, &window).await?;
    let answer = tokio::task::spawn_blocking(move || {
        let mut drawn: Vec<_> = sample.readings().collect();
        drawn.sort_by_key(|(series, reading)| (reading.time, &series.meter, &series.channel));
        let readings =
            drawn.into_iter().map(|(series, reading)| ReadingJson::new(series, reading).into_owned());
        WindowSample { window: Summary::of(&sample).into(), readings: readings.collect() }
    });
    Ok(Json(answer.await?))
}

async fn estimates(
    State(hub): Shared,
    Path(name): Path<String>,
    Query(EstimatesFilter { window, confidence, quantiles }): Query<EstimatesFilter>,
) -> Answer<Estimates> {
    let shares = quantiles.split_terminator(',').map(|share| share.trim().parse());
    let shares: Vec<f64> = (shares.collect::<Result<_, _>>())
        .map_err(|_| wrong(anyhow!("`quantiles` are numbers with commas between them, such as 0.5,0.99")))?;
    let sample = find(&hub, &name, &window).await?;
    let window = Summary::of(&sample).into();
    let found = tokio::task::spawn_blocking(move || estimate::estimate(&sample, confidence, &shares)).await?;
    let estimates = found.map_err(|cause| wrong(cause.into()))?;
    Ok(Json(Estimates { window, confidence, estimates }))
}
