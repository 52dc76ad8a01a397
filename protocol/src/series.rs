//! Series, and the catalog that gives each a small number.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A series' place in one [`Catalog`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SeriesId(pub u32);

impl SeriesId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SeriesKind {
    /// A level at an instant, such as power or temperature.
    #[default]
    Gauge,
    /// A running total, such as an energy register.
    Counter,
    /// What was used during one interval.
    Amount,
}

/// One channel of one meter. The unit is part of its identity, so watts never mix with kilowatts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Series {
    pub meter: Arc<str>,
    pub channel: Arc<str>,
    /// Empty when unknown.
    pub unit: Arc<str>,
    pub kind: SeriesKind,
    pub labels: Vec<(String, String)>,
    /// A stage leaves readings out, so gaps and repeats say nothing about the meter.
    pub thinned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SeriesError {
    #[error("the {0} is empty")]
    Empty(&'static str),
    #[error("the {0} is longer than {max} bytes", max = Series::MAX_NAME)]
    TooLong(&'static str),
    #[error("the {0} holds a control character")]
    Control(&'static str),
    #[error("a series has at most {} labels", Series::MAX_LABELS)]
    TooManyLabels,
    #[error("the limit of {0} series is reached")]
    CatalogFull(usize),
}

impl Series {
    pub const MAX_NAME: usize = 200;
    pub const MAX_LABELS: usize = 16;
    /// The label of a series that a stage made, with the channel that it came from.
    pub const DERIVED_FROM: &str = "derived_from";
    /// The label of a series whose device sends a value only when it changes.
    pub const ON_CHANGE: (&str, &str) = ("reports", "on_change");

    pub fn new(meter: &str, channel: &str, unit: &str, kind: SeriesKind) -> Self {
        Series { meter: meter.into(), channel: channel.into(), unit: unit.into(), kind, ..Series::default() }
    }

    /// What tells it from any other series, in the order that they are sorted by.
    #[inline]
    pub fn identity(&self) -> [&str; 3] {
        [&self.meter, &self.channel, &self.unit]
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn reports_on_change(&self) -> bool {
        self.label(Self::ON_CHANGE.0) == Some(Self::ON_CHANGE.1)
    }

    pub fn check(&self) -> Result<(), SeriesError> {
        check_name("meter name", &self.meter)?;
        check_name("channel name", &self.channel)?;
        check_text("unit", &self.unit)?;
        Series::check_labels(&self.labels)
    }

    pub fn check_labels(labels: &[(String, String)]) -> Result<(), SeriesError> {
        if labels.len() > Self::MAX_LABELS {
            return Err(SeriesError::TooManyLabels);
        }
        labels.iter().try_for_each(|(key, value)| check_name("label", key).and(check_text("label", value)))
    }
}

pub(crate) fn check_name(what: &'static str, name: &str) -> Result<(), SeriesError> {
    if name.is_empty() { Err(SeriesError::Empty(what)) } else { check_text(what, name) }
}

pub(crate) fn check_text(what: &'static str, text: &str) -> Result<(), SeriesError> {
    if text.len() > Series::MAX_NAME {
        Err(SeriesError::TooLong(what))
    } else if text.contains(char::is_control) {
        Err(SeriesError::Control(what))
    } else {
        Ok(())
    }
}

/// Every series that a process has met, numbered from zero in order of first sight.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<Series>")]
pub struct Catalog {
    series: Vec<Series>,
    /// Numbers alone, since a map would hold each series' names a second time.
    ids: HashTable<SeriesId>,
    hasher: RandomState,
    limit: usize,
    edits: u64,
}

impl Catalog {
    pub const DEFAULT_LIMIT: usize = 20_000_000;

    /// Refuses new series past `limit`, so that a column mistaken for meter names cannot fill memory.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// The series' number. A known series takes on the kind and labels given here.
    pub fn intern(&mut self, series: Series) -> Result<SeriesId, SeriesError> {
        series.check()?;
        if let Some(id) = self.find(&series) {
            if (self[id].kind, &self[id].labels) != (series.kind, &series.labels) {
                (self[id].kind, self[id].labels) = (series.kind, series.labels);
            }
            return Ok(id);
        }
        if self.len() >= self.limit {
            return Err(SeriesError::CatalogFull(self.limit));
        }
        Ok(self.add(series))
    }

    fn add(&mut self, mut new: Series) -> SeriesId {
        let Catalog { series, ids, hasher, .. } = self;
        // Neighbours mostly differ in one name, and share the others' memory.
        if let Some(last) = series.last() {
            let own = [&mut new.meter, &mut new.channel, &mut new.unit];
            for (own, known) in own.into_iter().zip([&last.meter, &last.channel, &last.unit]) {
                if own == known {
                    own.clone_from(known);
                }
            }
        }
        let id = SeriesId(series.len() as u32);
        series.push(new);
        let hash = |id: &SeriesId| hasher.hash_one(series[id.index()].identity());
        *ids.insert_unique(hash(&id), id, hash).get()
    }

    pub fn find(&self, series: &Series) -> Option<SeriesId> {
        let identity = series.identity();
        self.ids.find(self.hasher.hash_one(identity), |&id| self[id].identity() == identity).copied()
    }

    /// It grows whenever a known series may have changed.
    pub fn edits(&self) -> u64 {
        self.edits
    }

    pub fn len(&self) -> usize {
        self.series.len()
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    /// Every series by number. Its meter, channel and unit must stay as they are.
    pub fn as_mut_slice(&mut self) -> &mut [Series] {
        self.edits += 1;
        &mut self.series
    }

    pub fn iter(&self) -> impl Iterator<Item = (SeriesId, &Series)> {
        // Unlike a `zip`, this skips ahead in one step.
        self.series.iter().enumerate().map(|(index, series)| (SeriesId(index as u32), series))
    }
}

impl Default for Catalog {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<Series>> for Catalog {
    fn from(series: Vec<Series>) -> Self {
        let mut catalog = Catalog {
            series: Vec::with_capacity(series.len()),
            ids: HashTable::with_capacity(series.len()),
            hasher: RandomState::default(),
            limit: Self::DEFAULT_LIMIT,
            edits: 0,
        };
        series.into_iter().for_each(|series| _ = catalog.add(series));
        catalog
    }
}

impl Serialize for Catalog {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.series.serialize(serializer)
    }
}

impl Index<SeriesId> for Catalog {
    type Output = Series;

    fn index(&self, id: SeriesId) -> &Series {
        &self.series[id.index()]
    }
}

impl IndexMut<SeriesId> for Catalog {
    fn index_mut(&mut self, id: SeriesId) -> &mut Series {
        self.edits += 1;
        &mut self.series[id.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn power(meter: &str, unit: &str) -> Series {
        Series::new(meter, "power", unit, SeriesKind::Gauge)
    }

    #[test]
    fn a_series_keeps_its_number_and_another_unit_gets_its_own() {
        let mut catalog = Catalog::default();
        let ids = ["kW", "W", "kW"].map(|unit| catalog.intern(power("a", unit)).unwrap().0);
        assert_eq!(ids, [0, 1, 0]);
    }

    #[test]
    fn a_full_catalog_still_finds_what_it_has() {
        let mut catalog = Catalog::default();
        catalog.set_limit(1);
        catalog.intern(power("a", "kW")).unwrap();
        assert_eq!(catalog.intern(power("b", "kW")), Err(SeriesError::CatalogFull(1)));
        assert_eq!(catalog.intern(power("a", "kW")), Ok(SeriesId(0)));
    }

    #[test]
    fn names_that_no_topic_could_carry_are_refused() {
        for meter in ["", "a\0b", "a\nb", &"x".repeat(201)] {
            assert!(power(meter, "kW").check().is_err(), "{meter:?}");
        }
    }
}
