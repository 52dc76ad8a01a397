//! The call for stored alerts.

use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;

use super::{AlertsFilter, Failure, Shared};
use crate::hub::calls::Prepare;
use crate::layout::HOME;

pub async fn alerts(
    State(hub): Shared,
    Query(filter): Query<AlertsFilter>,
) -> Result<impl IntoResponse, Failure> {
    hub.settle().await?;
    hub.call(HOME, Prepare).await?;
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], hub.query(HOME, filter).await?))
}
