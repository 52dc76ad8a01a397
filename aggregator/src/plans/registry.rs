//! The book as this node knows it, and the feeds that run here. Its methods may block.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use log::warn;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wattmesh_node::daemon::fail;
use wattmesh_node::disk::{self, Cursor};

use super::book::{Book, Entry, FeedId};
use super::feed::Feed;
use super::orders::{Orders, Progress};
use super::shelf::Shelf;
use super::source::Source;
use super::types::{DestinationStatus, PlanStatus, Traffic};
use super::{Spec, Surroundings, follower};
use crate::hub::{Call, Hub};
use crate::partition::Partition;
use crate::partition::bulletin::{Bulletin, Ends};

struct Handle {
    orders: watch::Sender<Orders>,
    progress: watch::Receiver<Progress>,
    thread: JoinHandle<()>,
}

#[derive(PartialEq)]
enum Phase {
    /// It has yet to hear from home.
    New,
    Open,
    Closed,
}

pub struct Registry {
    pub book: Book,
    /// Those that are removed stay until they have finished.
    feeds: BTreeMap<FeedId, Handle>,
    around: Arc<Surroundings>,
    phase: Phase,
}

impl Registry {
    pub(super) fn new(around: Arc<Surroundings>) -> Registry {
        Registry { book: Book::default(), feeds: BTreeMap::new(), around, phase: Phase::New }
    }

    /// Feeds learn of the changes first, and only then that the logs have grown past them.
    pub(super) fn hear(&mut self, Bulletin { ends, plan_changes }: Bulletin, hub: &Arc<Hub>) -> Result<()> {
        let first_new = self.book.next_number();
        for change in plan_changes.iter().filter(|change| change.number >= first_new) {
            self.book.apply(change.clone());
            if self.book.plans.get(&change.plan).is_some_and(|plan| plan.flaw().is_some()) {
                self.end_feeds(|orders| orders.name == change.plan);
            }
            self.give_orders(change.place);
        }
        for (name, plan) in self.book.plans.iter().filter(|(_, plan)| plan.latest().number >= first_new) {
            if let Some(flaw) = plan.flaw() {
                warn!("plan {name} is stopped until it is edited, since this release cannot read it: {flaw}");
            }
        }
        if self.phase == Phase::New {
            self.phase = Phase::Open;
            self.clear_old_checkpoints()?;
        }
        self.around.ends.send_modify(|known| *known = known.latest(ends));
        self.feeds.retain(|_, feed| !feed.thread.is_finished());
        self.open_feeds(hub)?;
        self.around
            .sites
            .drop_stale(|feed, partition| self.book.may_have(feed) && hub.local(partition).is_some());
        self.feeds.values().for_each(|feed| feed.thread.thread().unpark());
        Ok(())
    }

    fn orders(&self) -> impl Iterator<Item = (FeedId, Orders)> {
        self.book.plans.iter().filter(|(_, plan)| plan.flaw().is_none()).flat_map(|(name, plan)| {
            let orders =
                move |index| Orders { name: name.clone(), plan: plan.clone(), index, removed_at: None };
            plan.feeds.iter().enumerate().map(move |(index, id)| (*id, orders(index)))
        })
    }

    fn give_orders(&self, place: Ends) {
        let mut wanted: BTreeMap<_, _> = self.orders().collect();
        for (id, feed) in &self.feeds {
            feed.orders.send_modify(|orders| match wanted.remove(id) {
                Some(new) => *orders = new,
                None => _ = orders.removed_at.get_or_insert(place),
            });
        }
    }

    fn open_feeds(&mut self, hub: &Arc<Hub>) -> Result<()> {
        let is_wanted = |(id, orders): &(FeedId, Orders)| {
            self.phase == Phase::Open && !self.feeds.contains_key(id) && runs_at(&orders.plan, hub)
        };
        // All are opened before any runs: one may have a file to cut back that another is to take over.
        let mut opened = Vec::new();
        for (id, orders) in self.orders().filter(is_wanted) {
            let fetched = hub.peers.as_ref().map(|peers| peers.fetch(&self.around.checkpoint_file(id)));
            if let Some(Err(error)) = fetched {
                warn!("plan {} waits for its checkpoint: {error:#}", orders.name);
                break;
            }
            opened.push((
                id,
                Feed::open(id, orders.clone(), self.around.clone(), Source::new(hub.clone(), id))?,
                orders,
            ));
        }
        for (id, feed, orders) in opened {
            let ((orders, inbox), progress) = (watch::channel(orders), feed.progress.subscribe());
            let run = move || feed.run(inbox).unwrap_or_else(|error| fail(error));
            let thread = thread::Builder::new().name("feed".into()).spawn(run)?;
            self.feeds.insert(id, Handle { orders, progress, thread });
        }
        Ok(())
    }

    /// Ends the feeds that go with partitions which the node no longer has.
    pub(super) fn release(&mut self, hub: &Arc<Hub>) -> Result<()> {
        let is_closed = self.phase == Phase::Closed;
        self.end_feeds(|orders| is_closed || !runs_at(&orders.plan, hub));
        Ok(())
    }

    /// Waits for their last checkpoints.
    fn end_feeds(&mut self, is_to_end: impl Fn(&Orders) -> bool) {
        let gone = self.feeds.extract_if(.., |_, feed| is_to_end(&feed.orders.borrow()));
        let threads: Vec<_> = gone.map(|(_, feed)| feed.thread).collect();
        threads.iter().for_each(|thread| thread.thread().unpark());
        threads.into_iter().for_each(|thread| _ = thread.join());
    }

