//! Which partition has what.
//!
//! The **home** partition has what concerns the whole fleet: the correlator, the alerts, the agents'
//! liveness and the plans. On a single node it has the readings too. A cluster keeps those in others.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Key;

pub const HOME: u8 = 0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The partitions beside home, at most one for each key. A single node has none.
    pub others: u8,
}

impl Layout {
    pub fn is_single(self) -> bool {
        self.others == 0
    }

    pub fn all(self) -> RangeInclusive<u8> {
        HOME..=self.others
    }

    pub fn with_readings(self) -> RangeInclusive<u8> {
        self.others.min(1)..=self.others
    }

    /// Each has a run of keys, so the partitions in order give a frame's batches in order.
    pub fn of_key(self, key: Key) -> u8 {
        let share = usize::from(key.0) % Key::COUNT * usize::from(self.others) / Key::COUNT;
        self.others.min(1) + share as u8
    }

    /// Whose owner runs the plan that this change created. Plans take turns.
    pub fn of_plan(self, born: u64) -> u8 {
        (born % (u64::from(self.others) + 1)) as u8
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionSet(u128);

impl PartitionSet {
    pub const LAST: u8 = Key::COUNT as u8;

    pub fn has(self, partition: u8) -> bool {
        self.0 >> partition & 1 == 1
    }

    pub fn with(self, other: PartitionSet) -> PartitionSet {
        PartitionSet(self.0 | other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        (0..u128::BITS - self.0.leading_zeros()).map(|number| number as u8).filter(move |&one| self.has(one))
    }
}

impl FromIterator<u8> for PartitionSet {
    fn from_iter<I: IntoIterator<Item = u8>>(partitions: I) -> Self {
        PartitionSet(partitions.into_iter().fold(0, |set, partition| set | 1 << partition))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_for_readings_has_a_run_of_keys() {
        for layout in (0..=Key::COUNT as u8).map(|others| Layout { others }) {
            let owners: Vec<_> = (0..Key::COUNT as u8).map(|key| layout.of_key(Key(key))).collect();
            assert!(owners.is_sorted());
            assert!(PartitionSet::from_iter(owners).iter().eq(layout.with_readings()));
        }
    }
}
