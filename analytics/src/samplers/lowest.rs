//! The items with the lowest tickets. With random tickets, every subset of that size is as likely.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Columns, Reading};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lowest<T> {
    /// In order of arrival, and more than are wanted: pruning now and then beats a heap.
    items: Vec<(u64, T)>,
    /// No higher ticket can win any more.
    bar: u64,
    #[serde(skip)]
    tickets: Vec<u64>,
}

impl<T> Default for Lowest<T> {
    fn default() -> Self {
        Lowest { items: Vec::new(), bar: u64::MAX, tickets: Vec::new() }
    }
}

impl<T: Copy> Lowest<T> {
    #[inline]
    pub fn bar(&self) -> u64 {
        self.bar
    }

    #[inline]
    pub fn offer(&mut self, size: usize, ticket: u64, item: impl FnOnce() -> T) {
        if ticket <= self.bar {
            self.items.push((ticket, item()));
            if self.items.len() >= size + size.max(24) {
                self.prune(size);
            }
        }
    }

    pub fn reserve(&mut self, more: usize) {
        self.items.reserve(more);
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Takes the winners out, in order of arrival, and starts afresh.
    pub fn draw(&mut self, size: usize) -> impl ExactSizeIterator<Item = T> {
        self.prune(size);
        self.bar = u64::MAX;
        self.items.drain(..).map(|(_, item)| item)
    }

    fn prune(&mut self, size: usize) {
        if self.items.len() <= size {
            return;
        }
        self.tickets.clear();
        self.tickets.extend(self.items.iter().map(|(ticket, _)| *ticket));
        let first_loser = *self.tickets.select_nth_unstable(size).1;
        let mut ties = self.tickets[..size].iter().filter(|&&ticket| ticket == first_loser).count();
        // Who wins is a coin toss, so this moves every item rather than branch.
        let mut kept = 0;
        for index in 0..self.items.len() {
            let item @ (ticket, _) = self.items[index];
            let wins_a_tie = ticket == first_loser && ties > 0;
            self.items[kept] = item;
            kept += usize::from((ticket < first_loser) | wins_a_tie);
            ties -= usize::from(wins_a_tie);
        }
        self.items.truncate(kept);
        self.bar = first_loser;
    }
}

impl Lowest<Reading> {
    /// Adds the winners to `out`, weighted to stand for all that were `seen`.
    pub fn draw_for(&mut self, size: usize, seen: u64, out: &mut Columns) {
        let winners = self.draw(size);
        let factor = seen as f64 / winners.len() as f64;
        winners.for_each(|reading| out.add(reading.times(factor)));
    }
}
