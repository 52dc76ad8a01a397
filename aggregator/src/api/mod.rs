//! The HTTP API, and the types that its clients share with it.

mod history;
mod orders;
mod plans;
pub mod replays;
pub mod samples;
mod status;
mod types;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
pub use types::*;
use wattmesh_node::metrics::{Counter, Metrics};

pub use crate::home::silence::Silence;
use crate::hub::{Hub, Unavailable};
pub use crate::plans::types::{DestinationStatus, NewPlan, PlanChange, PlanStatus, PlanText};
pub use crate::plans::{Spec as PlanSpec, check_name as check_plan_name};

pub(crate) type Shared = State<Arc<Hub>>;

/// The `[api]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    listen: SocketAddr,
    token_file: PathBuf,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.listen.ip().is_loopback(),
            "[api] must listen on loopback: its token would cross the network in clear"
        );
        read_token(&self.token_file).map(drop)
    }
}

pub fn read_token(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let token = text.trim();
    let is_fit = token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_fit, "{} must hold one token of at least 16 ASCII characters", path.display());
    Ok(token.into())
}

pub(crate) async fn serve(settings: &Settings, hub: Arc<Hub>, metrics: &Metrics) -> Result<()> {
    let guard = (Arc::from(read_token(&settings.token_file)?), metrics.dropped("requests", "wrong_token"));
    let frames = DefaultBodyLimit::max(replays::MAX_BODY);
    let routes = Router::new()
        .route("/api/v1/status", get(status::status))
        .route("/api/v1/readings", get(history::readings))
        .route("/api/v1/alerts", get(history::alerts))
        .route("/api/v1/alerts/{id}/ack", post(orders::acknowledge))
        .route("/api/v1/silences", get(orders::silences).post(orders::silence))
        .route("/api/v1/silences/{id}", delete(orders::end_silence))
        .route("/api/v1/replays/{name}", post(replays::replay).delete(replays::end).layer(frames))
        .route("/api/v1/backfill", post(replays::backfill).layer(frames))
        .route("/api/v1/retirements", post(orders::retire))
        .merge(plans::routes())
        .merge(crate::console::pages())
        .layer(middleware::from_fn_with_state(guard, require_token))
        .merge(crate::console::public())
        .with_state(hub);
    let listen = settings.listen;
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot serve the API on {listen}"))?;
    actix::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn require_token(
    State((token, refused)): State<(Arc<str>, Counter)>,
    request: Request,
    next: Next,
) -> Response {
    let offered =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match offered {
        Some((scheme, offered))
            if scheme.eq_ignore_ascii_case("bearer") && offered.as_bytes().ct_eq(token.as_bytes()).into() =>
        {
            next.run(request).await
        }
        _ => {
            refused.inc();
            (
                StatusCode::UNAUTHORIZED,
                [(header::WWW_AUTHENTICATE, "Bearer")],
                "the token is missing or wrong",
            )
                .into_response()
        }
    }
}

pub(crate) struct Failure(pub StatusCode, pub anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let is_passing = error.is::<Unavailable>();
        Failure(
            if is_passing { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR },
            error,
        )
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, format!("{:#}", self.1)).into_response()
    }
}
