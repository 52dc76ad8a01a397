//! The half of `bernoulli` that holds the windows, and takes in what sites offer.

use wattmesh_protocol::{Catalog, Columns, Series, SeriesError, SeriesId};

use super::Bernoulli;
use super::protocol::{Call, Refusal, Reply, Share, Tally, Terms};
use crate::Plan;
use crate::chain::Seed;
use crate::samplers::Fleet;
use crate::samplers::fleet::Entry;
use crate::samplers::settings::Window;

/// A call tells the rounds of so many windows, the newest. Sites offer more than is needed for any others.
const MAX_ROUNDS: usize = 1024;

/// One partition's reply, found fit to be taken in.
pub struct Part<'a> {
    partition: u32,
    pub tally: &'a Tally,
    /// The catalog's numbers for the tally's series.
    ids: Vec<SeriesId>,
}

impl Fleet<Bernoulli> {
    pub(crate) fn call(&self, revision: u64, front: Plan, seed: Seed) -> Call {
        let rounds = self.open.iter().rev().map(|(window, (_, pool))| (*window, pool.round));
        Call {
            terms: Terms { revision, front, sampler: self.settings.clone(), seed },
            taken: self.taken,
            rounds: rounds.filter(|(_, round)| *round > 0).take(MAX_ROUNDS).collect(),
        }
    }

    /// Picks one reply for each share, and adds the series of their offers to the catalog.
    pub(crate) fn pick<'a>(
        &self,
        revision: u64,
        step: &[Share],
        replies: &'a [Reply],
        catalog: &mut Catalog,
    ) -> Result<Vec<Part<'a>>, Refusal> {
        let mut parts = Vec::new();
        for share @ &Share { partition, .. } in step.iter().filter(|share| !share.offsets.is_empty()) {
            let answers = replies.iter().filter(|reply| reply.revision == revision && reply.share == *share);
            let mut tallies = answers.map(|reply| reply.tally.as_ref());
            let tally = (tallies.find(|tally| tally.ok().is_none_or(|tally| self.can_take(tally))))
                .ok_or(Refusal::Unanswered { partition })?
                .map_err(|&offset| Refusal::TooLarge { partition, offset })?;
            parts.push(Part { partition, tally, ids: Vec::new() });
        }
        if let Window::Readings(length) = self.settings.window {
            let (readings, room) =
                (parts.iter().map(|part| part.tally.seen()).sum(), length - self.taken % length);
            if readings > room {
                return Err(Refusal::NoRoom { readings, room });
            }
        }
        for Part { tally, ids, .. } in &mut parts {
            *ids = tally.series.iter().map(|series| intern(series, catalog)).collect::<Result<_, _>>()?;
        }
        Ok(parts)
    }

    /// An earlier round than the window's is harmless. A later one, from before the window was ended or the
    /// coordinator went back to a checkpoint, may have left out a reading that belongs in the sample.
    fn can_take(&self, tally: &Tally) -> bool {
        tally.pools.iter().all(|(window, (round, pool))| {
            let is_past =
                matches!(self.settings.window, Window::Readings(length) if *window != (self.taken / length) as i64);
            !is_past
                && *round <= self.open.get(window).map_or(0, |(_, own)| own.round)
                && pool.candidates.iter().all(|(_, entry)| entry.series.index() < tally.series.len())
        })
    }

    /// Adds to `out` the samples of the windows that this ends. The parts' series must be enlisted.
    pub(crate) fn gather(&mut self, parts: &[Part<'_>], out: &mut Columns) {
        for Part { partition, tally, ids } in parts.iter().filter(|part| !part.tally.pools.is_empty()) {
            for (&window, (_, offered)) in &tally.pools {
                self.fill(window, offered.seen, |settings, members, pool| {
                    pool.absorb(settings.size.get(), offered, |entry| {
                        let series = ids[entry.series.index()];
                        let before = members[series.index()].as_ref().map_or(0, |member| member.seen);
                        Entry { series, number: before + entry.number, ..entry }
                    });
                });
            }
            // A site numbers its readings across its series, so each one's next must come after all of them.
            let seen = tally.seen();
            ids.iter()
                .for_each(|id| self.members[id.index()].iter_mut().for_each(|member| member.seen += seen));
            self.poll.hear_site(*partition, tally.votes.as_ref(), self.taken);
        }
        let first_open = match self.settings.window {
            Window::Readings(length) => (self.taken / length) as i64,
            Window::Time(_) => self.poll.by_sites(self.taken).unwrap_or(i64::MIN),
        };
        self.close_before(first_open, out);
    }
}

fn intern(series: &Series, catalog: &mut Catalog) -> Result<SeriesId, SeriesError> {
    let id = catalog.intern(series.clone())?;
    catalog[id].thinned |= series.thinned;
    Ok(id)
}
