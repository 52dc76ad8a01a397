//! The samples of a plan's latest windows, as a feed keeps them for the API.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::bernoulli::{Sample, Span};
use wattmesh_node::clock;
use wattmesh_protocol::Millis;

use crate::hub::{Call, Hub};
use crate::partition::Partition;

/// They are in every checkpoint. The last window stays whatever its size.
const MAX_WINDOWS: usize = 100;
const MAX_ENTRIES: usize = 50_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shelf {
    /// Of the sampler as it was before an edit. Nothing can be merged into them.
    sealed: Vec<Arc<Sample>>,
    /// In order of their windows.
    current: Vec<Arc<Sample>>,
    /// The start of the last of those to be dropped. Late readings up to it would pass for a whole window.
    dropped: Option<i64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Pick {
    Latest,
    /// The window that has this time, or the reading of this number.
    Time(Millis),
    Reading(u64),
}

fn start(span: &Span) -> i64 {
    match span {
        Span::Time(times) => times.start,
        Span::Readings(numbers) => numbers.start as i64,
    }
}

fn overlap(one: &Span, other: &Span) -> bool {
    match (one, other) {
        (Span::Time(a), Span::Time(b)) => a.start < b.end && b.start < a.end,
        (Span::Readings(a), Span::Readings(b)) => a.start < b.end && b.start < a.end,
        _ => false,
    }
}

impl Shelf {
    pub fn add(&mut self, sample: Sample) {
        if Some(start(&sample.span)) <= self.dropped {
            return;
        }
        self.sealed.retain(|old| !overlap(&old.span, &sample.span));
        match self.current.binary_search_by_key(&start(&sample.span), |kept| start(&kept.span)) {
            Ok(at) => self.current[at] = Arc::new(self.current[at].merged(&sample).unwrap_or(sample)),
            Err(at) => self.current.insert(at, Arc::new(sample)),
        }
        while self.is_overfull() {
            if self.sealed.is_empty() {
                self.dropped = Some(start(&self.current.remove(0).span));
            } else {
                self.sealed.remove(0);
            }
        }
    }

    fn is_overfull(&self) -> bool {
        let (windows, entries) =
            (self.all().count(), self.all().map(|kept| kept.entries.len()).sum::<usize>());
        windows > MAX_WINDOWS || windows > 1 && entries > MAX_ENTRIES
    }

    /// For when later samples will be of other readings, or drawn otherwise.
    pub fn seal(&mut self) {
        self.sealed.append(&mut self.current);
        self.dropped = None;
    }

    fn all(&self) -> impl DoubleEndedIterator<Item = &Arc<Sample>> {
        self.sealed.iter().chain(&self.current)
    }

    fn find(&self, pick: Pick, now: Millis) -> Option<&Arc<Sample>> {
        let found = self.all().rfind(|kept| match (pick, &kept.span) {
            // One wrong clock must not make a window the latest for years.
            (Pick::Latest, Span::Time(times)) => times.start <= now,
            (Pick::Latest, Span::Readings(_)) => true,
            (Pick::Time(time), Span::Time(times)) => times.contains(&time),
            (Pick::Reading(number), Span::Readings(numbers)) => numbers.contains(&number),
            _ => false,
        });
        found.or(self.all().next_back().filter(|_| matches!(pick, Pick::Latest)))
    }
}

/// A sample without its readings.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub span: Span,
    pub seen: u64,
    pub sampled: usize,
}

impl Summary {
    pub fn of(sample: &Sample) -> Summary {
        Summary { span: sample.span.clone(), seen: sample.seen, sampled: sample.entries.len() }
    }
}

/// Asks the node that runs a plan for its windows, and for the sample of one.
#[derive(Serialize, Deserialize)]
pub struct ShowSamples(pub String, pub Option<Pick>);

impl Call for ShowSamples {
    const NAME: &'static str = "show-samples";
    type Reply = (Vec<Summary>, Option<Arc<Sample>>);

    async fn serve(self, hub: &Arc<Hub>, _: &Partition) -> Result<Self::Reply> {
        let shelf = hub.plans.refresh(hub).await?.shelf(&self.0)?;
        let sample = self.1.and_then(|pick| shelf.find(pick, clock::wall()).cloned());
        Ok((shelf.all().map(|kept| Summary::of(kept)).collect(), sample))
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use wattmesh_analytics::bernoulli::Drawn;
    use wattmesh_protocol::{Flags, Reading, Series};

    use super::*;

    fn sample(window: i64, tickets: Range<u64>) -> Sample {
        let reading = Reading { time: window * 10, value: 1.0, flags: Flags::empty(), weight: 1.0 };
        let entries: Vec<_> =
            tickets.map(|ticket| Drawn { ticket, series: Series::default(), reading }).collect();
        let span = Span::Time(window * 10..window * 10 + 10);
        Sample { span, size: entries.len(), seen: 100_000, is_weighted: false, entries }
    }

    fn windows(shelf: &Shelf) -> Vec<(i64, u64)> {
        shelf.all().map(|kept| (start(&kept.span) / 10, kept.seen / 100_000)).collect()
    }

    #[test]
    fn a_reopened_window_is_merged_unless_the_sampler_has_changed() {
        let mut shelf = Shelf::default();
        [sample(2, 5..8), sample(1, 0..3), sample(2, 1..4)].into_iter().for_each(|one| shelf.add(one));
        assert_eq!(windows(&shelf), [(1, 1), (2, 2)]);
        assert!(shelf.find(Pick::Latest, 99).unwrap().entries.iter().map(|drawn| drawn.ticket).eq(1..4));
        assert_eq!(shelf.find(Pick::Latest, 15).unwrap().span, Span::Time(10..20));
        shelf.seal();
        shelf.add(sample(2, 10..13));
        assert_eq!(windows(&shelf), [(1, 1), (2, 1)]);
    }

    #[test]
    fn it_is_bounded_and_a_dropped_window_never_comes_back_in_part() {
        let mut shelf = Shelf::default();
        (0..150).for_each(|window| shelf.add(sample(window, 0..1)));
        assert!(windows(&shelf).into_iter().map(|(window, _)| window).eq(50..150));
        shelf.add(sample(150, 0..MAX_ENTRIES as u64 + 1));
        shelf.add(sample(151, 0..1));
        shelf.add(sample(149, 1..2));
        assert_eq!(windows(&shelf), [(151, 1)]);
    }
}
