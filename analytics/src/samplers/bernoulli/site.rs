//! The half of `bernoulli` that runs where a partition's readings are.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng};
use wattmesh_protocol::{Catalog, Columns, Period, Run, Series, SeriesError, SeriesId};

use super::pool::Pool;
use super::protocol::{Call, MAX_REPLY_BYTES, Reply, Share, Tally, Terms};
use crate::chain::{Chain, Random, Supply, mix};
use crate::plan::Kind;
use crate::samplers::clock::{Clock, coarse};
use crate::samplers::fleet::{Entry, by_window};
use crate::samplers::settings::Window;

/// At most, for an offer with a window of its own, without the text of its series.
const OFFER_BYTES: usize = 96;
/// What votes and the counts of a thousand stages leave for offers.
const OFFERS_BYTES: usize = MAX_REPLY_BYTES - (64 << 10);

/// Answers for one partition. What it remembers only saves work and ends windows sooner, so it may be lost.
#[derive(Debug, Default)]
pub struct Site {
    terms: Option<Terms>,
    catalog: Catalog,
    /// By series.
    members: Vec<Member>,
    filters: Chain,
    clock: Clock,
    /// The end of the last share.
    reached: u64,
}

#[derive(Debug)]
struct Member {
    is_in_source: bool,
    /// As its last batch said. The filters mark the catalog's copy themselves.
    came_thinned: bool,
    /// The places in the plan of the `range` stages that take it.
    ranges: Vec<usize>,
}

/// A reply in the making. Call [`take`](Self::take) with each batch of the share in order, then
/// [`finish`](Self::finish).
#[derive(Debug)]
pub struct Answer<'a> {
    site: &'a mut Site,
    call: &'a Call,
    share: Share,
    /// The least offset that the next batch can have.
    next: u64,
    tally: Tally,
    /// Readings that reached the sampler.
    seen: u64,
    /// The most offers that there could be, and the most text that one's series could have. Neither depends
    /// on tickets: if a lucky draw made a reply too large, the second try would be biased.
    most_offers: usize,
    most_text: usize,
    full_at: Option<u64>,
}

impl Site {
    pub fn answer<'a>(&'a mut self, call: &'a Call, share: Share) -> Answer<'a> {
        if self.terms.as_ref() != Some(&call.terms) {
            *self = Site { terms: Some(call.terms.clone()), ..Site::default() };
            self.filters.retune(&call.terms.front, &mut self.catalog, &mut Columns::default());
        }
        // Times from later in the log would end windows too soon.
        if share.offsets.start < self.reached {
            self.clock = Clock::default();
        }
        self.reached = share.offsets.end;
        self.filters.take_counts();
        Answer {
            site: self,
            call,
            next: share.offsets.start,
            share,
            tally: Tally::default(),
            seen: 0,
            most_offers: 0,
            most_text: 0,
            full_at: None,
        }
    }

    fn enlist(&mut self, series: Series, terms: &Terms) -> Result<SeriesId, SeriesError> {
        let came_thinned = series.thinned;
        let id = self.catalog.intern(series)?;
        if id.index() == self.members.len() {
            let (series, stages) = (&self.catalog[id], terms.front.stages());
            let is_in_source =
                terms.front.source().is_none_or(|source| source.takes(&series.meter, &series.channel));
            let ranges = (0..stages.len())
                .filter(|&place| matches!(stages[place].kind, Kind::Range(_)) && stages[place].takes(series));
            self.members.push(Member { is_in_source, came_thinned, ranges: ranges.collect() });
        }
        self.members[id.index()].came_thinned = came_thinned;
        Ok(id)
    }
}

