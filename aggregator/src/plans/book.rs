//! Which plans there are. It follows from the changes in the control log, and from nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Millis, timestamp};

use super::Spec;
use super::types::PlanChange;
use crate::destinations::Destination;
use crate::layout::Layout;
use crate::partition::bulletin::Ends;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// From one, over all plans.
    pub number: u64,
    pub plan: String,
    pub by: String,
    pub at: Millis,
    /// The ends of the logs when it was made. It applies to what lies after them.
    pub place: Ends,
    pub act: Act,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Act {
    /// Creates or edits. There is a feed for each destination in the text.
    Define {
        text: String,
        feeds: Vec<FeedId>,
    },
    Start,
    Stop,
    Delete,
}

/// Names a feed for life, whatever its destination is changed into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeedId {
    /// The number of the change that added it.
    pub born: u64,
    pub index: usize,
}

pub struct Revision {
    pub number: u64,
    pub at: Millis,
    pub place: Ends,
    pub spec: Arc<Spec>,
}

#[derive(Clone, Default)]
pub struct Entry {
    /// Never empty. A feed that is behind still needs the older ones.
    pub revisions: Vec<Arc<Revision>>,
    /// By destination.
    pub feeds: Vec<FeedId>,
    /// `None` while it runs.
    pub stopped_at: Option<Ends>,
}

impl Entry {
    pub fn latest(&self) -> &Revision {
        &self.revisions[self.revisions.len() - 1]
    }

    /// Why it cannot run until it is edited.
    pub fn flaw(&self) -> Option<&str> {
        self.latest().spec.flaw.as_deref()
    }

    /// The new text also stands in for any before it that cannot be read, so that feeds can get past them.
    fn revise(&mut self, revision: Revision) {
        for old in self.revisions.iter_mut().filter(|old| old.spec.flaw.is_some()) {
            *old = Arc::new(Revision { spec: revision.spec.clone(), ..**old });
        }
        self.revisions.push(Arc::new(revision));
    }

    /// Whose owner runs it.
    pub fn partition(&self, layout: Layout) -> u8 {
        layout.of_plan(self.revisions[0].number)
    }

    /// The last revision up to this change, and the one that follows it.
    pub fn as_of(&self, number: u64) -> (&Revision, Option<&Revision>) {
        let later = self.revisions.partition_point(|revision| revision.number <= number).max(1);
        (&self.revisions[later - 1], self.revisions.get(later).map(Arc::as_ref))
    }
}

#[derive(Default)]
pub struct Book {
    pub plans: BTreeMap<String, Arc<Entry>>,
    pub history: Vec<PlanChange>,
    last_number: u64,
}

impl Book {
    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// Whether a plan has the feed, or may get it in a change that has yet to be heard of.
    pub fn may_have(&self, feed: FeedId) -> bool {
        feed.born > self.last_number || self.plans.values().any(|plan| plan.feeds.contains(&feed))
    }

    /// The act that makes this the plan's text. Each destination takes over the feed of the one that it
    /// replaces: that of the same name, else of the same settings, else in the same position. Of a text that
    /// cannot be read, only the positions are known.
    pub fn define(&self, plan: &str, spec: &Spec) -> Act {
        type Rule = fn((usize, &Destination), (usize, &Destination)) -> bool;
        const RULES: [Rule; 3] = [
            |(_, old), (_, new)| old.name.is_some() && old.name == new.name,
            |(_, old), (_, new)| old.kind == new.kind,
            |(was, _), (is, _)| was == is,
        ];
        let mut unclaimed: Vec<_> = (self.plans.get(plan).into_iter())
            .flat_map(|entry| entry.latest().spec.destinations.iter().enumerate().zip(entry.feeds.clone()))
            .collect();
        let flawed = self.plans.get(plan).filter(|entry| entry.flaw().is_some());
        let mut heirs: Vec<_> =
            (0..spec.destinations.len()).map(|index| flawed?.feeds.get(index).copied()).collect();
        for rule in RULES {
            for (new, heir) in
                spec.destinations.iter().enumerate().zip(&mut heirs).filter(|(_, heir)| heir.is_none())
            {
                let fits =
                    |old: (usize, &Destination)| old.1.kind.takes_alerts() == new.1.kind.takes_alerts();
                let found = unclaimed.iter().position(|&(old, _)| fits(old) && rule(old, new));
                *heir = found.map(|found| unclaimed.remove(found).1);
            }
        }
        let feed = |(index, heir): (usize, Option<FeedId>)| {
            heir.unwrap_or(FeedId { born: self.next_number(), index })
        };
        Act::Define { text: spec.text.clone(), feeds: heirs.into_iter().enumerate().map(feed).collect() }
    }

    pub fn apply(&mut self, Change { number, plan, by, at, place, act }: Change) {
        self.last_number = number;
        let action = match act {
            Act::Define { text, feeds } => {
                let entry = Arc::make_mut(self.plans.entry(plan.clone()).or_default());
                entry.revise(Revision { number, at, place, spec: Spec::recall(text).into() });
                entry.feeds = feeds;
                if entry.revisions.len() == 1 { "create" } else { "edit" }
            }
            Act::Start => {
                self.plans.entry(plan.clone()).and_modify(|entry| Arc::make_mut(entry).stopped_at = None);
                "start"
            }
            Act::Stop => {
                let stop = |entry: &mut Arc<Entry>| _ = Arc::make_mut(entry).stopped_at.get_or_insert(place);
                self.plans.entry(plan.clone()).and_modify(stop);
                "stop"
            }
            Act::Delete => {
                self.plans.remove(&plan);
                "delete"
            }
        };
        self.history.push(PlanChange { number, time: timestamp(at), plan, action: action.into(), by });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each destination's feed was born, and in which position.
    fn define(book: &mut Book, destinations: &[&str]) -> Vec<(u64, usize)> {
        let spec = Spec::parse(&format!("destination = [{{ {} }}]", destinations.join(" }, { "))).unwrap();
        let (number, act) = (book.next_number(), book.define("p", &spec));
        let change =
            Change { number, plan: "p".into(), by: "ann".into(), at: 0, place: Ends::default(), act };
        book.apply(change);
        book.plans["p"].feeds.iter().map(|feed| (feed.born, feed.index)).collect()
    }

    #[test]
    fn a_destination_takes_over_by_name_then_settings_then_position() {
        let (mut book, hook) = (Book::default(), "kind = 'webhook', url = 'http://localhost'");
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|path| format!("kind = 'file', path = '{path}'"));
        define(&mut book, &[&format!("name = 'n', {a}"), &b, &c]);
        assert_eq!(
            define(&mut book, &[&b, "name = 'n', kind = 'mqtt'", &d, &a]),
            [(1, 1), (1, 0), (1, 2), (2, 3)]
        );
        assert_eq!(define(&mut book, &[hook, &d]), [(3, 0), (1, 2)]);
    }
}