    pub(super) fn close(&mut self, hub: &Arc<Hub>) -> Result<()> {
        self.phase = Phase::Closed;
        self.release(hub)
    }

    pub(super) fn has_feeds(&self) -> bool {
        !self.feeds.is_empty()
    }

    fn clear_old_checkpoints(&self) -> Result<()> {
        disk::create_folder(&self.around.checkpoints)?;
        let feeds = self.book.plans.values().flat_map(|plan| &plan.feeds);
        let in_use: Vec<_> = feeds.map(|id| self.around.checkpoint_file(*id)).collect();
        for entry in fs::read_dir(&self.around.checkpoints)? {
            let path = entry?.path();
            if !in_use.contains(&path) {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Two feeds cannot each write one file exactly once.
    pub fn check_files(&self, name: &str, spec: &Spec) -> Result<()> {
        spec.check_each(|_, kind| {
            for (other, plan) in self.book.plans.iter().filter(|(other, _)| *other != name) {
                let mut theirs = plan.latest().spec.destinations.iter();
                ensure!(
                    !theirs.any(|one| one.kind.shares_a_file_with(kind)),
                    "plan {other} has the same `path`"
                );
            }
            Ok(())
        })
    }

    /// Of the plans that go with the partition.
    pub fn statuses(&self, hub: &Hub, partition: u8) -> Result<Vec<PlanStatus>> {
        let node = (!hub.layout.is_single()).then_some(&*hub.name);
        let plans = self.book.plans.iter().filter(|(_, plan)| plan.partition(hub.layout) == partition);
        plans
            .map(|(name, plan)| {
                self.status(name, plan, node).with_context(|| format!("plan {name} has yet to start"))
            })
            .collect()
    }

    /// The first place in home's log that a feed of the partition's plans may still read.
    fn needs(&self, hub: &Hub, partition: u8) -> Result<Option<Cursor>> {
        // Only its feeds could say where they are.
        if self.book.plans.values().any(|plan| plan.flaw().is_some()) {
            return Ok(Some(Cursor::default()));
        }
        let mut due = self.orders().filter(|(_, orders)| orders.plan.partition(hub.layout) == partition);
        ensure!(due.all(|(id, _)| self.feeds.contains_key(&id)), "a plan has yet to start");
        let needs = self.feeds.values().filter_map(|feed| {
            let (revision, place) = feed.progress.borrow().saved;
            feed.orders.borrow().course().reads_the_log(revision).then_some(place)
        });
        Ok(needs.min())
    }

    /// That of the plan's oldest feed of readings, or of a later one while that is failing.
    pub(super) fn shelf(&self, name: &str) -> Result<Arc<Shelf>> {
        let feeds = self.book.plans.get(name).into_iter().flat_map(|plan| &plan.feeds);
        let shelves = feeds.filter_map(|id| {
            let feed = self.feeds.get(id).filter(|feed| !feed.orders.borrow().kind().takes_alerts())?;
            let progress = feed.progress.borrow();
            Some(((progress.is_failing, id), progress.shelf.clone()))
        });
        let best = shelves.min_by_key(|(rank, _)| *rank);
        best.map(|(_, shelf)| shelf).with_context(|| format!("plan {name} has yet to start"))
    }

    fn status(&self, name: &str, plan: &Entry, node: Option<&str>) -> Option<PlanStatus> {
        let (spec, ends) = (&plan.latest().spec, *self.around.ends.borrow());
        let (mut destinations, mut counts, mut all_traffic) = (Vec::new(), Vec::new(), Traffic::default());
        for (index, id) in plan.feeds.iter().enumerate().take(spec.destinations.len()) {
            let (feed, kind) = (self.feeds.get(id)?, &spec.destinations[index].kind);
            let Progress { revision, read, lag, waiting, stages, tally, is_failing, traffic, .. } =
                feed.progress.borrow().clone();
            let orders = feed.orders.borrow();
            let terms = orders.course().terms(revision);
            all_traffic += traffic;
            counts.push(((!terms.relays_alerts(), revision, read), stages));
            destinations.push(DestinationStatus {
                name: spec.label(index),
                kind: kind.name().into(),
                target: kind.target(),
                backlog: lag.unwrap_or(follower::side(ends, terms).items.saturating_sub(read)) + waiting,
                delivered: tally.delivered,
                dropped: tally.dropped,
                failing: is_failing,
                last_error: tally.last_error,
            });
        }
        let (_, stages) = counts.into_iter().max_by_key(|(reach, _)| *reach).unwrap_or_default();
        let unreadable = plan.flaw().is_some();
        Some(PlanStatus {
            name: name.into(),
            running: plan.stopped_at.is_none() && !unreadable,
            unreadable,
            revision: plan.latest().number,
            stages,
            destinations,
            source: spec.topic.as_ref().map(|source| source.topic().target()),
            node: node.map(String::from),
            traffic: all_traffic,
        })
    }
}

/// Asks how much of home's log the plans that run with a partition are keeping.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShowNeeds;

impl Call for ShowNeeds {
    const NAME: &'static str = "show-needs";
    type Reply = Option<Cursor>;

    async fn serve(self, hub: &Arc<Hub>, partition: &Partition) -> Result<Option<Cursor>> {
        hub.plans.refresh(hub).await?.needs(hub, partition.number)
    }
}

fn runs_at(plan: &Entry, hub: &Hub) -> bool {
    hub.local(plan.partition(hub.layout)).is_some()
}
