//! The grids: their versions on home's `shelf`, an `index` of those, and the calls that read and change them.
//!
//! The node that has home answers every call on a thread of its own, so the writer only ever takes in what is new.

mod changes;
pub mod drawing;
mod index;
mod questions;
pub mod shelf;
pub mod sources;
mod tallies;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Bytes;
use log::warn;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use wattmesh_protocol::Millis;
use wattmesh_topology::Tracer;

pub use self::changes::Proposal;
use self::index::Index;
pub use self::questions::{Question, Trail};
use self::shelf::Atlas;
#[cfg(feature = "kafka")]
pub use self::tallies::StartTallies;
use crate::board::Posted;
use crate::hub::{Call, Hub, RETRY_AFTER};
use crate::layout::HOME;
use crate::partition::Partition;

/// What this node keeps for the grids, whether or not it has home just now.
pub struct Workshop {
    /// Whoever changes a grid holds it throughout.
    index: Arc<Mutex<Index>>,
    tracer: Arc<Mutex<Tracer>>,
}

impl Workshop {
    pub fn new(state_dir: &Path) -> Workshop {
        Workshop {
            index: Arc::new(Mutex::new(Index::new(state_dir.join("topology")))),
            tracer: Arc::default(),
        }
    }
}

/// A call to home about one grid at one time.
#[derive(Serialize, Deserialize)]
pub struct Consult {
    pub grid: Arc<str>,
    pub time: Millis,
    pub matter: Matter,
}

#[derive(Serialize, Deserialize)]
pub enum Matter {
    Question(Question),
    /// It does not wait for the index.
    Trail(Trail),
    Proposal(Proposal),
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub json: Bytes,
    /// How long a trace took, apart from writing it down.
    pub search: Option<Duration>,
}

/// The caller's own fault, which no retry mends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Objection {
    Unknown(String),
    Unfit(String),
}

pub type Verdict = Result<Reply, Objection>;

impl Reply {
    fn of(answer: &impl Serialize) -> Result<Reply> {
        Ok(Reply { json: serde_json::to_vec(answer)?.into(), search: None })
    }
}

async fn atlas(home: &Partition) -> Result<Posted<Atlas>> {
    home.catch_up().await.map(|()| home.board.atlas.clone())
}

impl Call for Consult {
    const NAME: &'static str = "consult-grid";
    type Reply = Verdict;

    async fn serve(self, hub: &Arc<Hub>, home: &Partition) -> Result<Verdict> {
        let (Consult { grid, time, matter }, Workshop { index, tracer }) = (self, &*hub.grids);
        match matter {
            Matter::Trail(trail) => {
                let (mut tracer, atlas) = (tracer.clone().lock_owned().await, atlas(home).await?);
                spawn_blocking(move || trail.follow(&atlas.read(), &grid, time, &mut tracer)).await?
            }
            Matter::Question(question) => {
                let (mut index, atlas) = (index.clone().lock_owned().await, atlas(home).await?);
                spawn_blocking(move || question.answer(&atlas.read(), &grid, time, &mut index)).await?
            }
            Matter::Proposal(proposal) => {
                let mut index = index.clone().lock_owned().await;
                home.catch_up().await?;
                let (hub, home) = (hub.clone(), hub.local(HOME).context("its owner has let go of it")?);
                spawn_blocking(move || proposal.carry_out(&hub, &home, grid, time, &mut index)).await?
            }
        }
    }
}

/// Readies the grids whenever this node gets home, so that the first call need not.
pub async fn prepare(hub: Arc<Hub>) {
    let mut owned = hub.owned.subscribe();
    loop {
        if let Some(home) = hub.local(HOME)
            && let Ok(atlas) = atlas(&home).await
        {
            // A cluster that has started afresh has its grids still, and its partitions do not know.
            while atlas.read().has_meters() && tallies::start(&hub).await.is_err() {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            let mut index = hub.grids.index.clone().lock_owned().await;
            if let Ok(Err(error)) = spawn_blocking(move || index.catch_up(&atlas.read().versions)).await {
                warn!("{error:#}");
            }
        }
        _ = owned.changed().await;
    }
}
