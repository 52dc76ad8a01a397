//! Traces through all that conducts.
//!
//! Edges have no direction, and switching changes which way power flows. So each trace searches for a source, and
//! first tries the steps that lower a node's rank. That leads straight there wherever the grid is as it was ranked.

use crate::{Kind, Moment, Node};

/// Keep one for many traces: it has a mark for each node, which no trace needs to clear.
#[derive(Debug, Default)]
pub struct Tracer {
    /// By node: the last search that found it.
    marks: Vec<u32>,
    search: u32,
    found: Vec<Node>,
    /// For each of those: the place of the one that it was found from.
    parents: Vec<u32>,
    /// Places to go on from before any others.
    promising: Vec<u32>,
}

/// An element, and all that has no way to a source but through it.
pub struct Below<'a> {
    /// The element comes first, and each other after its parent.
    pub nodes: &'a [Node],
    pub parents: &'a [u32],
    /// How many ways lead from the element to a source, counting itself if it is one.
    pub feeds: usize,
}

impl Tracer {
    /// One way from the element to a source, with both. It is empty if there is none.
    pub fn upstream(&mut self, grid: Moment<'_>, from: Node) -> Vec<Node> {
        self.begin(grid, from);
        let source = if grid.is_source(from) { Some(0) } else { self.seek(grid, 0, self.search) };
        let places =
            std::iter::successors(source, |&place| (place > 0).then(|| self.parents[place] as usize));
        let mut way: Vec<_> = places.map(|place| self.found[place]).collect();
        way.reverse();
        way
    }

    pub fn is_energised(&mut self, grid: Moment<'_>, node: Node) -> bool {
        grid.conducts(node) && !self.upstream(grid, node).is_empty()
    }

    /// What loses its supply without the element, or gains one if it is open and were closed.
    pub fn downstream(&mut self, grid: Moment<'_>, from: Node) -> Below<'_> {
        self.begin(grid, from);
        let (first, mut branches, mut are_fed) = (self.search, Vec::new(), vec![false]);
        let mut feeds = usize::from(grid.kind(from) == Some(Kind::Source));
        grid.step(from, |next, kind| branches.push((next, kind)));
        for (branch, kind) in branches {
            if let Some(search) = self.marks[branch.0 as usize].checked_sub(first) {
                feeds += usize::from(are_fed[search as usize]);
                continue;
            }
            let start = self.found.len();
            self.search += 1;
            self.note(branch, 0);
            let is_fed = kind == Kind::Source || self.seek(grid, start, first).is_some();
            are_fed.push(is_fed);
            if is_fed {
                feeds += 1;
                self.keep(start);
            }
        }
        if feeds == 0 {
            self.keep(1);
        }
        Below { nodes: &self.found, parents: &self.parents, feeds }
    }

    fn begin(&mut self, grid: Moment<'_>, from: Node) {
        if self.search > u32::MAX / 2 {
            *self = Tracer::default();
        }
        self.marks.resize(self.marks.len().max(grid.network.nodes().len()), 0);
        self.search += 1;
        self.keep(0);
        self.note(from, 0);
    }

    fn keep(&mut self, count: usize) {
        self.found.truncate(count);
        self.parents.truncate(count);
    }

    #[inline]
    fn note(&mut self, node: Node, parent: usize) {
        self.marks[node.0 as usize] = self.search;
        self.found.push(node);
        self.parents.push(parent as u32);
    }

    /// Spreads from the last node found, and gives the place of the first that is known to be fed: a source, or a
    /// neighbour of what a search after `first` has found. Such a search cannot have run dry, or it would have come here.
    fn seek(&mut self, grid: Moment<'_>, start: usize, first: u32) -> Option<usize> {
        let (mut waiting, mut fed) = (start.., None);
        self.promising.clear();
        while fed.is_none() {
            let place = self.promising.pop().map(|place| place as usize).or_else(|| waiting.next())?;
            let node = *self.found.get(place)?;
            let rank = grid.rank(node);
            grid.step(node, |next, kind| {
                let mark = self.marks[next.0 as usize];
                if mark < first {
                    if kind == Kind::Source {
                        fed = Some(self.found.len());
                    } else if grid.rank(next) < rank {
                        self.promising.push(self.found.len() as u32);
                    }
                    self.note(next, place);
                } else if mark != first && mark != self.search {
                    fed = Some(place);
                }
            });
        }
        fed
    }
}
