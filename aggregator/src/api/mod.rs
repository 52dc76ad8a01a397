//! The HTTP API, and the types that its clients share with it.

pub(crate) mod access;
pub(crate) mod datasets;
pub mod fleet;
mod history;
pub mod members;
pub(crate) mod openapi;
mod orders;
pub(crate) mod plans;
mod readings;
pub mod replays;
mod routes;
pub mod samples;
mod server;
mod status;
pub mod topology;
pub mod trials;
mod types;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
pub use types::*;
use wattmesh_node::identity::public_server_tls;
use wattmesh_node::metrics::Metrics;
use wattmesh_protocol::json::AlertJson;

pub use self::access::browser::is_loopback;
use self::access::gate::{self, Access, Gate};
pub use self::access::tokens::check_name as check_token_name;
pub use self::access::{Caller, IssuedToken, NewToken, Role, Token, read_token};
pub use self::readings::{Labels, ReadingsFilter, ReadingsFormat};
pub(crate) use self::routes::{Operation, Routes};
pub use crate::destinations::tls::client as tls_client;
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
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.tls().and(read_token(&self.token_file)).map(drop)
    }

    fn tls(&self) -> Result<Option<TlsAcceptor>> {
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => {
                Ok(Some(Arc::new(public_server_tls(cert, key).context("[api] has no working TLS")?).into()))
            }
            (None, None) if self.listen.ip().is_loopback() => Ok(None),
            (None, None) => bail!(
                "[api] must listen on loopback, or have a `cert_file` and a `key_file`: tokens would cross the network in clear"
            ),
            _ => bail!("[api] needs both `cert_file` and `key_file`"),
        }
    }
}

fn routes() -> Routes {
    let alerts = Operation::view("/alerts", "The latest revision of each alert, oldest first");
    Routes::default()
        .with(Operation::view("/openapi.json", "This description").json(description))
        .with(Operation::view("/status", "What is stored, and who is connected").json(status::status))
        .with(alerts.streams(&["application/jsonl"], history::alerts).of::<AlertJson>())
        .merge(fleet::routes())
        .merge(members::routes())
        .merge(readings::routes())
        .merge(orders::routes())
        .merge(replays::routes())
        .merge(plans::routes())
        .merge(trials::routes())
        .merge(datasets::routes())
        .merge(samples::routes())
        .merge(topology::routes())
        .merge(access::sessions::routes())
        .merge(access::tokens::routes())
        .pages(Access::Anyone, crate::console::public())
        .pages(Access::Viewers, crate::console::pages())
}

async fn description(Extension(description): Extension<Arc<Value>>) -> Json<Arc<Value>> {
    Json(description)
}

pub(crate) async fn serve(settings: &Settings, hub: Arc<Hub>, metrics: &Metrics) -> Result<()> {
    let (tls, listen, Routes { router, entries }) = (settings.tls()?, settings.listen, routes());
    let gate = Gate::new(hub.clone(), &read_token(&settings.token_file)?, tls.is_some(), metrics);
    let router = router
        .layer(Extension(Arc::new(openapi::describe(&entries))))
        .layer(from_fn_with_state(Arc::new(gate), gate::front))
        .with_state(hub);
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot serve the API on {listen}"))?;
    actix::spawn(server::run(listener, tls, router, metrics.dropped("connections", "crowded_out")));
    Ok(())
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
