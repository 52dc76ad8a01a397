//! The calls for stored readings and alerts.

use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};
use wattmesh_protocol::Key;

use super::{AlertsFilter, Failure, ReadingsFilter, Shared};
use crate::hub::calls::Prepare;
use crate::layout::HOME;

/// One partition after another. If one fails after all have said that they are ready, the answer is cut off.
pub async fn readings(
    State(hub): Shared,
    Query(filter): Query<ReadingsFilter>,
) -> Result<impl IntoResponse, Failure> {
    let only = filter.meter.as_deref().map(|meter| hub.layout.of_key(Key::of(meter)));
    let partitions = only.map_or(hub.layout.with_readings(), |only| only..=only);
    hub.call_each(partitions.clone(), Prepare).await?;
    let mut header = Vec::new();
    filter.writer().header(&mut header);
    let rows = stream::iter(partitions).then(move |partition| {
        let (hub, filter) = (hub.clone(), filter.clone());
        async move { hub.query(partition, filter).await.map(Body::into_data_stream).map_err(axum::Error::new) }
    });
    let csv = stream::iter([Ok(Bytes::from(header))]).chain(rows.try_flatten());
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], Body::from_stream(csv)))
}

pub async fn alerts(
    State(hub): Shared,
    Query(filter): Query<AlertsFilter>,
) -> Result<impl IntoResponse, Failure> {
    hub.settle().await?;
    hub.call(HOME, Prepare).await?;
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], hub.query(HOME, filter).await?))
}
