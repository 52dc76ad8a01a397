//! The web console: pages that the aggregator draws, with a little script.
//!
//! A page takes a [`Visit`](visit::Visit) and gives a `Result<Page, Failure>`. It only reads: whatever it changes,
//! its script asks of the API. Text is escaped by maud, and the API's policy allows no inline script or style.

mod alerts;
mod assets;
mod datasets;
mod frame;
mod graph;
mod grid;
mod login;
mod mesh;
mod meters;
mod overview;
mod parts;
mod plans;
mod survey;
mod trouble;
mod visit;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, middleware};

use crate::hub::Hub;

/// Those that need a login.
pub fn pages() -> Router<Arc<Hub>> {
    Router::new()
        .route("/", get(overview::page))
        .route("/grid", get(grid::page))
        .route("/mesh", get(mesh::page))
        .merge(alerts::routes())
        .merge(meters::routes())
        .merge(plans::routes())
        .merge(datasets::routes())
        .fallback(StatusCode::NOT_FOUND)
        .layer(middleware::from_fn(trouble::explain))
}

pub fn public() -> Router<Arc<Hub>> {
    Router::new().route("/login", get(login::page)).route("/assets/{edition}/{name}", get(assets::serve))
}
