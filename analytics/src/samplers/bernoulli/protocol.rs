//! Binary Bernoulli sampling of one window across many sites, as state machines with no I/O.
//!
//! Each item has a random ticket, and its level is the ticket's count of leading zeros. In round j a
//! site offers only items of level j or more. The coordinator starts the next round once it has enough
//! items above level j, so n items at k sites cost O((k + size) · log n) messages.
//!
//! Messages may be late, repeated or out of order, and a [`Round`] may be lost: that costs messages,
//! never uniformity. Each [`Offer`] and [`End`] must arrive in the end.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer<T> {
    window: i64,
    site: usize,
    sequence: u64,
    ticket: u64,
    item: T,
}

/// From the coordinator to every site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    window: i64,
    number: u32,
}

/// A site's last word on a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    window: i64,
    site: usize,
    offers: u64,
    seen: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    so_far: End,
    round: u32,
}

impl Site {
    /// Sites are numbered from zero.
    pub fn new(window: i64, site: usize) -> Site {
        Site { so_far: End { window, site, offers: 0, seen: 0 }, round: 0 }
    }

    /// `ticket` must be uniformly random.
    #[inline]
    pub fn see<T>(&mut self, ticket: u64, item: impl FnOnce() -> T) -> Option<Offer<T>> {
        self.so_far.seen += 1;
        (ticket.leading_zeros() >= self.round).then(|| {
            let End { window, site, offers: sequence, .. } = self.so_far;
            self.so_far.offers += 1;
            Offer { window, site, sequence, ticket, item: item() }
        })
    }

    pub fn hear(&mut self, round: Round) {
        if round.window == self.so_far.window {
            self.round = self.round.max(round.number);
        }
    }

    pub fn end(self) -> End {
        self.so_far
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Coordinator<T> {
    round: Round,
    size: usize,
    /// Items of this round's level or more, and how many are above it.
    candidates: Vec<(u64, T)>,
    above: usize,
    sites: Vec<Inbox>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Inbox {
    /// All offers before this one have come, and so have those `ahead`.
    next: u64,
    ahead: BTreeSet<u64>,
    end: Option<End>,
}

impl Inbox {
    #[inline]
    fn is_new(&mut self, sequence: u64) -> bool {
        if sequence != self.next {
            return sequence > self.next && self.ahead.insert(sequence);
        }
        self.next += 1;
        while self.ahead.remove(&self.next) {
            self.next += 1;
        }
        true
    }
}

impl<T> Coordinator<T> {
    pub fn new(window: i64, size: usize, sites: usize) -> Self {
        let sites = vec![Inbox::default(); sites];
        Coordinator { round: Round { window, number: 0 }, size, candidates: Vec::new(), above: 0, sites }
    }

    /// Returns the round to announce, if this offer began one.
    pub fn take(&mut self, Offer { window, site, sequence, ticket, item }: Offer<T>) -> Option<Round> {
        let inbox = self.sites.get_mut(site).filter(|_| window == self.round.window)?;
        let before = self.round;
        if !inbox.is_new(sequence) || ticket.leading_zeros() < before.number {
            return None;
        }
        self.above += usize::from(ticket.leading_zeros() > before.number);
        self.candidates.push((ticket, item));
        while self.above >= self.size {
            self.round.number += 1;
            let number = self.round.number;
            self.candidates.retain(|(ticket, _)| ticket.leading_zeros() >= number);
            self.above = self.candidates.iter().filter(|(ticket, _)| ticket.leading_zeros() > number).count();
        }
        (self.round != before).then_some(self.round)
    }

    pub fn end(&mut self, end: End) {
        if let Some(inbox) = self.sites.get_mut(end.site).filter(|_| end.window == self.round.window) {
            inbox.end = Some(end);
        }
    }

    /// Whether every site has ended and all its offers have come. Only then is the sample uniform.
    pub fn is_complete(&self) -> bool {
        self.sites.iter().all(|inbox| inbox.end.is_some_and(|end| end.offers == inbox.next))
    }

    pub fn candidates(&self) -> usize {
        self.candidates.len()
    }

    /// The sample, and the number of items that it was drawn from. The tickets' remaining bits make the
    /// last draw, so the sample does not depend on the order of the messages.
    pub fn draw(mut self) -> (Vec<T>, u64) {
        if self.candidates.len() > self.size {
            self.candidates.select_nth_unstable_by_key(self.size, |(ticket, _)| *ticket);
            self.candidates.truncate(self.size);
        }
        let seen = self.sites.iter().filter_map(|inbox| inbox.end).map(|end| end.seen).sum();
        (self.candidates.into_iter().map(|(_, item)| item).collect(), seen)
    }
}
