//! One window's candidates, at a site or at the coordinator.
//!
//! Each reading has a random ticket, and its level is the ticket's count of leading zeros. Round j takes
//! only readings of level j or more, and the next begins once enough are above that. The sample is the
//! lowest tickets, so it does not depend on where they were seen, or in what order.

use serde::{Deserialize, Serialize};

use crate::samplers::fleet::Entry;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub round: u32,
    pub seen: u64,
    /// Whether an earlier sampler had weighted any that were seen.
    pub is_weighted: bool,
    /// With their tickets.
    pub candidates: Vec<(u64, Entry)>,
    /// Candidates above this round's level.
    above: usize,
}

impl Pool {
    pub fn in_round(round: u32) -> Pool {
        Pool { round, ..Pool::default() }
    }

    /// `tickets` must be uniformly random.
    #[inline]
    pub fn see(
        &mut self,
        size: usize,
        tickets: impl ExactSizeIterator<Item = u64>,
        entry: impl Fn(usize) -> Entry,
    ) {
        self.seen += tickets.len() as u64;
        for (place, ticket) in tickets.enumerate() {
            if ticket.leading_zeros() >= self.round {
                self.add(size, ticket, entry(place));
            }
        }
    }

    #[inline]
    pub fn note_weights(&mut self, weights: &[f64]) {
        self.is_weighted = self.is_weighted || weights.iter().any(|&weight| weight != 1.0);
    }

    /// Takes in a site's pool, which must have begun in this round or an earlier one.
    pub fn absorb(&mut self, size: usize, site: &Pool, mut adopt: impl FnMut(Entry) -> Entry) {
        self.seen += site.seen;
        self.is_weighted |= site.is_weighted;
        for &(ticket, entry) in &site.candidates {
            if ticket.leading_zeros() >= self.round {
                self.add(size, ticket, adopt(entry));
            }
        }
    }

    /// Keeps only those that the sample would have if the window ended now.
    pub fn thin(&mut self, size: usize) {
        if self.candidates.len() > size {
            self.candidates.select_nth_unstable_by_key(size, |(ticket, _)| *ticket);
            self.candidates.truncate(size);
            self.count_above();
        }
    }

    fn add(&mut self, size: usize, ticket: u64, entry: Entry) {
        self.above += usize::from(ticket.leading_zeros() > self.round);
        self.candidates.push((ticket, entry));
        while self.above >= size {
            self.round += 1;
            self.candidates.retain(|(ticket, _)| ticket.leading_zeros() >= self.round);
            self.count_above();
        }
    }

    fn count_above(&mut self) {
        self.above = self.candidates.iter().filter(|(ticket, _)| ticket.leading_zeros() > self.round).count();
    }
}
