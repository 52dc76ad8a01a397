//! The calls about grids, and their types.

use std::sync::Arc;

use anyhow::anyhow;
use axum::body::Bytes;
use axum::extract::{FromRequest, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_node::clock;
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{Instant, Millis, TIME_RANGE};
use wattmesh_topology::view::{Dated, Difference};
use wattmesh_topology::{Counts, Covers, DEFAULT_GRID, Edit, Entity, Kind, Snapshot, check_grid_name};

use super::openapi::{Input, Sheet};
use super::{Caller, Failure, Operation, Routes, Shared, wrong};
use crate::grids::{Consult, Matter, Objection, Proposal, Question, Reply, Trail};
use crate::hub::Hub;
use crate::layout::HOME;

/// Some two million vertices with their edges.
pub const MAX_IMPORT: usize = 512 << 20;
pub const MAX_EDIT: usize = 64 << 20;
const JSON: &[&str] = &["application/json"];

/// A query with a `grid`, which is `default` unless it is given, and these fields.
macro_rules! query {
    ($(#[$about:meta])* $name:ident { $($fields:tt)* }) => {
        $(#[$about])*
        #[derive(Debug, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// `default` unless it is given.
            #[schemars(regex(pattern = "^[A-Za-z0-9._-]{1,64}$"))]
            pub grid: Option<String>,
            $($fields)*
        }
    };
}

query!(GridQuery {});
query!(AsOf {
    /// Now, unless it is given.
    pub at: Option<Instant>,
});
query!(ShowQuery {
    /// Now, unless it is given.
    pub at: Option<Instant>,
    /// Only these elements, with commas between them.
    pub ids: Option<String>,
});
query!(DiffQuery {
    pub from: Instant,
    /// Now, unless it is given.
    pub to: Option<Instant>,
});
query!(HistoryQuery {
    /// Of an element. Give this or `meter`.
    pub id: Option<String>,
    pub meter: Option<String>,
});
query!(TraceQuery {
    /// Now, unless it is given.
    pub at: Option<Instant>,
    pub id: String,
    pub direction: Direction,
});
query!(ChangeQuery {
    /// When the grid became so: now, unless it is given.
    pub at: Option<Instant>,
    /// Only say what would change.
    #[serde(default)]
    pub dry_run: bool,
});

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Upstream,
    Downstream,
}

/// One element of a trace.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub id: Arc<str>,
    pub kind: Kind,
    pub name: Option<Arc<str>>,
    pub meters: Vec<Arc<str>>,
}

/// The ids of all elements.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Energised {
    pub energised: Vec<Arc<str>>,
    /// Open, out of service, or cut off from every source.
    pub dark: Vec<Arc<str>>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GridSummary {
    pub name: Arc<str>,
    pub versions: usize,
    /// The earliest and the latest time that a version is of.
    #[schemars(with = "Time")]
    pub first: Timestamp,
    #[schemars(with = "Time")]
    pub last: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    /// In order of arrival, over all grids.
    pub number: u64,
    #[schemars(with = "Time")]
    pub at: Timestamp,
    pub covers: Covers,
    /// As of its arrival.
    #[serde(flatten)]
    pub counts: Counts,
    /// What it takes in the control log.
    pub bytes: usize,
    #[schemars(with = "Time")]
    pub recorded: Timestamp,
    pub by: String,
}

/// What came of an import or an edit.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub grid: Arc<str>,
    #[schemars(with = "Time")]
    pub at: Timestamp,
    /// `None` if nothing was stored.
    pub version: Option<u64>,
    #[serde(flatten)]
    pub counts: Counts,
    /// In a dry run, the first 10,000.
    pub differences: Vec<Difference>,
}

type Answer = Result<Response, Failure>;

pub(super) fn routes() -> Routes {
    let view = Operation::view;
    let import = Operation::post("/topology/imports", "Store a whole grid as of a time").limit(MAX_IMPORT);
    let edit = Operation::post("/topology/edits", "Put, delete and attach as of a time").limit(MAX_EDIT);
    Routes::default()
        .with(view("/topology", "A grid as of a time").streams(JSON, show).of::<Snapshot>())
        .with(view("/topology/geojson", "A grid as a map").streams(&["application/geo+json"], map))
        .with(view("/topology/grids", "The grids").streams(JSON, grids).of::<Vec<GridSummary>>())
        .with(view("/topology/versions", "A grid's versions").streams(JSON, versions).of::<Vec<Version>>())
        .with(
            view("/topology/diff", "What differs between two times")
                .streams(JSON, diff)
                .of::<Vec<Difference>>(),
        )
        .with(
            view("/topology/history", "An element's or a meter's past")
                .streams(JSON, past)
                .of::<Vec<Dated>>(),
        )
        .with(
            view("/topology/trace", "What feeds an element, or it feeds")
                .streams(JSON, trace)
                .of::<Vec<Stop>>(),
        )
        .with(view("/topology/energised", "What has a supply").streams(JSON, energised).of::<Energised>())
        .with(import.streams(JSON, take_snapshot).of::<Outcome>())
        .with(edit.streams(JSON, take_edit).of::<Outcome>())
}