impl Answer<'_> {
    /// Uses up a batch whose runs number their series by their place in `series`. One that is outside
    /// the share, or not after the last, is passed over.
    pub fn take(
        &mut self,
        offset: u64,
        series: Vec<Series>,
        columns: &mut Columns,
    ) -> Result<(), SeriesError> {
        if self.is_full() || !(self.next..self.share.offsets.end).contains(&offset) {
            return Ok(());
        }
        let (site, terms) = (&mut *self.site, &self.call.terms);
        let ids =
            series.into_iter().map(|series| site.enlist(series, terms)).collect::<Result<Vec<_>, _>>()?;
        self.next = offset + 1;
        columns.renumber(|id| ids[id.index()]);
        if !ids.iter().all(|id| site.members[id.index()].is_in_source) {
            columns.retain_series(|id| site.members[id.index()].is_in_source);
        }
        columns.for_each_run(|mut run| {
            for &place in &site.members[run.series.index()].ranges {
                if let Kind::Range(range) = &terms.front.stages()[place].kind {
                    range.flag(&mut run);
                }
            }
        });
        self.tally.taken += columns.len() as u64;
        site.filters.pass(&mut site.catalog, Some(Supply::Live), columns);
        let mut random = Random::seed_from_u64(mix(offset, mix(self.share.partition.into(), terms.seed.0)));
        columns.runs().for_each(|run| self.sample(&run, &mut random));
        if self.most_offers.saturating_mul(OFFER_BYTES + self.most_text) > OFFERS_BYTES {
            self.full_at = Some(offset);
        }
        Ok(())
    }

    /// Whether the share has proved too large, so that there is no use in reading on.
    pub fn is_full(&self) -> bool {
        self.full_at.is_some()
    }

    fn sample(&mut self, run: &Run<'_>, random: &mut Random) {
        let Call { terms: Terms { sampler, .. }, taken, rounds } = self.call;
        let (size, Period(lateness)) = (sampler.size.get(), sampler.lateness);
        let mut offer = |window, part: std::ops::Range<usize>| {
            let (_, pool) = self.tally.pools.entry(window).or_insert_with(|| {
                let round = rounds.get(&window).copied().unwrap_or(0);
                (round, Pool::in_round(round))
            });
            self.most_offers += part.len().min(size.saturating_sub(pool.seen as usize));
            pool.note_weights(run.weights.get(part.clone()).unwrap_or_default());
            let entry = |place| Entry::of(run, part.start + place, self.seen + (part.start + place) as u64);
            pool.see(size, part.clone().map(|_| random.next_u64()), entry);
        };
        match sampler.window {
            Window::Readings(length) => offer((taken / length) as i64, 0..run.times.len()),
            Window::Time(length) => {
                by_window(run.times, length).for_each(|(window, part)| offer(window, part));
                self.site.clock.hear(run, length, lateness);
            }
        }
        self.seen += run.times.len() as u64;
        self.most_text = self.most_text.max(text_bytes(&self.site.catalog[run.series]));
    }

    pub fn finish(self) -> Reply {
        let Answer { site, call, share, mut tally, full_at, .. } = self;
        let revision = call.terms.revision;
        if let Some(offset) = full_at {
            return Reply { revision, share, tally: Err(offset) };
        }
        let mut named = BTreeMap::new();
        for (_, pool) in tally.pools.values_mut() {
            pool.thin(call.terms.sampler.size.get());
            for (_, Entry { series: id, .. }) in &mut pool.candidates {
                *id = *named.entry(*id).or_insert_with_key(|&id| {
                    let thinned = site.members[id.index()].came_thinned;
                    tally.series.push(Series { thinned, ..site.catalog[id].clone() });
                    SeriesId(tally.series.len() as u32 - 1)
                });
            }
        }
        tally.counts = site.filters.take_counts();
        tally.votes = site.clock.votes().map(coarse);
        Reply { revision, share, tally: Ok(tally) }
    }
}

/// With two bytes for each length.
fn text_bytes(Series { meter, channel, unit, labels, .. }: &Series) -> usize {
    let labels: usize = labels.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
    meter.len() + channel.len() + unit.len() + 6 + labels
}
