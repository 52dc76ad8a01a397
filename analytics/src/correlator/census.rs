//! How many meters there are, and how many of them were low in each hour.
//!
//! It only adds up, so the order in which series report does not matter.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, Millis, SeriesId};

use crate::Vote;

/// How many hours and days are remembered: backlogs further apart than this are not compared.
const HOURS: usize = 10 * 366 * 24;
/// Fewer meters than this are no fleet.
pub const FLEET: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Census {
    meters: HashMap<Arc<str>, Meter>,
    group_sizes: HashMap<Arc<str>, usize>,
    present_by_day: BTreeMap<i64, u32>,
    low_by_hour: BTreeMap<i64, u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Meter {
    group: Arc<str>,
    /// The first of its series to vote. A meter has one vote, however many channels it has.
    voter: Option<SeriesId>,
}

impl Census {
    pub fn enlist(&mut self, meter: &Arc<str>, group: &Arc<str>) {
        self.meters.entry(meter.clone()).or_insert_with(|| {
            *self.group_sizes.entry(group.clone()).or_default() += 1;
            Meter { group: group.clone(), voter: None }
        });
    }

    /// The meter's group, and the number of meters in it.
    pub fn group(&self, meter: &str) -> Option<(&Arc<str>, usize)> {
        let group = &self.meters.get(meter)?.group;
        Some((group, *self.group_sizes.get(group)?))
    }

    pub fn count(&mut self, id: SeriesId, meter: &str, vote: Vote) {
        if self.meters.get_mut(meter).is_none_or(|meter| *meter.voter.get_or_insert(id) != id) {
            return;
        }
        let (tally, slot) = match vote {
            Vote::Present(time) => (&mut self.present_by_day, time.div_euclid(DAY)),
            Vote::Low(time) => (&mut self.low_by_hour, time.div_euclid(HOUR)),
        };
        *tally.entry(slot).or_default() += 1;
        if tally.len() > HOURS {
            tally.pop_first();
        }
    }

    /// Whether more than one meter has reported on the day that [`is_low`](Self::is_low) would look at, or later.
    pub fn has_reached(&self, time: Millis) -> bool {
        let day = (time - 3 * HOUR).div_euclid(DAY);
        self.present_by_day.range(day..).any(|(_, &present)| present > 1)
    }

    /// Whether at least this share of the fleet was low just before `time`. The hour looked at is
    /// one that every meter has had the time to finish.
    pub fn is_low(&self, time: Millis, share: f64) -> bool {
        let low = self.low_by_hour.get(&(time.div_euclid(HOUR) - 3)).copied().unwrap_or(0);
        let present = self.present_by_day.get(&(time - 3 * HOUR).div_euclid(DAY)).copied().unwrap_or(0);
        low as usize >= FLEET && f64::from(low) >= share * f64::from(present)
    }
}