fn unfit(cause: impl ToString) -> Failure {
    wrong(anyhow!(cause.to_string()))
}

fn millis(at: Option<Instant>) -> Result<Millis, Failure> {
    let time = at.map_or_else(clock::wall, |at| Timestamp::from(at).as_millisecond());
    TIME_RANGE
        .contains(&time)
        .then_some(time)
        .ok_or_else(|| unfit("a time must be in the years 1900 to 2999"))
}

async fn consult(hub: Arc<Hub>, grid: Option<String>, at: Option<Instant>, matter: Matter) -> Answer {
    let grid = grid.as_deref().unwrap_or(DEFAULT_GRID);
    check_grid_name(grid).map_err(unfit)?;
    let is_map = matches!(matter, Matter::Question(Question::Show { is_geojson: true, .. }));
    match hub.call(HOME, Consult { grid: grid.into(), time: millis(at)?, matter }).await? {
        Ok(Reply { json, search }) => {
            let media = [(header::CONTENT_TYPE, if is_map { "application/geo+json" } else { JSON[0] })];
            let timing =
                search.map(|took| [("server-timing", format!("trace;dur={:.4}", took.as_secs_f64() * 1e3))]);
            Ok((media, timing, json).into_response())
        }
        Err(Objection::Unknown(cause)) => Err(Failure(StatusCode::NOT_FOUND, anyhow!(cause))),
        Err(Objection::Unfit(cause)) => Err(unfit(cause)),
    }
}

async fn draw(hub: Arc<Hub>, ShowQuery { grid, at, ids }: ShowQuery, is_geojson: bool) -> Answer {
    // One id alone may hold a comma.
    let ids = ids.map(|ids| ids.split(',').chain([&*ids]).map(String::from).collect());
    consult(hub, grid, at, Matter::Question(Question::Show { ids, is_geojson })).await
}

async fn show(State(hub): Shared, Query(query): Query<ShowQuery>) -> Answer {
    draw(hub, query, false).await
}

async fn map(State(hub): Shared, Query(query): Query<ShowQuery>) -> Answer {
    draw(hub, query, true).await
}

async fn grids(State(hub): Shared) -> Answer {
    consult(hub, None, None, Matter::Trail(Trail::Grids)).await
}

async fn versions(State(hub): Shared, Query(GridQuery { grid }): Query<GridQuery>) -> Answer {
    consult(hub, grid, None, Matter::Trail(Trail::Versions)).await
}

async fn diff(State(hub): Shared, Query(DiffQuery { grid, from, to }): Query<DiffQuery>) -> Answer {
    consult(hub, grid, to, Matter::Question(Question::Diff { from: millis(Some(from))? })).await
}

async fn past(State(hub): Shared, Query(HistoryQuery { grid, id, meter }): Query<HistoryQuery>) -> Answer {
    let entity = id.map(Entity::Element).xor(meter.map(Entity::Meter));
    let entity = entity.ok_or_else(|| unfit("give either `id` or `meter`"))?;
    consult(hub, grid, None, Matter::Question(Question::History(entity))).await
}

async fn trace(
    State(hub): Shared,
    Query(TraceQuery { grid, at, id, direction }): Query<TraceQuery>,
) -> Answer {
    consult(hub, grid, at, Matter::Trail(Trail::Trace(id, direction))).await
}

async fn energised(State(hub): Shared, Query(AsOf { grid, at }): Query<AsOf>) -> Answer {
    consult(hub, grid, at, Matter::Trail(Trail::Energised)).await
}

async fn take_snapshot(
    State(hub): Shared,
    caller: Caller,
    Query(query): Query<ChangeQuery>,
    body: Unread<Snapshot>,
) -> Answer {
    propose(hub, caller, query, true, body.0).await
}

async fn take_edit(
    State(hub): Shared,
    caller: Caller,
    Query(query): Query<ChangeQuery>,
    body: Unread<Edit>,
) -> Answer {
    propose(hub, caller, query, false, body.0).await
}

async fn propose(
    hub: Arc<Hub>,
    caller: Caller,
    query: ChangeQuery,
    is_snapshot: bool,
    json: Bytes,
) -> Answer {
    let proposal = Proposal { is_snapshot, json, is_dry_run: query.dry_run, by: caller.sign(None)? };
    consult(hub, query.grid, query.at, Matter::Proposal(proposal)).await
}

/// JSON that is too long to be parsed on the thread that takes the readings in.
struct Unread<T>(Bytes, std::marker::PhantomData<T>);

impl<T, S: Send + Sync> FromRequest<S> for Unread<T> {
    type Rejection = <Bytes as FromRequest<S>>::Rejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, Self::Rejection> {
        Ok(Unread(Bytes::from_request(request, state).await?, std::marker::PhantomData))
    }
}

impl<T: JsonSchema> Input for Unread<T> {
    fn describe(sheet: &mut Sheet) {
        <axum::Json<T> as Input>::describe(sheet);
    }
}
