//! Takes the batches of replays and back-fills to the partitions, as a session does an agent's.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use wattmesh_node::identity::check_name;
use wattmesh_protocol::delivery::{Parcel, Receipt};
use wattmesh_protocol::frame::{Frame, MAX_PAYLOAD, Standing};
use wattmesh_protocol::{Period, SECOND};

use super::{Answer, Failure, NODE_NAME, Operation, Routes, Shared, wrong};
use crate::detection::replays::BACKFILL;
pub use crate::detection::replays::PREFIX;
use crate::hub::errands::EndReplay;
use crate::hub::{Cargo, Hub, Route};
use crate::layout::HOME;

/// What one request may hold.
pub const MAX_FRAMES: usize = 16;
pub const MAX_BODY: usize = 2 * MAX_PAYLOAD;
/// A replay with nothing to send says so this often, or it is taken for dead.
pub const PULSE: Period = Period(SECOND);

type Receipts = Answer<Vec<Receipt>>;

#[derive(Deserialize, JsonSchema)]
struct Named {
    #[schemars(regex(pattern = NODE_NAME))]
    name: String,
}

pub(super) fn routes() -> Routes {
    Routes::default()
        .with(Operation::post("/replays/{name}", "Send frames of a replay").limit(MAX_BODY).json(replay))
        .with(Operation::delete("/replays/{name}", "End a replay, and resolve its alerts").json(end))
        .with(Operation::post("/backfill", "Send frames of past readings").limit(MAX_BODY).json(backfill))
}

async fn replay(State(hub): Shared, Path(Named { name }): Path<Named>, body: Bytes) -> Receipts {
    deliver(hub, sender(&name)?, body).await
}

async fn backfill(State(hub): Shared, body: Bytes) -> Receipts {
    deliver(hub, BACKFILL.into(), body).await
}

async fn end(State(hub): Shared, Path(Named { name }): Path<Named>) -> Answer<()> {
    Ok(Json(hub.end_replay(sender(&name)?).await?))
}

fn sender(name: &str) -> Result<Arc<str>, Failure> {
    check_name(name).map_err(wrong)?;
    Ok(format!("{PREFIX}{name}").into())
}

async fn deliver(hub: Arc<Hub>, sender: Arc<str>, body: Bytes) -> Receipts {
    let frames = decode(body).map_err(wrong)?;
    Ok(Json(hub.replay(sender, frames).await?))
}

impl Hub {
    /// With no frames, it still shows that the replay lives.
    pub(crate) async fn replay(
        self: &Arc<Hub>,
        sender: Arc<str>,
        mut frames: Vec<Vec<Parcel>>,
    ) -> Result<Vec<Receipt>> {
        if frames.is_empty() {
            frames.push(Vec::new());
        }
        let (mut route, standing) =
            (Route::new(self.clone(), sender, Arc::default()), Standing::behind(PULSE));
        let mut answers = Vec::new();
        for parcels in frames {
            answers.push(route.send(standing, Cargo { parcels, ..Cargo::default() }).await?);
        }
        Ok(try_join_all(answers).await?.concat())
    }

    /// Home comes last, since it resolves the alerts that it has heard of.
    pub(crate) async fn end_replay(self: &Arc<Hub>, sender: Arc<str>) -> Result<()> {
        let end = EndReplay(sender);
        self.call_each(self.layout.all().skip(1), end.clone()).await?;
        self.settle().await?;
        Ok(self.call(HOME, end).await?)
    }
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
