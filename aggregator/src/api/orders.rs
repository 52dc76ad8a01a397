//! The calls that change something: acknowledgements, silences and retirements.

use anyhow::{Result, anyhow};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use wattmesh_protocol::Key;
use wattmesh_protocol::json::AlertJson;

use super::{
    Ack, Answer, Caller, Failure, NewSilence, Operation, Retirement, Routes, Shared, Silence, wrong,
};
use crate::hub::errands::{Acknowledge, EndSilence};
use crate::hub::views::ListSilences;
use crate::layout::HOME;

const MAX_TEXT: usize = 1000;

#[derive(Deserialize, JsonSchema)]
struct AlertPath {
    #[schemars(regex(pattern = "^[0-9a-f]{16}$"))]
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct SilencePath {
    #[schemars(range(max = u64::MAX))]
    id: u64,
}

pub(super) fn routes() -> Routes {
    Routes::default()
        .with(Operation::post("/alerts/{id}/ack", "Acknowledge an alert that is firing").json(acknowledge))
        .with(Operation::view("/silences", "The silences in force").json(silences))
        .with(Operation::post("/silences", "Keep matching alerts from the broker for a time").json(silence))
        .with(Operation::delete("/silences/{id}", "End a silence early").json(end_silence))
        .with(Operation::post("/retirements", "Stop waiting for an agent or a meter").json(retire))
}

/// The name to record for a call whose body may be left out.
pub(super) fn signed(caller: &Caller, ack: Option<Json<Ack>>) -> Result<String, Failure> {
    caller.sign(ack.and_then(|ack| ack.0.by))
}

fn or_refuse<T>(answer: Option<T>, status: StatusCode, refusal: &'static str) -> Answer<T> {
    answer.map(Json).ok_or_else(|| Failure(status, anyhow!(refusal)))
}

pub(super) fn check_text(text: &str) -> Result<(), Failure> {
    if text.is_empty() || text.len() > MAX_TEXT || text.contains(char::is_control) {
        return Err(wrong(anyhow!("a name, a pattern or a comment is one line of 1 to {MAX_TEXT} bytes")));
    }
    Ok(())
}

async fn acknowledge(
    State(hub): Shared,
    Path(AlertPath { id }): Path<AlertPath>,
    caller: Caller,
    ack: Option<Json<Ack>>,
) -> Answer<AlertJson> {
    let id = id.parse().map_err(|cause: &'static str| wrong(anyhow!(cause)))?;
    let alert = hub.call(HOME, Acknowledge(id, signed(&caller, ack)?)).await?;
    or_refuse(alert.map(AlertJson::from), StatusCode::NOT_FOUND, "no alert with that id is firing")
}

async fn silences(State(hub): Shared) -> Answer<Vec<Silence>> {
    Ok(Json(hub.call(HOME, ListSilences).await?))
}

async fn silence(State(hub): Shared, caller: Caller, Json(mut new): Json<NewSilence>) -> Answer<Silence> {
    new.by = Some(caller.sign(new.by)?);
    [&new.meter, &new.channel, &new.comment].into_iter().flatten().try_for_each(|text| check_text(text))?;
    or_refuse(hub.call(HOME, new).await?, StatusCode::CONFLICT, "there are too many silences; end some")
}

async fn end_silence(State(hub): Shared, Path(SilencePath { id }): Path<SilencePath>) -> Answer<Silence> {
    or_refuse(hub.call(HOME, EndSilence(id)).await?, StatusCode::NOT_FOUND, "no silence has that id")
}

async fn retire(State(hub): Shared, Json(gone): Json<Retirement>) -> Answer<Retirement> {
    let is_known = match &gone {
        Retirement::Meter(meter) => hub.call(hub.layout.of_key(Key::of(meter)), gone.clone()).await?,
        // Home comes last: once it has forgotten the agent, a call that failed could not be made again.
        Retirement::Agent(_) => {
            hub.call_each(hub.layout.all().skip(1), gone.clone()).await?;
            hub.call(HOME, gone.clone()).await?
        }
    };
    or_refuse(is_known.then_some(gone), StatusCode::NOT_FOUND, "nothing of that name is known")
}
