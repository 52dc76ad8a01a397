//! `bernoulli` at the plan's node in a cluster: a run of deliveries is one step, and one call to each site.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::bernoulli::{Call, Refusal};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::Millis;

use super::flow::{Flow, Terms};
use super::follower::past::Past;
use super::sites::{AskSite, Offers, Question, share};
use super::source::Source;
use super::spec::Shed;
use super::types::Traffic;
use crate::hub::Unavailable;
use crate::layout::HOME;
use crate::partition::record::{Event, Item};

/// Of all logs together, so that a plan with a backlog still shows progress and takes orders.
const STEP_BYTES: u64 = 16 << 20;

/// Where its batches are.
type Delivery = Vec<(u8, Range<Cursor>)>;
type Stretches = BTreeMap<u8, Range<Cursor>>;

#[derive(Default, Serialize, Deserialize)]
pub struct Coordinator {
    pub traffic: Traffic,
    /// The readings up to this place in home's log must be fetched.
    #[serde(skip)]
    central_until: Cursor,
    /// The partition that failed the last step.
    #[serde(skip)]
    away: Option<u8>,
}

/// A stretch of home's log.
pub struct Step {
    /// Each with its start.
    deliveries: Vec<(Cursor, Delivery)>,
    pub end: Cursor,
}

impl Step {
    /// As much of `within` as has at most `room` readings.
    fn read(
        within: Range<Cursor>,
        room: u64,
        (flow, terms, past): (&mut Flow, Terms<'_>, &Past),
        source: &mut Source,
    ) -> Result<Step, Unavailable> {
        let (mut step, mut bytes) = (Step { deliveries: Vec::new(), end: within.start }, 0);
        while step.end < within.end && bytes < STEP_BYTES {
            let mut after = step.end;
            match source.item(HOME, &mut after)? {
                item if after.items - within.start.items > room => {
                    source.put_back(HOME, item, step.end);
                    break;
                }
                Some(Item::Event(Event::Gathered(stretches))) => {
                    let stretches = past.clip(stretches);
                    bytes += stretches.iter().map(|(_, new)| new.end.offset - new.start.offset).sum::<u64>();
                    step.deliveries.extend((!stretches.is_empty()).then_some((step.end, stretches)));
                }
                // It may come early or twice, since such a plan has no detector.
                Some(Item::Event(Event::Changed(change))) => flow.learn(change, terms),
                _ => {}
            }
            bytes += after.offset - step.end.offset;
            step.end = after;
        }
        Ok(step)
    }

    pub fn has_readings(&self) -> bool {
        !self.deliveries.is_empty()
    }

    fn stretches(&self) -> Stretches {
        let mut joined = Stretches::new();
        for (partition, stretch) in self.deliveries.iter().flat_map(|(_, stretches)| stretches) {
            joined.entry(*partition).or_insert(stretch.clone()).end = stretch.end;
        }
        joined
    }

    /// How many deliveries come before the one that has this batch.
    fn before(&self, partition: u32, offset: u64) -> usize {
        let reaches =
            |(one, new): &(u8, Range<Cursor>)| u32::from(*one) == partition && new.end.offset > offset;
        self.deliveries.iter().position(|(_, stretches)| stretches.iter().any(reaches)).unwrap_or(0)
    }

    fn truncate(&mut self, deliveries: usize) {
        self.end = self.deliveries[deliveries].0;
        self.deliveries.truncate(deliveries);
    }
}

impl Coordinator {
    /// What to ask of the sites, if they can sample from this place on.
    pub fn call(&self, flow: &Flow, source: &Source, at: Cursor) -> Option<Call> {
        if source.hub.layout.is_single() || at < self.central_until { None } else { flow.pipeline.call() }
    }

    /// Takes the start of `within` into the flow. `None` if its first delivery must be fetched instead.
    /// `shed` comes with the time before which it applies.
    pub fn step(
        &mut self,
        call: Call,
        within: Range<Cursor>,
        (flow, terms, past): (&mut Flow, Terms<'_>, &Past),
        source: &mut Source,
        shed: Option<(Shed, Millis)>,
    ) -> Result<Option<Step>, Unavailable> {
        let mut step = Step::read(within.clone(), call.room(), (flow, terms, past), source)?;
        let (sieve, overdue_before) = (terms.spec.sieve.clone(), shed.map_or(Millis::MIN, |(_, time)| time));
        let question =
            Arc::new(Question { feed: source.feed, call, sieve, since: flow.since, overdue_before });
        // Each round but the last makes the step shorter.
        while step.has_readings() {
            let stretches = step.stretches();
            let offers = self.ask(&question, &stretches, source)?;
            let overdue = (stretches.keys().zip(&offers))
                .filter_map(|(&partition, offers)| Some(step.before(partition.into(), offers.fresh_from?)))
                .min();
            if let Some(overdue @ 1..) = overdue {
                step.truncate(overdue);
                continue;
            }
            let shares: Vec<_> = stretches.iter().map(|(&partition, new)| share(partition, new)).collect();
            let replies: Vec<_> = offers.into_iter().filter_map(|offers| offers.reply).collect();
            let shed = shed.filter(|_| overdue.is_none()).map(|(shed, _)| shed);
            match flow.gather(&shares, &replies, terms, shed) {
                Ok(()) => break,
                Err(Refusal::TooLarge { partition, offset }) => match step.before(partition, offset) {
                    0 => return Ok(None),
                    fitting => step.truncate(fitting),
                },
                // Asking again would bring the same replies, and fetching always gets on.
                Err(refusal) => {
                    log::debug!("a step's readings are fetched: {refusal}");
                    self.central_until = step.end;
                    return Ok(None);
                }
            }
        }
        Ok((step.end > within.start).then_some(step))
    }

    fn ask(
        &mut self,
        question: &Arc<Question>,
        stretches: &Stretches,
        source: &Source,
    ) -> Result<Vec<Offers>, Unavailable> {
        // The other sites are not made to read their shares again and again while one is away.
        if let Some((&partition, new)) = self.away.and_then(|away| stretches.get_key_value(&away)) {
            self.ask_all(question, &[(partition, new.start..new.start)].into(), source)?;
        }
        let offers = self.ask_all(question, stretches, source);
        self.away = offers.as_ref().err().map(|failure| failure.partition);
        offers
    }

    fn ask_all(
        &mut self,
        question: &Arc<Question>,
        stretches: &Stretches,
        source: &Source,
    ) -> Result<Vec<Offers>, Unavailable> {
        self.traffic.calls += stretches.len() as u64;
        let calls = (stretches.iter())
            .map(|(&partition, new)| source.hub.call(partition, AskSite(question.clone(), new.clone())));
        let offers = source.runtime.block_on(try_join_all(calls))?;
        self.traffic.replies += offers.len() as u64;
        self.traffic.offers +=
            offers.iter().flat_map(|offers| &offers.reply).map(|reply| reply.offers() as u64).sum::<u64>();
        Ok(offers)
    }
}
