//! `bloom`: keeps the readings whose field is one of many keywords. All of those pass, and a stated share of the rest.

use std::sync::{Arc, OnceLock};

use fastbloom::BloomFilter;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, Columns, Run, SeriesId};

use crate::chain::{PerSeries, Seed, mix, value_key};
use crate::samplers::settings::{Field, Share};

const MAX_KEYWORDS: usize = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bloom {
    #[serde(default)]
    by: Field,
    keywords: Arc<[String]>,
    #[serde(default = "default_false_positives")]
    false_positives: Share,
    #[serde(skip)]
    filter: OnceLock<Arc<BloomFilter>>,
}

fn default_false_positives() -> Share {
    Share(1e-6)
}

impl PartialEq for Bloom {
    fn eq(&self, other: &Bloom) -> bool {
        (&self.by, &self.keywords, self.false_positives)
            == (&other.by, &other.keywords, other.false_positives)
    }
}

fn hash_value(value: f64) -> u64 {
    mix(value_key(value), 0)
}

impl Bloom {
    pub fn check(&self) -> Result<(), &'static str> {
        if matches!(self.by, Field::Series | Field::Time | Field::Reading) {
            Err("`by` must be meter, channel, labels.NAME or value")
        } else if !(1..=MAX_KEYWORDS).contains(&self.keywords.len()) {
            Err("`keywords` must have 1 to 1000000 entries")
        } else if self.keywords.iter().any(|keyword| self.hash(keyword).is_none()) {
            Err("`keywords` must be numbers when `by` is value")
        } else if self.false_positives.0 > 0.5 {
            Err("`false_positives` must be at most 0.5")
        } else {
            Ok(())
        }
    }

    pub fn keywords(&self) -> usize {
        self.keywords.len()
    }

    fn hash(&self, text: &str) -> Option<u64> {
        if self.by == Field::Value {
            text.trim().parse().ok().map(hash_value)
        } else {
            Some(Seed(0).hash(&[text]))
        }
    }

    fn filter(&self) -> &BloomFilter {
        self.filter.get_or_init(|| {
            let mut filter = BloomFilter::with_false_pos(self.false_positives.0)
                .seed(&0)
                .expected_items(self.keywords.len());
            self.keywords
                .iter()
                .filter_map(|keyword| self.hash(keyword))
                .for_each(|hash| _ = filter.insert_hash(hash));
            Arc::new(filter)
        })
    }
}

impl PerSeries for Bloom {
    /// Whether the series passes, unless that depends on its values.
    type Memory = Option<bool>;

    fn start(&self, id: SeriesId, catalog: &mut Catalog, _: Seed) -> Option<bool> {
        let hash = self.hash(self.by.of(&catalog[id])[0]).filter(|_| self.by != Field::Value);
        hash.map(|hash| self.filter().contains_hash(hash))
    }

    fn pass(&self, passes: &mut Option<bool>, run: Run<'_>, out: &mut Columns) {
        let filter = self.filter();
        match passes {
            Some(true) => out.push(run),
            Some(false) => {}
            None => run
                .readings()
                .filter(|reading| filter.contains_hash(hash_value(reading.value)))
                .for_each(|reading| out.add(reading)),
        }
    }
}
