//! The call for stored alerts.

use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use wattmesh_protocol::json::AlertJson;

use super::{AlertsFilter, Failure, Operation, Routes, Shared};
use crate::hub::calls::Prepare;
use crate::layout::HOME;

const MEDIA: &str = "application/jsonl";

pub(super) fn routes() -> Routes {
    let call = Operation::view("/alerts", "The latest revision of each alert, oldest first");
    Routes::default().with(call.streams(&[MEDIA], alerts).of::<AlertJson>())
}

async fn alerts(
    State(hub): Shared,
    Query(filter): Query<AlertsFilter>,
) -> Result<impl IntoResponse, Failure> {
    hub.settle().await?;
    hub.call(HOME, Prepare).await?;
    Ok(([(header::CONTENT_TYPE, MEDIA)], hub.alerts(filter).await?))
}
