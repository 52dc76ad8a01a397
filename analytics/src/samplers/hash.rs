//! `hash`: keeps the readings whose field hashes below a threshold, so a key is always kept or never.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, SeriesId};

use super::settings::{Field, Share};
use crate::chain::{PerSeries, Seed, mix, value_key};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hash {
    rate: Share,
    #[serde(default)]
    by: Field,
}

impl PerSeries for Hash {
    /// The hash of the field's part that the series settles.
    type Memory = u64;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, seed: Seed) -> u64 {
        seed.hash(&self.by.of(&catalog[id]))
    }

    fn pass(&self, &mut salt: &mut u64, run: Run<'_>, out: &mut Columns) {
        let (threshold, weight) = ((self.rate.0 * u64::MAX as f64) as u64, 1.0 / self.rate.0);
        let mut keep = |index| out.add(run.get(index).times(weight));
        let indexes = 0..run.times.len();
        match self.by {
            Field::Time | Field::Reading => {
                indexes.filter(|&at| mix(run.times[at] as u64, salt) <= threshold).for_each(keep)
            }
            Field::Value => {
                indexes.filter(|&at| mix(value_key(run.values[at]), salt) <= threshold).for_each(keep)
            }
            _ if salt <= threshold => indexes.for_each(&mut keep),
            _ => {}
        }
    }
}
