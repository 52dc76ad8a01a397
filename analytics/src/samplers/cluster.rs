//! `cluster`: every reading of a few groups, drawn afresh for each window.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Period, Series};

use super::fleet::{Draw, Entry, default_lateness, weighted};
use super::settings::{Field, Size, Window};
use crate::chain::{Seed, mix};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    clusters: Size,
    window: Window,
    #[serde(default)]
    pub by: Field,
    #[serde(default = "default_lateness")]
    lateness: Period,
}

/// Groups are known by their hash, salted with the window.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Clusters {
    salt: u64,
    seen: HashSet<u64>,
    /// The groups with the lowest hashes so far.
    chosen: BTreeMap<u64, Vec<Entry>>,
    candidates: usize,
}

impl Draw for Cluster {
    type Pool = Clusters;

    fn window(&self) -> (Window, Period) {
        (self.window, self.lateness)
    }

    fn group(&self, series: &Series, seed: Seed) -> u64 {
        seed.hash(&self.by.of(series))
    }

    fn open(&self, window: i64) -> Clusters {
        Clusters { salt: window as u64, ..Clusters::default() }
    }

    #[inline]
    fn offer(
        &self,
        pool: &mut Clusters,
        group: u64,
        tickets: impl ExactSizeIterator<Item = u64>,
        entry: impl Fn(usize) -> Entry,
    ) {
        let hash = mix(group, pool.salt);
        if pool.seen.insert(hash) {
            pool.chosen.insert(hash, Vec::new());
            if pool.chosen.len() > self.clusters.get() {
                pool.candidates -= pool.chosen.pop_last().map_or(0, |(_, displaced)| displaced.len());
            }
        }
        if let Some(entries) = pool.chosen.get_mut(&hash) {
            entries.extend((0..tickets.len()).map(entry));
            pool.candidates += tickets.len();
        }
    }

    fn candidates(pool: &Clusters) -> usize {
        pool.candidates + pool.seen.len()
    }

    fn draw(&self, pool: Clusters) -> Vec<Entry> {
        let factor = pool.seen.len() as f64 / pool.chosen.len() as f64;
        weighted(pool.chosen.into_values().flatten(), factor).collect()
    }
}
