//! One value through time, with the latest at hand.

use std::ops::Range;

use wattmesh_protocol::Millis;

#[derive(Debug)]
pub struct Timeline<T> {
    since: Millis,
    latest: T,
    /// Each with its start. Before the first it is the default.
    earlier: Box<[(Millis, T)]>,
}

impl<T: Default> Default for Timeline<T> {
    fn default() -> Self {
        Timeline { since: Millis::MIN, latest: T::default(), earlier: Box::default() }
    }
}

impl<T: Clone + Default + PartialEq> Timeline<T> {
    #[inline]
    pub fn at(&self, time: Millis) -> T {
        if time >= self.since {
            return self.latest.clone();
        }
        let begun = &self.earlier[..self.earlier.partition_point(|(since, _)| *since <= time)];
        begun.last().map(|(_, value)| value.clone()).unwrap_or_default()
    }

    /// When it last changed.
    pub fn since(&self) -> Millis {
        self.since
    }

    pub fn changes_in(&self, times: &Range<Millis>) -> bool {
        let next = self.earlier.get(self.earlier.partition_point(|(since, _)| *since < times.start));
        times.contains(&next.map_or(self.since, |(since, _)| *since))
    }

    pub fn change(&mut self, from: Millis, until: Option<Millis>, change: impl Fn(&mut T)) {
        if until.is_none() && self.earlier.is_empty() && [from, Millis::MIN].contains(&self.since) {
            self.since = from;
            return change(&mut self.latest);
        }
        let bounds = [Some(from), until].map(|time| time.map(|time| (time, self.at(time))));
        let mut steps = std::mem::take(&mut self.earlier).into_vec();
        steps.push((self.since, self.latest.clone()));
        for bound in bounds.into_iter().flatten() {
            if let Err(place) = steps.binary_search_by_key(&bound.0, |(since, _)| *since) {
                steps.insert(place, bound);
            }
        }
        let times = from..until.unwrap_or(Millis::MAX);
        steps.iter_mut().filter(|(since, _)| times.contains(since)).for_each(|(_, value)| change(value));
        steps.dedup_by(|later, earlier| later.1 == earlier.1);
        (self.since, self.latest) = steps.pop().unwrap_or_default();
        self.earlier = steps.into();
    }
}
