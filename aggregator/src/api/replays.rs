//! Takes the batches of replays and back-fills to the writer, as a session does an agent's.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use tokio::sync::mpsc;
use wattmesh_node::identity::check_name;
use wattmesh_protocol::delivery::{Parcel, Receipt};
use wattmesh_protocol::frame::{Frame, MAX_PAYLOAD, Standing};
use wattmesh_protocol::{Period, SECOND};

use super::{Backend, Failure};
use crate::replays::BACKFILL;
pub use crate::replays::PREFIX;
use crate::store::Store;
use crate::writer::{Delivery, Request};

/// What one request may hold.
pub const MAX_FRAMES: usize = 16;
pub const MAX_BODY: usize = 2 * MAX_PAYLOAD;
/// A replay with nothing to send says so this often, or it is taken for dead.
pub const PULSE: Period = Period(SECOND);

type Receipts = Result<Json<Vec<Receipt>>, Failure>;

pub(super) async fn replay(
    State(backend): State<Arc<Backend>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Receipts {
    deliver(&backend, sender(&name)?, body).await
}

pub(super) async fn backfill(State(backend): State<Arc<Backend>>, body: Bytes) -> Receipts {
    deliver(&backend, BACKFILL.into(), body).await
}

pub(super) async fn end(
    State(backend): State<Arc<Backend>>,
    Path(name): Path<String>,
) -> Result<Json<()>, Failure> {
    let replay = sender(&name)?;
    Ok(Json(backend.writer.send(Request(move |store: &mut Store| store.end_replay(replay))).await?))
}

fn sender(name: &str) -> Result<Arc<str>, Failure> {
    check_name(name).map_err(|error| Failure(StatusCode::BAD_REQUEST, error))?;
    Ok(format!("{PREFIX}{name}").into())
}

async fn deliver(backend: &Backend, sender: Arc<str>, body: Bytes) -> Receipts {
    let mut frames = decode(body).map_err(|error| Failure(StatusCode::BAD_REQUEST, error))?;
    if frames.is_empty() {
        // It still shows that the replay lives.
        frames.push(Vec::new());
    }
    let expected: usize = frames.iter().map(Vec::len).sum();
    let stopping = || Failure(StatusCode::SERVICE_UNAVAILABLE, anyhow!("the aggregator is stopping"));
    let (answers, mut answered) = mpsc::channel(MAX_FRAMES);
    for parcels in frames {
        let (agent, answer) = (sender.clone(), answers.clone().reserve_owned().await?);
        let standing = Standing { is_behind: true, interval: PULSE };
        let delivery = Delivery { agent, gateway: Arc::default(), standing, attended: 0, parcels, answer };
        backend.deliveries.send(delivery).await.map_err(|_| stopping())?;
    }
    drop(answers);
    let mut receipts = Vec::with_capacity(expected);
    while receipts.len() < expected {
        receipts.extend(answered.recv().await.ok_or_else(stopping)?);
    }
    Ok(Json(receipts))
}

fn decode(body: Bytes) -> Result<Vec<Vec<Parcel>>> {
    let (mut rest, mut frames) = (body.into(), Vec::new());
    while let Some(frame) = Frame::decode(&mut rest)? {
        let Frame::Parcels(parcels) = frame else { bail!("a frame holds no batches") };
        ensure!(frames.len() < MAX_FRAMES, "a request holds at most {MAX_FRAMES} frames");
        frames.push(parcels);
    }
    ensure!(rest.is_empty(), "the last frame is cut short");
    Ok(frames)
}
