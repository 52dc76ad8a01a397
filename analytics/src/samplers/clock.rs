//! The fleet's time: the median of the latest times of the series that still report, so that no one clock
//! ends a window. Each series votes for the first window that its own clock would leave open.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, Run, SeriesId};

/// A series has stopped reporting once the others have had this many readings each.
const PATIENCE: u64 = 1000;
/// Neighbouring votes are joined up to one part in this many, which leaves at most twice as many entries.
const PARTS: u64 = 256;

/// Windows in order, each with the number of series that vote for it.
pub type Votes = Vec<(i64, u64)>;

/// The series that come through one place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    /// Each one's vote, and the count of readings when it came.
    latest: HashMap<SeriesId, (i64, u64)>,
    taken: u64,
    /// The count of readings when votes were last counted.
    counted: u64,
}

impl Clock {
    #[inline]
    pub fn hear(&mut self, run: &Run<'_>, length: Millis, lateness: Millis) {
        self.taken += run.times.len() as u64;
        let vote = (run.times[run.times.len() - 1] - lateness).div_euclid(length);
        self.latest.insert(run.series, (vote, self.taken));
    }

    /// They are counted only as often as keeps the cost per reading constant.
    pub fn votes(&mut self) -> Option<Votes> {
        let fleet = self.latest.len() as u64;
        if 4 * (self.taken - self.counted) < fleet.max(1) {
            return None;
        }
        self.counted = self.taken;
        let mut votes = BTreeMap::new();
        for &(vote, heard) in self.latest.values() {
            if self.taken - heard <= PATIENCE * fleet {
                *votes.entry(vote).or_default() += 1;
            }
        }
        Some(votes.into_iter().collect())
    }
}

/// Few enough to send. A vote only ever moves to an earlier window, so none ends too soon.
pub fn coarse(mut votes: Votes) -> Votes {
    let most = total(&votes) / PARTS;
    votes.dedup_by(|(_, later), (_, earlier)| {
        let joins = *earlier + *later <= most;
        *earlier += *later * u64::from(joins);
        joins
    });
    votes
}

fn total(votes: &Votes) -> u64 {
    votes.iter().map(|(_, count)| count).sum()
}

/// Decides by the votes of the series that come here, or by those that sites send.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Poll {
    pub own: Clock,
    /// By partition: its votes, and the fleet's count of readings when it last had any.
    sites: BTreeMap<u32, (Votes, u64)>,
    /// How many series voted lately, and the count of readings then. A site may forget its series, and
    /// only some come here. Those that are missing vote to wait.
    turnout: (u64, u64),
}

impl Poll {
    /// The first window that stays open by the series that come here.
    pub fn by_own(&mut self, taken: u64) -> Option<i64> {
        let votes = self.own.votes()?;
        self.decide(&votes, taken)
    }

    /// For a site that had readings.
    pub fn hear_site(&mut self, partition: u32, votes: Option<&Votes>, taken: u64) {
        if self.sites.is_empty() {
            self.turnout = (self.own.latest.len() as u64, taken);
        }
        let (known, heard) = self.sites.entry(partition).or_default();
        votes.into_iter().for_each(|votes| known.clone_from(votes));
        *heard = taken;
    }

    pub fn by_sites(&mut self, taken: u64) -> Option<i64> {
        let fleet: u64 = self.sites.values().map(|(votes, _)| total(votes)).sum();
        let reporting = self.sites.values().filter(|(_, heard)| taken - heard <= PATIENCE * fleet);
        let mut votes: Votes = reporting.flat_map(|(votes, _)| votes).copied().collect();
        votes.sort_unstable();
        self.decide(&votes, taken)
    }

    /// The last window that more than half have reached.
    fn decide(&mut self, votes: &Votes, taken: u64) -> Option<i64> {
        let (cast, (usual, since)) = (total(votes), self.turnout);
        if self.sites.is_empty() || cast >= usual || taken - since > PATIENCE * usual {
            self.turnout = (cast, taken);
        }
        let mut reached = 0;
        votes.iter().rev().find_map(|&(window, count)| {
            reached += count;
            (2 * reached > self.turnout.0).then_some(window)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coarse_votes_are_few_and_put_the_median_a_little_earlier() {
        let votes: Votes = (0..100_000).map(|window| (window, 1 + window as u64 % 3)).collect();
        let few = coarse(votes.clone());
        assert!(few.len() as u64 <= 2 * PARTS + 1 && total(&few) == total(&votes));
        let [exact, rough] = [votes, few].map(|votes| Poll::default().decide(&votes, 0).unwrap());
        assert!((exact - 400..=exact).contains(&rough));
    }
}
