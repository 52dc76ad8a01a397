//! Calls between nodes: HTTP/2 over the fabric, with `POST /v1/PARTITION/NAME` for each.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::body::{Body, to_bytes};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use log::{debug, info, warn};
use wattmesh_fabric::{Fabric, Link};

use super::control::Owner;
use crate::api::TransportStatus;

/// For each call, and for all together. Long answers that nobody reads must leave room for the rest.
const WINDOWS: (u32, u32) = (1 << 20, 256 << 20);
const MAX_FRAME: u32 = 1 << 20;
const MAX_CALLS: u32 = 4096;
const PULSE: Duration = Duration::from_secs(1);

pub struct Links {
    pub fabric: Fabric,
    /// How long a peer may leave a ping unanswered.
    patience: Duration,
    /// This node's.
    name: Arc<str>,
    /// By address. All who need a link wait for the same attempt.
    opened: Mutex<BTreeMap<String, (Owner, Attempt)>>,
}

type Attempt = Shared<BoxFuture<'static, Result<Connection, String>>>;

#[derive(Clone)]
struct Connection {
    calls: SendRequest<Body>,
    status: TransportStatus,
}

impl Links {
    pub fn new(fabric: Fabric, patience: Duration, name: Arc<str>) -> Links {
        Links { fabric, patience, name, opened: Mutex::default() }
    }

    fn opened(&self) -> MutexGuard<'_, BTreeMap<String, (Owner, Attempt)>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn statuses(&self) -> BTreeMap<Arc<str>, TransportStatus> {
        let status = |attempt: &Attempt| attempt.peek()?.clone().ok().filter(|open| !open.calls.is_closed());
        self.opened()
            .values()
            .filter_map(|(owner, attempt)| Some((owner.name.clone(), status(attempt)?.status)))
            .collect()
    }

    pub async fn call(&self, owner: &Owner, partition: u8, name: &str, request: Vec<u8>) -> Result<Body> {
        let mut connection =
            self.attempt(owner).await.map_err(|cause| anyhow!("cannot reach {}: {cause}", owner.name))?;
        let request = Request::post(format!("https://fabric/v1/{partition}/{name}")).body(request.into())?;
        let response = connection
            .calls
            .send_request(request)
            .await
            .with_context(|| format!("no answer from {}", owner.name))?;
        let (status, body) = (response.status(), Body::new(response.into_body()));
        if status != StatusCode::OK {
            bail!("{}", String::from_utf8_lossy(&to_bytes(body, usize::MAX).await?));
        }
        Ok(body)
    }

    fn attempt(&self, owner: &Owner) -> Attempt {
        let mut opened = self.opened();
        let is_of_use = |attempt: &Attempt| {
            attempt.peek().is_none_or(|made| made.as_ref().is_ok_and(|open| !open.calls.is_closed()))
        };
        if let Some((_, attempt)) =
            opened.get(&owner.address).filter(|(known, attempt)| known == owner && is_of_use(attempt))
        {
            return attempt.clone();
        }
        let connecting = connect(self.fabric.clone(), owner.address.clone(), self.patience);
        let attempt = connecting.map(|made| made.map_err(|error| format!("{error:#}"))).boxed().shared();
        tokio::spawn(attempt.clone());
        opened.retain(|_, (_, attempt)| is_of_use(attempt));
        opened.insert(owner.address.clone(), (owner.clone(), attempt.clone()));
        attempt
    }

    /// Gives `answer` each call's partition, name and request, until the fabric is closed.
    pub async fn serve<F>(&self, answer: impl Fn(u8, String, Vec<u8>) -> F + Clone + Send + Sync + 'static)
    where
        F: Future<Output = Result<Body>> + Send + 'static,
    {
        while let Some(Link { peer, stream, .. }) = self.fabric.accept().await {
            if *peer == *self.name {
                warn!("another node is named {peer} too; give each a certificate of its own");
            }
            let answer = answer.clone();
            let service =
                hyper::service::service_fn(move |request| respond(request.map(Body::new), answer.clone()));
            let connection = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(self.patience)
                .keep_alive_timeout(self.patience)
                .initial_stream_window_size(WINDOWS.0)
                .initial_connection_window_size(WINDOWS.1)
                .max_frame_size(MAX_FRAME)
                .max_concurrent_streams(MAX_CALLS)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(connection.map(move |ended| debug!("the link from {peer} ended: {ended:?}")));
        }
    }
}

async fn connect(fabric: Fabric, address: String, patience: Duration) -> Result<Connection> {
    let Link { peer, transport, reason, stream } =
        fabric.connect(&address.try_into().map_err(anyhow::Error::msg)?).await?;
    let (calls, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PULSE)
        .keep_alive_timeout(patience)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(WINDOWS.0)
        .initial_connection_window_size(WINDOWS.1)
        .max_frame_size(MAX_FRAME)
        .handshake(TokioIo::new(stream))
        .await?;
    info!("linked to {peer} over {transport}: {reason}");
    tokio::spawn(connection.map(move |ended| debug!("the link to {peer} ended: {ended:?}")));
    Ok(Connection { calls, status: TransportStatus { transport: transport.to_string(), reason } })
}

async fn respond<F: Future<Output = Result<Body>>>(
    request: Request<Body>,
    answer: impl FnOnce(u8, String, Vec<u8>) -> F,
) -> Result<Response<Body>, Infallible> {
    let answered = async {
        let place = request.uri().path().strip_prefix("/v1/").and_then(|rest| rest.split_once('/'));
        let (partition, name) = place.context("the nodes are of releases that cannot work together")?;
        let (partition, name) = (partition.parse()?, name.into());
        answer(partition, name, to_bytes(request.into_body(), usize::MAX).await?.into()).await
    };
    Ok(answered.await.map_or_else(
        |error| {
            axum::response::IntoResponse::into_response((
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{error:#}"),
            ))
        },
        Response::new,
    ))
}
