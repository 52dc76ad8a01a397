//! The calls that list meters, agents and gateways, and that give the fleet's load.

use std::sync::Arc;

use anyhow::anyhow;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::fleet::{Transport, Uptake};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{SeriesKind, timestamp};

use super::{Answer, Failure, Operation, Routes, Shared, wrong};
use crate::hub::views::{Glance, ListAgents, ShowLoad, sum_loads};
use crate::layout::HOME;

const USUAL_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MetersFilter {
    /// Any part of the name.
    pub search: Option<String>,
    /// The `next` of the page before.
    pub after: Option<Arc<str>>,
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MeterList {
    pub meters: Vec<MeterStatus>,
    pub next: Option<Arc<str>>,
    /// False if there were too many names to look inside all. Those that start with the text are still found.
    pub complete: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MeterStatus {
    pub name: Arc<str>,
    /// Null if it has only been replayed or back-filled.
    pub agent: Option<Arc<str>>,
    pub channels: Vec<ChannelStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChannelStatus {
    pub name: Arc<str>,
    pub unit: Arc<str>,
    pub kind: SeriesKind,
    pub readings: u64,
    #[schemars(with = "Time")]
    pub first: Timestamp,
    #[schemars(with = "Time")]
    pub last: Timestamp,
    /// That of the last reading.
    pub value: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentsFilter {
    /// The start of the name.
    pub search: Option<String>,
    /// Offline, behind, with dropped readings, or with a profile that it refused.
    pub troubled: bool,
    pub after: Option<Arc<str>>,
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentList {
    pub agents: Vec<AgentContact>,
    pub next: Option<Arc<str>>,
}

/// What it has said is Null until the home partition's present owner has heard it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentContact {
    pub name: Arc<str>,
    pub gateway: Arc<str>,
    #[schemars(with = "Option<Time>")]
    pub last_contact: Option<Timestamp>,
    /// It or its gateway has an `offline` alert.
    pub offline: bool,
    pub behind: bool,
    pub backlog: Option<u64>,
    pub dropped: Option<u64>,
    /// Between it and its gateway.
    pub transport: Option<Transport>,
    /// On that link, both ways and with IP's headers, since the home partition's present owner took over.
    pub bytes: u64,
    #[schemars(with = "Option<Time>")]
    pub certificate_expires: Option<Timestamp>,
    /// Null unless it takes profiles.
    pub fleet: Option<Uptake>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GatewayContact {
    pub name: Arc<str>,
    #[schemars(with = "Option<Time>")]
    pub last_contact: Option<Timestamp>,
    pub offline: bool,
    pub agents: u64,
    pub agents_offline: u64,
    /// Those of its agents.
    pub backlog: u64,
    pub dropped: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LoadLevel {
    #[schemars(with = "Time")]
    pub start: Timestamp,
    pub kw: f64,
    /// How many were counted. One that covers a part of the slot counts for that part.
    pub series: f64,
}

pub(super) fn routes() -> Routes {
    Routes::default()
        .with(Operation::view("/meters", "A page of meters, by name").json(meters))
        .with(Operation::view("/meters/{name}", "A meter's channels and their last readings").json(meter))
        .with(Operation::view("/agents", "A page of agents, by name").json(agents))
        .with(Operation::view("/gateways", "The gateways, with the sums of their agents").json(gateways))
        .with(Operation::view("/load", "The fleet's load in its last week, oldest first").json(load))
}

fn limit(asked: Option<usize>) -> Result<usize, Failure> {
    let limit = Some(asked.unwrap_or(USUAL_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| wrong(anyhow!("`limit` is from 1 to {MAX_LIMIT}")))
}

pub(crate) fn no_such_meter() -> Failure {
    Failure(StatusCode::NOT_FOUND, anyhow!("no meter of that name has readings"))
}

async fn meters(State(hub): Shared, Query(filter): Query<MetersFilter>) -> Answer<MeterList> {
    Ok(Json(hub.meters(&filter, limit(filter.limit)?).await?))
}

async fn meter(State(hub): Shared, Path(name): Path<String>) -> Answer<MeterStatus> {
    hub.meter(&name).await?.map(Json).ok_or_else(no_such_meter)
}

async fn agents(State(hub): Shared, Query(filter): Query<AgentsFilter>) -> Answer<AgentList> {
    let most = limit(filter.limit)?;
    Ok(Json(hub.call(HOME, ListAgents(filter, most)).await?))
}

async fn gateways(State(hub): Shared) -> Answer<Vec<GatewayContact>> {
    Ok(Json(hub.call(HOME, Glance).await?.gateways))
}

async fn load(State(hub): Shared) -> Answer<Vec<LoadLevel>> {
    let levels = sum_loads(hub.call_each(hub.layout.with_readings(), ShowLoad).await?).into_iter();
    let levels =
        levels.map(|one| LoadLevel { start: timestamp(one.start), kw: one.kilowatts, series: one.series });
    Ok(Json(levels.collect()))
}
