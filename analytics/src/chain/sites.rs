//! A chain whose first stages run at sites.

use wattmesh_protocol::{Catalog, Columns};

use super::{Chain, Counts, Supply, Work};
use crate::Plan;
use crate::samplers::bernoulli::{Call, Refusal, Reply, Share};

impl Chain {
    pub fn call(&self, revision: u64, front: Plan) -> Option<Call> {
        let (fleet, seed) = self.links.iter().find_map(|link| match &link.work {
            Work::Bernoulli(fleet) => Some((fleet, link.seed)),
            _ => None,
        })?;
        Some(fleet.call(revision, front, seed))
    }

    /// At a site: each stage's counts since the last time.
    pub fn take_counts(&mut self) -> Vec<Counts> {
        self.links.iter_mut().map(|link| std::mem::take(&mut link.counts)).collect()
    }

    /// Fills `out`, which is empty. Says how many readings were in the source, and how many were left out for good.
    pub fn gather(
        &mut self,
        revision: u64,
        step: &[Share],
        replies: &[Reply],
        catalog: &mut Catalog,
        out: &mut Columns,
    ) -> Result<(u64, u64), Refusal> {
        let (place, fleet) = self.bernoulli().ok_or(Refusal::Central)?;
        let parts = fleet.pick(revision, step, replies, catalog)?;
        let (mut taken, mut seen, mut dropped) = (0, 0, 0);
        for tally in parts.iter().map(|part| part.tally) {
            (taken, seen) = (taken + tally.taken, seen + tally.seen());
            for (link, counts) in self.links[..place].iter_mut().zip(&tally.counts) {
                dropped += link.count(counts.taken, counts.passed);
            }
        }
        self.ask_for_samples();
        let link = &mut self.links[place];
        link.enlist(catalog);
        if let Work::Bernoulli(fleet) = &mut link.work {
            fleet.gather(&parts, out);
        }
        dropped += link.count(seen, out.len() as u64);
        self.mark_thinned(catalog);
        self.collect_samples(catalog);
        Ok((taken, dropped as u64 + self.run(place + 1, catalog, Some(Supply::Live), out)))
    }
}
