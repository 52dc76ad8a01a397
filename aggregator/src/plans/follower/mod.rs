//! Takes a [`Flow`] along the logs or a topic, and through the plan's revisions at their places.

pub mod past;
mod stored;

use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Millis, Severity};

use self::past::Past;
use super::book::{Entry, FeedId, Revision};
use super::flow::{Flow, Terms};
use super::source::Source;
use super::spec::{Shed, Start};
use super::steps::Coordinator;
use super::topic::{Bookmark, Haul, Outage, Reader};
use crate::destinations::Site;
use crate::partition::bulletin::Ends;

#[derive(Serialize, Deserialize)]
pub struct Follower {
    pub flow: Flow,
    /// Of the two, only the log that it reads moves between revisions.
    at: Ends,
    past: Past,
    /// The number of the revision that applies here.
    pub revision: u64,
    /// It has been told of the mesh's alerts that were firing when it began to relay them.
    knows_firing: bool,
    pub coordinator: Coordinator,
    /// Until then, deliveries gather for the sites.
    #[serde(skip)]
    next_step: Option<Instant>,
    /// When it wants to go on, if it was last told to wait for that.
    #[serde(skip)]
    pub wake_at: Option<Instant>,
    bookmark: Bookmark,
    #[serde(skip)]
    reader: Option<Reader>,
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

    /// Whether a feed under this revision has readings of the log to read, now or under a later one.
    pub fn reads_the_log(&self, revision: u64) -> bool {
        let terms = self.terms(revision);
        self.plan.as_of(revision).1.is_some() || !(terms.relays_alerts() || terms.spec.topic.is_some())
    }

    /// The setting, and the time before which what was stored is shed. Shedding is for a feed that is
    /// behind, so it cannot wait for its place in the log.
    fn shedding(&self, now: Millis) -> Option<(Shed, Millis)> {
        self.plan.latest().spec.delivery.shed.map(|shed| (shed, now - shed.behind.0))
    }

    fn shed(&self, received: Millis, now: Millis) -> Option<Shed> {
        self.shedding(now).filter(|(_, before)| received < *before).map(|(shed, _)| shed)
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
        Follower {
            flow: Flow::new(&first.spec),
            at,
            past: if first.spec.delivery.start == Start::Now { Past::default() } else { Past::ahead() },
            revision: first.number,
            knows_firing: false,
            coordinator: Coordinator::default(),
            next_step: None,
            wake_at: None,
            bookmark: bookmark(first),
            reader: None,
        }
    }

    /// For logs that damage has cut short.
    pub fn stay_within(&mut self, ends: Ends) {
        self.at = self.at.earliest(ends);
    }

    fn position(&self, course: Course<'_>) -> Cursor {
        side(self.at, course.terms(self.revision))
    }

    /// Readings, alerts or messages before its place.
    pub fn read(&self, course: Course<'_>) -> u64 {
        if course.terms(self.revision).spec.topic.is_some() {
            self.bookmark.read
        } else {
            self.position(course).items.max(self.past.read)
        }
    }

    /// Its revision, and its place in the log of readings.
    pub fn mark(&self) -> (u64, Cursor) {
        (self.revision, self.at.readings)
    }

    /// Stored readings or alerts between here and there.
    pub fn unread(&self, course: Course<'_>, limit: Ends) -> u64 {
        let terms = course.terms(self.revision);
        let unread = side(limit, terms).items.saturating_sub(self.position(course).items);
        if terms.spec.topic.is_some() { 0 } else { unread }
    }

    /// Goes some way towards `limit`, and says whether it must wait instead. If it `halts` there, it waits
    /// only once it has arrived. It can go on after an [`Unavailable`](crate::hub::Unavailable) or an [`Outage`].
    pub fn advance(
        &mut self,
        course: Course<'_>,
        source: &mut Source,
        limit: Ends,
        halts: bool,
        now: Millis,
    ) -> Result<bool> {
        let (terms, next) = (course.terms(self.revision), course.plan.as_of(self.revision).1);
        let end = side(next.map_or(limit, |next| next.place.earliest(limit)), terms);
        // A change has no place in a topic, so there it applies at once.
        let has_more = terms.spec.topic.is_none() && self.position(course) < end;
        if terms.relays_alerts() && !self.knows_firing {
            self.tell_of_firing(terms, source)?;
        } else if has_more && terms.relays_alerts() {
            self.read_alerts(terms, source, end)?;
        } else if has_more && !self.past.is_over() {
            self.read_past(course, source, now)?;
        } else if has_more {
            self.wake_at = self.next_step.filter(|due| !halts && next.is_none() && Instant::now() < *due);
            if self.wake_at.is_some() {
                return Ok(true);
            }
            self.read_readings(course, source, end, now)?;
        } else if let Some(next) = next.filter(|next| side(next.place, terms) <= side(limit, terms)) {
            self.revise(course, next);
        } else {
            return Ok(halts || !self.read_topic(course, now)?);
        }
        Ok(false)
    }

    fn revise(&mut self, course: Course<'_>, next: &Revision) {
        let (old, new) = (course.terms(self.revision), course.terms(next.number));
        if new.spec.has_the_source_of(old.spec) {
            self.flow.retune(new);
        } else {
            self.flow.change_source(next.at, new);
            (self.bookmark, self.reader) = (bookmark(next), None);
        }
        if old.relays_alerts() != new.relays_alerts() {
            self.flow.resolve_all(next.at, new);
            self.knows_firing = false;
        }
        (self.at, self.revision) = (next.place, next.number);
        self.past.end();
    }

    /// Keeps a reader open for the revision's topic, also while the feed cannot read, so that its lag is known.
    pub fn watch_topic(&mut self, course: Course<'_>, site: &Site) -> Result<(), Outage> {
        let settings = course.terms(self.revision).spec.topic.as_ref();
        if self.reader.as_ref().map(|reader| &reader.settings) != settings {
            self.reader = None;
            self.reader = settings.map(|topic| Reader::start(topic, site, &self.bookmark)).transpose()?;
        }
        Ok(())
    }

    /// The messages that its topic has for it, if it reads one.
    pub fn lag(&self, course: Course<'_>) -> Option<u64> {
        let lag = self.reader.as_ref().map_or(0, |reader| reader.lag(&self.bookmark));
        course.terms(self.revision).spec.topic.as_ref().map(|_| lag)
    }

    /// Says whether there was anything.
    fn read_topic(&mut self, course: Course<'_>, now: Millis) -> Result<bool, Outage> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        let Some(Haul { readings, received, lost }) = reader.read(&mut self.bookmark)? else {
            return Ok(false);
        };
        lost.into_iter().for_each(|(reason, count, cause)| self.flow.losses.add(reason, count, Some(cause)));
        let terms = course.terms(self.revision);
        self.flow.take_rows(readings, terms);
        self.flow.end_delivery(terms, course.shed(received.unwrap_or(now), now));
        Ok(true)
    }
}

fn bookmark(revision: &Revision) -> Bookmark {
    Bookmark::new((revision.spec.delivery.start == Start::Now).then_some(revision.at))
}
