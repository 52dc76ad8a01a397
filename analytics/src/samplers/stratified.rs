//! `stratified`: a sample of each window that every group has a part in, in proportion to its readings.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Period, Series, sort};

use super::fleet::{Draw, Entry, default_lateness, weighted};
use super::lowest::Lowest;
use super::settings::{Field, Size, Window};
use crate::chain::Seed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stratified {
    size: Size,
    window: Window,
    #[serde(default)]
    pub by: Field,
    #[serde(default = "default_lateness")]
    lateness: Period,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Strata {
    /// By group: its count of readings, and its candidates.
    strata: HashMap<u64, (u64, Lowest<Entry>)>,
    candidates: usize,
}

impl Draw for Stratified {
    type Pool = Strata;

    fn window(&self) -> (Window, Period) {
        (self.window, self.lateness)
    }

    fn group(&self, series: &Series, seed: Seed) -> u64 {
        seed.hash(&self.by.of(series))
    }

    fn open(&self, _: i64) -> Strata {
        Strata::default()
    }

    #[inline]
    fn offer(
        &self,
        pool: &mut Strata,
        group: u64,
        tickets: impl ExactSizeIterator<Item = u64>,
        entry: impl Fn(usize) -> Entry,
    ) {
        let (seen, candidates) = pool.strata.entry(group).or_default();
        *seen += tickets.len() as u64;
        pool.candidates -= candidates.len();
        candidates.reserve(tickets.len().min(self.size.get()));
        tickets
            .enumerate()
            .for_each(|(place, ticket)| candidates.offer(self.size.get(), ticket, || entry(place)));
        pool.candidates += candidates.len();
    }

    fn candidates(pool: &Strata) -> usize {
        pool.candidates
    }

    fn draw(&self, pool: Strata) -> Vec<Entry> {
        let mut strata: Vec<_> = pool.strata.into_iter().collect();
        sort::by_key(&mut strata, |(group, _)| *group);
        let counts: Vec<u64> = strata.iter().map(|(_, (seen, _))| *seen).collect();
        let mut sample = Vec::new();
        for ((_, (seen, mut candidates)), size) in
            strata.into_iter().zip(allocate(self.size.get() as u64, &counts))
        {
            sample.extend(weighted(candidates.draw(size as usize), seen as f64 / size as f64));
        }
        sample
    }
}

/// Shares `size` out in proportion to the counts, by largest remainder, with at least one each.
fn allocate(size: u64, counts: &[u64]) -> Vec<u64> {
    let mut sizes = vec![1; counts.len()];
    let mut by_count: Vec<usize> = (0..counts.len()).collect();
    sort::by_key(&mut by_count, |&stratum| counts[stratum]);
    let mut total: u64 = counts.iter().sum();
    let (mut size, mut rest) = (size.min(total), &mut by_count[..]);
    // Strata too small for a whole place get one, and the others share what is left.
    while let [smallest, ..] = *rest
        && size.saturating_mul(counts[smallest]) < total
    {
        (size, total, rest) = (size.saturating_sub(1), total - counts[smallest], &mut rest[1..]);
    }
    let share = |stratum: usize| u128::from(size) * u128::from(counts[stratum]);
    rest.iter().for_each(|&stratum| sizes[stratum] = (share(stratum) / u128::from(total)) as u64);
    let left = size.saturating_sub(rest.iter().map(|&stratum| sizes[stratum]).sum());
    sort::by_key(rest, |&stratum| std::cmp::Reverse(share(stratum) % u128::from(total)));
    rest.iter().take(left as usize).for_each(|&stratum| sizes[stratum] += 1);
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_go_by_largest_remainder_with_at_least_one_each() {
        assert_eq!(allocate(10, &[53, 26, 21]), [5, 3, 2]);
        assert_eq!(allocate(10, &[1, 2, 600, 397]), [1, 1, 5, 3]);
        assert_eq!(allocate(2, &[5, 5, 5]), [1, 1, 1]);
        assert_eq!(allocate(100, &[3, 4]), [3, 4]);
    }
}
