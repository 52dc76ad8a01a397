//! `bernoulli`: one uniform sample of a fixed size from all series in each window, by binary Bernoulli sampling.
//!
//! In a cluster the readings stay where they are stored, and the sample is drawn in steps:
//!
//! 1. The coordinator cuts a [`Share`] from each partition's log, and sends each one's site a [`Call`].
//! 2. The [`Site`] reads its share, and sends a [`Reply`] with the few readings that may be in a sample.
//! 3. The coordinator [gathers](crate::Pipeline::gather) all replies at once.
//!
//! Only the coordinator has state that must last. Calls and replies may be late, lost or repeated: that
//! costs messages, never uniformity.

mod coordinator;
mod pool;
mod protocol;
mod sample;
mod site;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Period;

pub(crate) use self::pool::Pool;
pub use self::protocol::{Call, MAX_REPLY_BYTES, Refusal, Reply, Share};
pub use self::sample::{Drawn, Sample, Span};
pub use self::site::{Answer, Site};
use super::fleet::{Draw, Entry, default_lateness, weighted};
use super::settings::{Size, Window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bernoulli {
    size: Size,
    window: Window,
    #[serde(default = "default_lateness")]
    lateness: Period,
}

impl Draw for Bernoulli {
    type Pool = Pool;

    fn window(&self) -> (Window, Period) {
        (self.window, self.lateness)
    }

    fn open(&self, _: i64) -> Pool {
        Pool::default()
    }

    #[inline]
    fn offer(
        &self,
        pool: &mut Pool,
        _: u64,
        tickets: impl ExactSizeIterator<Item = u64>,
        entry: impl Fn(usize) -> Entry,
    ) {
        pool.see(self.size.get(), tickets, entry);
    }

    #[inline]
    fn note_weights(pool: &mut Pool, weights: &[f64]) {
        pool.note_weights(weights);
    }

    fn candidates(pool: &Pool) -> usize {
        pool.candidates.len()
    }

    fn draw(&self, mut pool: Pool) -> Vec<Entry> {
        pool.thin(self.size.get());
        let factor = pool.seen as f64 / pool.candidates.len() as f64;
        weighted(pool.candidates.into_iter().map(|(_, entry)| entry), factor).collect()
    }
}
