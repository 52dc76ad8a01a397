//! The HTTP API, and the types that its clients share with it.

pub(crate) mod access;
mod alerts;
pub(crate) mod datasets;
mod failure;
pub mod fleet;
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
use axum::middleware::from_fn_with_state;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
pub use types::*;
use wattmesh_node::identity::public_server_tls;
use wattmesh_node::metrics::Metrics;

pub use self::access::browser::is_loopback;
use self::access::gate::{self, Access, Gate};
pub use self::access::tokens::check_name as check_token_name;
pub use self::access::{Caller, IssuedToken, NewToken, Role, Token, read_token};
pub(crate) use self::failure::{Answer, Failure, wrong};
pub use self::readings::{Labels, ReadingsFilter, ReadingsFormat};
pub(crate) use self::routes::{Operation, Routes};
pub use crate::destinations::tls::client as tls_client;
pub use crate::home::silence::Silence;
use crate::hub::Hub;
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
    Routes::default()
        .with(Operation::view("/openapi.json", "This description").json(description))
        .with(Operation::view("/status", "What is stored, and who is connected").json(status::status))
        .merge(alerts::routes())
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
