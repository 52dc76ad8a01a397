//! The calls about datasets.

use std::num::NonZeroU16;

use anyhow::{Context, anyhow};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use jiff::Timestamp;
use tokio::io::AsyncWriteExt;
use wattmesh_analytics::Densifier;
use wattmesh_formats::Name;
use wattmesh_node::identity::check_name;
use wattmesh_replay::{Pace, fresh_name};

use super::{Answer, Failure, Operation, Routes, Shared, wrong};
use crate::datasets::types::{About, Dataset, Glimpse, HintTexts, Listing, NewDataset, NewReplay};
use crate::datasets::{Refusal, Replay, USUAL_MAX_SIZE, parse_hints};

pub(super) fn routes() -> Routes {
    let file = Operation::post("/datasets", "Upload a file, up to the node's `datasets.max_size`");
    Routes::default()
        .with(Operation::view("/datasets", "This node's datasets, and its limits").json(list))
        .with(file.limit(USUAL_MAX_SIZE.0 as usize).json(upload))
        .with(Operation::view("/datasets/{id}", "A dataset, and how its replay stands").json(show))
        .with(Operation::delete("/datasets/{id}", "Delete a dataset, and cancel its replay").json(delete))
        .with(Operation::post("/datasets/{id}/hints", "Replace a dataset's hints").json(set_hints))
        .with(Operation::view("/datasets/{id}/preview", "How a dataset is understood").json(preview))
        .with(Operation::post("/datasets/{id}/replay", "Start to replay a dataset").json(replay))
        .with(Operation::delete("/datasets/{id}/replay", "Cancel a dataset's replay").json(cancel))
}

pub fn refuse(error: impl Into<anyhow::Error>) -> Failure {
    let error = error.into();
    let status = match error.downcast_ref() {
        Some(Refusal::Unknown) => StatusCode::NOT_FOUND,
        Some(Refusal::TooLarge(_)) => StatusCode::PAYLOAD_TOO_LARGE,
        Some(Refusal::NoRoom(_)) => StatusCode::INSUFFICIENT_STORAGE,
        Some(Refusal::Conflict(_)) => StatusCode::CONFLICT,
        None => return error.into(),
    };
    Failure(status, error)
}

async fn list(State(hub): Shared) -> Json<Listing> {
    Json(hub.datasets.list(hub.name.clone()))
}

async fn show(State(hub): Shared, Path(id): Path<String>) -> Answer<Dataset> {
    hub.datasets.show(&id).map(Json).map_err(refuse)
}

/// All that can refuse the file does so before its first byte is read.
async fn upload(
    State(hub): Shared,
    Query(NewDataset { name, hints }): Query<NewDataset>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Dataset> {
    Name::try_from(name.clone()).map_err(|cause| wrong(anyhow!("`name`: {cause}")))?;
    parse_hints(&hints).map_err(wrong)?;
    // The server holds a body to its length, unless it comes in chunks.
    let length =
        headers.get(header::CONTENT_LENGTH).filter(|_| !headers.contains_key(header::TRANSFER_ENCODING));
    let no_length = || Failure(StatusCode::LENGTH_REQUIRED, anyhow!("an upload needs a Content-Length"));
    let bytes = length.and_then(|length| length.to_str().ok()?.parse().ok()).ok_or_else(no_length)?;
    if bytes == 0 {
        return Err(wrong(anyhow!("the file is empty")));
    }
    let upload = hub.datasets.admit(bytes).map_err(refuse)?;
    // Made here and now, so that it cannot appear after the upload has been given up.
    let file = std::fs::File::create_new(&upload.path).context("cannot store the file")?;
    let (mut file, mut pieces) = (tokio::fs::File::from_std(file), body.into_data_stream());
    while let Some(piece) = pieces.next().await {
        let piece = piece.context("the upload was cut short").map_err(wrong)?;
        file.write_all(&piece).await.context("cannot store the file")?;
    }
    file.flush().await.and(file.sync_all().await).context("cannot store the file")?;
    Ok(Json(upload.keep(About { name, bytes, uploaded: Timestamp::now(), hints }).await?))
}

async fn set_hints(
    State(hub): Shared,
    Path(id): Path<String>,
    Json(hints): Json<HintTexts>,
) -> Answer<Dataset> {
    parse_hints(&hints).map_err(wrong)?;
    hub.datasets.set_hints(&id, hints).await.map(Json).map_err(refuse)
}

async fn preview(State(hub): Shared, Path(id): Path<String>) -> Answer<Glimpse> {
    hub.datasets.glimpse(&id).await.map(Json).map_err(refuse)
}

async fn replay(State(hub): Shared, Path(id): Path<String>, Json(new): Json<NewReplay>) -> Answer<Dataset> {
    let name = new.name.unwrap_or_else(fresh_name);
    check_name(&name).map_err(wrong)?;
    let checked = |key, number| Pace::check(number).map_err(|cause| wrong(anyhow!("`{key}`: {cause}")));
    let pace = match (new.speed, new.rate) {
        (Some(_), Some(_)) => return Err(wrong(anyhow!("give a `speed` or a `rate`, not both"))),
        (Some(speed), None) => Some(Pace::speed(checked("speed", speed)?)),
        (None, Some(rate)) => Some(Pace::rate(checked("rate", rate)?)),
        (None, None) => None,
    };
    let densifier = Densifier::new(new.densify_by, new.densify.unwrap_or(NonZeroU16::MIN));
    let start = |source| Replay::start(hub.clone(), source, &name, pace, densifier);
    hub.datasets.replay(&id, &name, start).map(Json).map_err(refuse)
}

async fn cancel(State(hub): Shared, Path(id): Path<String>) -> Answer<Dataset> {
    hub.datasets.cancel(&id).await.map(Json).map_err(refuse)
}

async fn delete(State(hub): Shared, Path(id): Path<String>) -> Answer<Dataset> {
    hub.datasets.delete(&id).await.map(Json).map_err(refuse)
}
