//! Takes a [`Flow`] along the logs, and through the plan's revisions at their places.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Millis, Severity};

use super::book::{Entry, FeedId};
use super::flow::{Flow, Terms};
use super::source::Source;
use super::spec::Start;
use crate::layout::HOME;
use crate::partition::record::{Event, Item};
use crate::partition::store::Ends;

/// It stops reading once this much waits, which bounds its memory however far behind it is.
const ENOUGH_WAITING: usize = 1 << 14;
/// Or once it has read this much, so that a plan that keeps little still shows progress and takes orders.
const ENOUGH_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Follower {
    pub flow: Flow,
    /// Of the two, only the log that it reads moves between revisions.
    at: Ends,
    /// The number of the revision that applies here.
    pub revision: u64,
    /// It has been told of the mesh's alerts that were firing when it began to relay them.
    knows_firing: bool,
}

/// A plan as one of its destinations sees it.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub plan: &'a Entry,
    pub min_severity: Option<Severity>,
}

impl<'a> Course<'a> {
    pub fn terms(&self, revision: u64) -> Terms<'a> {
        Terms { spec: &self.plan.as_of(revision).0.spec, min_severity: self.min_severity }
    }
}

/// The place in the log that a feed reads under these terms.
pub fn side(ends: Ends, terms: Terms<'_>) -> Cursor {
    if terms.relays_alerts() { ends.alerts } else { ends.readings }
}

impl Follower {
    pub fn new(id: FeedId, plan: &Entry) -> Follower {
        let (first, _) = plan.as_of(id.born);
        let at = if first.spec.delivery.start == Start::Now { first.place } else { Ends::default() };
        Follower { flow: Flow::new(&first.spec), at, revision: first.number, knows_firing: false }
    }

    /// For logs that damage has cut short.
    pub fn stay_within(&mut self, ends: Ends) {
        self.at = self.at.earliest(ends);
    }

    pub fn position(&self, course: Course<'_>) -> Cursor {
        side(self.at, course.terms(self.revision))
    }

    /// Readings or alerts between here and there.
    pub fn unread(&self, course: Course<'_>, limit: Ends) -> u64 {
        side(limit, course.terms(self.revision)).items.saturating_sub(self.position(course).items)
    }

    /// Goes some way towards `limit`, and says whether it was there already. It can go on after an
    /// [`Unavailable`](crate::hub::Unavailable).
    pub fn advance(
        &mut self,
        course: Course<'_>,
        source: &mut Source,
        limit: Ends,
        now: Millis,
    ) -> Result<bool> {
        let (terms, next) = (course.terms(self.revision), course.plan.as_of(self.revision).1);
        let end = side(next.map_or(limit, |next| next.place.earliest(limit)), terms);
        if terms.relays_alerts() && !self.knows_firing {
            self.tell_of_firing(terms, source)?;
        } else if self.position(course) < end && terms.relays_alerts() {
            self.read_alerts(terms, source, end)?;
        } else if self.position(course) < end {
            self.read_readings(course, source, end, now)?;
        } else if let Some(next) = next.filter(|next| side(next.place, terms) <= side(limit, terms)) {
            let new_terms = course.terms(next.number);
            self.flow.retune(new_terms);
            if terms.relays_alerts() != new_terms.relays_alerts() {
                self.flow.resolve_all(next.at, new_terms);
                self.knows_firing = false;
            }
            (self.at, self.revision) = (next.place, next.number);
        } else {
            return Ok(true);
        }
        Ok(false)
    }

    fn has_enough(&self, read: u64) -> bool {
        self.flow.waiting() >= ENOUGH_WAITING || read >= ENOUGH_BYTES
    }

    /// Stops only between two deliveries.
    fn read_readings(
        &mut self,
        course: Course<'_>,
        source: &mut Source,
        end: Cursor,
        now: Millis,
    ) -> Result<()> {
        // Shedding is for a feed that is behind, so it cannot wait for its place in the log.
        let (terms, shed) = (course.terms(self.revision), course.plan.latest().spec.delivery.shed);
        let mut read = 0;
        while self.at.readings < end && !self.has_enough(read) {
            let delivery =
                self.read_delivery(terms, source, end).inspect_err(|_| self.flow.abandon_delivery())?;
            self.flow.end_delivery(terms, shed.filter(|shed| now - delivery.received > shed.behind.0));
            read += delivery.bytes;
            self.at.readings = delivery.end;
        }
        Ok(())
    }

    /// Gives the flow the batches up to the next end of a delivery, which damage may have taken.
    fn read_delivery(&mut self, terms: Terms<'_>, source: &mut Source, limit: Cursor) -> Result<Delivery> {
        let mut delivery = Delivery { end: self.at.readings, received: Millis::MAX, bytes: 0 };
        while delivery.end < limit {
            match source.item(HOME, &mut delivery.end)? {
                Some(Item::Event(Event::Delivered)) => break,
                Some(Item::Event(Event::Gathered(stretches))) => {
                    for (partition, Range { start: mut at, end }) in stretches {
                        delivery.bytes += end.offset - at.offset;
                        while at < end {
                            self.take(source.item(partition, &mut at)?, terms, &mut delivery)?;
                        }
                    }
                    break;
                }
                item => self.take(item, terms, &mut delivery)?,
            }
        }
        delivery.bytes += delivery.end.offset - self.at.readings.offset;
        Ok(delivery)
    }

    fn take(&mut self, item: Option<Item>, terms: Terms<'_>, delivery: &mut Delivery) -> Result<()> {
        match item {
            Some(Item::Batch(record)) => {
                delivery.received = record.received;
                self.flow.take(&record, terms)?;
            }
            Some(Item::Event(Event::Changed(change))) => self.flow.learn(change, terms),
            Some(Item::Event(_)) | None => {}
        }
        Ok(())
    }

    fn read_alerts(&mut self, terms: Terms<'_>, source: &mut Source, end: Cursor) -> Result<()> {
        let from = self.at.alerts.offset;
        while self.at.alerts < end && !self.has_enough(self.at.alerts.offset - from) {
            for alert in source.page(&mut self.at.alerts)?.into_iter().flat_map(|page| page.alerts) {
                self.flow.tell(alert, terms);
            }
        }
        Ok(())
    }

    fn tell_of_firing(&mut self, terms: Terms<'_>, source: &mut Source) -> Result<()> {
        let (mut firing, mut at) = (BTreeMap::new(), Cursor::default());
        while at < self.at.alerts {
            for alert in source.page(&mut at)?.into_iter().flat_map(|page| page.alerts) {
                _ = if alert.is_firing() { firing.insert(alert.id, alert) } else { firing.remove(&alert.id) };
            }
        }
        firing.into_values().for_each(|alert| self.flow.tell(alert, terms));
        self.knows_firing = true;
        Ok(())
    }
}

/// What was read for one.
struct Delivery {
    /// In home's log.
    end: Cursor,
    received: Millis,
    bytes: u64,
}
