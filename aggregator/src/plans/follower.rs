//! Takes a [`Flow`] along the logs, and through the plan's revisions at their places.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Columns, Millis, Severity};

use super::book::{Entry, FeedId};
use super::flow::{Flow, Terms};
use super::spec::Start;
use crate::journal::Page;
use crate::record::{Event, Item};
use crate::store::{Ends, Logs};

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

    /// Goes some way towards `limit`, and says whether it was there already.
    pub fn advance(&mut self, course: Course<'_>, logs: &mut Logs, limit: Ends, now: Millis) -> Result<bool> {
        let (terms, next) = (course.terms(self.revision), course.plan.as_of(self.revision).1);
        let end = side(next.map_or(limit, |next| next.place.earliest(limit)), terms);
        if terms.relays_alerts() && !self.knows_firing {
            self.tell_of_firing(terms, logs)?;
        } else if self.position(course) < end && terms.relays_alerts() {
            self.read_alerts(terms, logs, end)?;
        } else if self.position(course) < end {
            self.read_readings(course, logs, end, now)?;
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

    fn has_enough(&self, from: Cursor, at: Cursor) -> bool {
        self.flow.waiting() >= ENOUGH_WAITING || at.offset - from.offset >= ENOUGH_BYTES
    }

    /// Stops only between two deliveries.
    fn read_readings(&mut self, course: Course<'_>, logs: &mut Logs, end: Cursor, now: Millis) -> Result<()> {
        let (terms, from) = (course.terms(self.revision), self.at.readings);
        // Shedding is for a feed that is behind, so it cannot wait for its place in the log.
        let shed = course.plan.latest().spec.delivery.shed;
        let (mut unpacked, mut shedding) = (Columns::default(), None);
        logs.readings.seek(from);
        while let Some(entry) = logs.readings.next::<Item>(end)? {
            match logs.damage.screen(entry) {
                Some(Item::Batch(record)) => {
                    shedding = shed.filter(|shed| now - record.received > shed.behind.0);
                    self.flow.take(&record, terms, &mut unpacked)?;
                }
                Some(Item::Event(Event::Changed(change))) => self.flow.learn(change, terms),
                Some(Item::Event(Event::Delivered)) => {
                    self.flow.end_delivery(terms, shedding);
                    if self.has_enough(from, logs.readings.position()) {
                        break;
                    }
                }
                Some(Item::Event(_)) | None => {}
            }
        }
        // Damage may have taken the last one's end.
        self.flow.end_delivery(terms, shedding);
        self.at.readings = logs.readings.position();
        Ok(())
    }

    fn read_alerts(&mut self, terms: Terms<'_>, logs: &mut Logs, end: Cursor) -> Result<()> {
        let from = self.at.alerts;
        logs.alerts.seek(from);
        while !self.has_enough(from, logs.alerts.position())
            && let Some(entry) = logs.alerts.next::<Page>(end)?
        {
            entry
                .record
                .into_iter()
                .flat_map(|page| page.alerts)
                .for_each(|alert| self.flow.tell(alert, terms));
        }
        self.at.alerts = logs.alerts.position();
        Ok(())
    }

    fn tell_of_firing(&mut self, terms: Terms<'_>, logs: &mut Logs) -> Result<()> {
        let mut firing = BTreeMap::new();
        logs.alerts.seek(Cursor::default());
        while let Some(entry) = logs.alerts.next::<Page>(self.at.alerts)? {
            for alert in entry.record.into_iter().flat_map(|page| page.alerts) {
                _ = if alert.is_firing() { firing.insert(alert.id, alert) } else { firing.remove(&alert.id) };
            }
        }
        firing.into_values().for_each(|alert| self.flow.tell(alert, terms));
        self.knows_firing = true;
        Ok(())
    }
}
