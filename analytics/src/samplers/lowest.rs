//! The items with the lowest tickets. With random tickets, every subset of that size is as likely.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Columns, Reading};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lowest<T> {
    /// In order of arrival, and up to twice as many as are wanted: pruning now and then beats a heap.
    items: Vec<(u64, T)>,
    /// No higher ticket can win any more.
    bar: u64,
}

impl<T> Default for Lowest<T> {
    fn default() -> Self {
        Lowest { items: Vec::new(), bar: u64::MAX }
    }
}

impl<T> Lowest<T> {
    #[inline]
    pub fn bar(&self) -> u64 {
        self.bar
    }

    #[inline]
    pub fn offer(&mut self, size: usize, ticket: u64, item: impl FnOnce() -> T) {
        if ticket <= self.bar {
            self.items.push((ticket, item()));
            if self.items.len() >= 2 * size + 8 {
                self.prune(size);
            }
        }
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
        let mut tickets: Vec<u64> = self.items.iter().map(|(ticket, _)| *ticket).collect();
        let (below, &mut first_loser, _) = tickets.select_nth_unstable(size);
        let mut ties = below.iter().filter(|&&ticket| ticket == first_loser).count();
        self.items.retain(|(ticket, _)| {
            *ticket < first_loser
                || (*ticket == first_loser && ties.checked_sub(1).inspect(|left| ties = *left).is_some())
        });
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
