//! The web console: pages that the aggregator draws, with a little script.
//!
//! A page takes a [`Visit`](visit::Visit) and gives a `Result<Page, Failure>`. It only reads: whatever it changes,
//! its script asks of the API. Text is escaped by maud, and the policy in `frame` allows no inline script or style.

mod assets;
#[allow(dead_code)]
mod frame;
mod login;
#[allow(dead_code)]
mod parts;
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
        // Each module's `routes()` is merged here.
        .fallback(StatusCode::NOT_FOUND)
        .layer(middleware::from_fn(trouble::explain))
}

pub fn public() -> Router<Arc<Hub>> {
    Router::new().route("/login", get(login::page)).route("/assets/{edition}/{name}", get(assets::serve))
}
