//! The HTTP API, and the types that its clients share with it.

mod body;
mod orders;
mod plans;
mod readings;
pub mod replays;
mod types;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix::Addr;
use anyhow::{Context, Result, ensure};
use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
pub use types::{Ack, AgentStatus, AlertsFilter, NewSilence, ReadingsFilter, Retirement, Status};
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_protocol::json::AlertJson;

use crate::index::{Indexer, Refresh};
use crate::plans::Plans;
pub use crate::plans::types::{DestinationStatus, NewPlan, PlanChange, PlanStatus, PlanText};
pub use crate::plans::{Spec as PlanSpec, check_name as check_plan_name};
pub use crate::silence::Silence;
use crate::store::Logs;
use crate::writer::{Delivery, Describe, Writer};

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

pub(crate) struct Backend {
    pub name: Arc<str>,
    pub writer: Addr<Writer>,
    pub deliveries: mpsc::Sender<Delivery>,
    pub indexer: Addr<Indexer>,
    pub logs: Logs,
    pub plans: Plans,
    pub broker: Option<watch::Receiver<bool>>,
}

pub(crate) async fn serve(settings: &Settings, backend: Backend, metrics: &Metrics) -> Result<()> {
    let guard = (Arc::from(read_token(&settings.token_file)?), metrics.dropped("requests", "wrong_token"));
    let frames = DefaultBodyLimit::max(replays::MAX_BODY);
    let routes = Router::new()
        .route("/api/v1/status", get(status))
        .route("/api/v1/readings", get(readings))
        .route("/api/v1/alerts", get(alerts))
        .route("/api/v1/alerts/{id}/ack", post(orders::acknowledge))
        .route("/api/v1/silences", get(orders::silences).post(orders::silence))
        .route("/api/v1/silences/{id}", delete(orders::end_silence))
        .route("/api/v1/replays/{name}", post(replays::replay).delete(replays::end).layer(frames))
        .route("/api/v1/backfill", post(replays::backfill).layer(frames))
        .route("/api/v1/retirements", post(orders::retire))
        .merge(plans::routes())
        .layer(middleware::from_fn_with_state(guard, require_token))
        .with_state(Arc::new(backend));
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

struct Failure(StatusCode, anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Failure(StatusCode::INTERNAL_SERVER_ERROR, error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, format!("{:#}", self.1)).into_response()
    }
}

async fn status(State(backend): State<Arc<Backend>>) -> Result<Json<Status>, Failure> {
    let mut status = backend.writer.send(Describe).await?;
    status.name = backend.name.clone();
    status.mqtt_connected = backend.broker.as_ref().map(|connected| *connected.borrow());
    Ok(Json(status))
}

async fn readings(
    State(backend): State<Arc<Backend>>,
    Query(filter): Query<ReadingsFilter>,
) -> Result<Response, Failure> {
    let (index, logs) = (backend.indexer.send(Refresh).await??, backend.logs.clone());
    body::stream("text/csv; charset=utf-8", move |out| readings::write(&filter, &index, logs, out)).await
}

async fn alerts(
    State(backend): State<Arc<Backend>>,
    Query(filter): Query<AlertsFilter>,
) -> Result<Response, Failure> {
    let index = backend.indexer.send(Refresh).await??;
    body::stream("application/jsonl", move |out| {
        for alert in index.alerts(types::time_range(filter.from, filter.to)) {
            let alert = alert?;
            if filter.matches(&alert) {
                serde_json::to_writer(&mut out.buffer, &AlertJson::from(alert))?;
                out.buffer.push(b'\n');
            }
            out.send_if_full()?;
        }
        Ok(())
    })
    .await
}
