//! What a coordinator and its sites say to each other.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Series, SeriesError};

use super::Bernoulli;
use super::pool::Pool;
use crate::Plan;
use crate::chain::{Counts, Seed};
use crate::samplers::clock::Votes;
use crate::samplers::settings::Window;

/// No reply is longer in postcard.
pub const MAX_REPLY_BYTES: usize = 8 << 20;

/// One site's part of a step. Each offset holds at most one batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub partition: u32,
    pub offsets: Range<u64>,
}

/// The part of a plan that sites run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// How often the pipeline's plan has been set.
    pub revision: u64,
    /// All that comes before the sampler.
    pub front: Plan,
    pub sampler: Bernoulli,
    pub seed: Seed,
}

/// From the coordinator, the same to every site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub(super) terms: Terms,
    /// Readings that the sampler has taken, which place a window that is counted in readings.
    pub(super) taken: u64,
    /// By window. Any other is in round zero.
    pub(super) rounds: BTreeMap<i64, u32>,
}

impl Call {
    /// The most stored readings that this step may have, over all its shares.
    pub fn room(&self) -> u64 {
        match self.terms.sampler.window {
            Window::Readings(length) => length - self.taken % length,
            Window::Time(_) => u64::MAX,
        }
    }
}

/// A site's offers and its last word on a share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub(super) revision: u64,
    pub(super) share: Share,
    /// Or the offset of the first batch that did not fit.
    pub(super) tally: Result<Tally, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Readings in the plan's source.
    pub(crate) taken: u64,
    /// Of each filter before the sampler.
    pub(crate) counts: Vec<Counts>,
    /// By window, with the round that it began in.
    pub(super) pools: BTreeMap<i64, (u32, Pool)>,
    /// Those of the offers, which number them by their place here.
    pub(super) series: Vec<Series>,
    /// `None` while the last ones stand.
    pub(super) votes: Option<Votes>,
}

impl Tally {
    /// Readings that reached the sampler.
    pub(crate) fn seen(&self) -> u64 {
        self.pools.values().map(|(_, pool)| pool.seen).sum()
    }
}

impl Reply {
    /// The readings in it.
    pub fn offers(&self) -> usize {
        self.tally.iter().flat_map(|tally| tally.pools.values()).map(|(_, pool)| pool.candidates.len()).sum()
    }
}

/// Why a step was not taken in. The pipeline is as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the plan cannot run at sites")]
    Central,
    #[error("partition {partition} has been taken in up to offset {offset} already")]
    Taken { partition: u32, offset: u64 },
    /// Make a new call.
    #[error("no reply from partition {partition} answers this step")]
    Unanswered { partition: u32 },
    /// Cut the step so that this share ends at `offset` or before.
    #[error("partition {partition} has too much for one reply, from offset {offset} on")]
    TooLarge { partition: u32, offset: u64 },
    #[error("the step has {readings} readings, and the window has room for {room}")]
    NoRoom { readings: u64, room: u64 },
    #[error(transparent)]
    Series(#[from] SeriesError),
}
