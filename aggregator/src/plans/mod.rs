//! Plans over the stored stream: the book of them, and a feed for each of their destinations.

mod book;
mod feed;
mod flow;
mod follower;
mod spec;
pub mod types;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::sync::watch;
use wattmesh_node::daemon::fail;
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_node::mqtt::Mqtt;
use wattmesh_node::{clock, disk};

use self::book::FeedId;
pub use self::book::{Act, Book, Change};
use self::feed::{Feed, Orders, Progress};
pub use self::spec::{Spec, check_name};
use self::types::{DestinationStatus, PlanChange, PlanStatus};
use crate::destinations::Site;
use crate::store::{Ends, Logs, Store};

/// Each destination has a thread, and reads the log for itself.
pub const MAX_PLANS: usize = 32;

/// The `[plans]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    output_dir: Option<PathBuf>,
    secrets_dir: Option<PathBuf>,
}

/// What all feeds share.
struct Surroundings {
    site: Site,
    logs: Logs,
    checkpoints: PathBuf,
    started: Instant,
    metrics: Metrics,
    delivered: Counter,
    failures: Counter,
}

impl Surroundings {
    fn checkpoint_file(&self, FeedId { born, index }: FeedId) -> PathBuf {
        self.checkpoints.join(format!("{born}-{index}"))
    }
}

struct Handle {
    orders: watch::Sender<Orders>,
    progress: watch::Receiver<Progress>,
    thread: JoinHandle<()>,
}

#[derive(Clone)]
pub struct Plans(Arc<Mutex<Registry>>);

pub struct Registry {
    pub book: Book,
    /// Those that are removed stay until they have finished.
    feeds: BTreeMap<FeedId, Handle>,
    around: Arc<Surroundings>,
}

impl Plans {
    /// Resumes the plans in the store's control log.
    pub fn start(
        settings: Settings,
        state_dir: &Path,
        broker: Option<Mqtt>,
        store: &mut Store,
        metrics: &Metrics,
    ) -> Result<Plans> {
        let around = Surroundings {
            site: Site {
                output_dir: settings.output_dir.unwrap_or_else(|| state_dir.join("output")),
                secrets_dir: settings.secrets_dir.unwrap_or_else(|| state_dir.join("secrets")),
                broker,
                kafka: None,
            },
            logs: store.logs(),
            checkpoints: state_dir.join("feeds"),
            started: Instant::now(),
            metrics: metrics.clone(),
            delivered: metrics.add("plan_deliveries", "Readings and alerts that plans' destinations took"),
            failures: metrics.add("plan_failures", "Attempts at a destination that will be made again"),
        };
        let mut registry =
            Registry { book: Book::default(), feeds: BTreeMap::new(), around: Arc::new(around) };
        for change in std::mem::take(&mut store.plan_changes) {
            let number = change.number;
            registry
                .book
                .apply(change)
                .with_context(|| format!("cannot restore change {number} to the plans"))?;
        }
        registry.clear_old_checkpoints()?;
        registry.brief_feeds(store.ends())?;

        let (plans, mut ends) = (Plans(Arc::new(Mutex::new(registry))), store.logs().ends);
        let waker = plans.clone();
        actix::spawn(async move {
            while ends.changed().await.is_ok() {
                waker.lock().wake_feeds();
            }
        });
        Ok(plans)
    }

    pub fn lock(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks what only this aggregator can know about a plan that is to run.
    pub fn check(&self, spec: &Spec) -> Result<()> {
        ensure!(spec.has_destinations(), "a plan in an aggregator needs a [[destination]]");
        let around = self.lock().around.clone();
        spec.check_each(|_, kind| kind.check_at(&around.site))
    }

    /// Waits for each feed's last checkpoint. Windows stay open, since the stream goes on at the next start.
    pub fn stop(&self) {
        let feeds = std::mem::take(&mut self.lock().feeds);
        let threads: Vec<_> = feeds.into_values().map(|feed| feed.thread).collect();
        threads.iter().for_each(|thread| thread.thread().unpark());
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl Registry {
    /// Makes a change durable and sets it going. Having the store keeps the logs from growing meanwhile,
    /// so no feed can pass the change's place before it knows of it.
    pub fn change(&mut self, store: &mut Store, plan: String, by: String, act: Act) -> Result<PlanChange> {
        let change =
            Change { number: self.book.next_number(), plan, by, at: clock::wall(), place: store.ends(), act };
        store.record_plan_change(change.clone())?;
        let made = self.book.apply(change)?;
        self.brief_feeds(store.ends()).map(|()| made)
    }

    fn brief_feeds(&mut self, place: Ends) -> Result<()> {
        let mut wanted = BTreeMap::new();
        for (name, plan) in &self.book.plans {
            let orders = |index| Orders { name: name.clone(), plan: plan.clone(), index, removed_at: None };
            wanted.extend(plan.feeds.iter().enumerate().map(|(index, id)| (*id, orders(index))));
        }
        self.feeds.retain(|_, feed| !feed.thread.is_finished());
        for (id, feed) in &self.feeds {
            feed.orders.send_modify(|orders| match wanted.remove(id) {
                Some(new) => *orders = new,
                None => _ = orders.removed_at.get_or_insert(place),
            });
        }
        // All are opened before any runs: one may have a file to cut back that another is to take over.
        let open = |(id, orders): (FeedId, Orders)| {
            Ok((id, Feed::open(id, orders.clone(), self.around.clone())?, orders))
        };
        for (id, feed, orders) in wanted.into_iter().map(open).collect::<Result<Vec<_>>>()? {
            let ((orders, inbox), progress) = (watch::channel(orders), feed.progress.subscribe());
            let run = move || feed.run(inbox).unwrap_or_else(|error| fail(error));
            let thread = thread::Builder::new().name("feed".into()).spawn(run)?;
            self.feeds.insert(id, Handle { orders, progress, thread });
        }
        self.wake_feeds();
        Ok(())
    }

    fn wake_feeds(&self) {
        self.feeds.values().for_each(|feed| feed.thread.thread().unpark());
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

    pub fn status(&self, name: &str) -> Option<PlanStatus> {
        let (plan, ends) = (self.book.plans.get(name)?, *self.around.logs.ends.borrow());
        let (spec, mut destinations, mut counts) = (&plan.latest().spec, Vec::new(), Vec::new());
        for (index, id) in plan.feeds.iter().enumerate() {
            let (feed, kind) = (self.feeds.get(id)?, &spec.destinations[index].kind);
            let Progress { revision, read, waiting, stages, tally, is_failing } =
                feed.progress.borrow().clone();
            let orders = feed.orders.borrow();
            let terms = orders.course().terms(revision);
            counts.push(((!terms.relays_alerts(), revision, read), stages));
            destinations.push(DestinationStatus {
                name: spec.label(index),
                kind: kind.name().into(),
                target: kind.target(),
                backlog: follower::side(ends, terms).items.saturating_sub(read) + waiting,
                delivered: tally.delivered,
                dropped: tally.dropped,
                failing: is_failing,
                last_error: tally.last_error,
            });
        }
        let (_, stages) = counts.into_iter().max_by_key(|(reach, _)| *reach)?;
        let (running, revision) = (plan.stopped_at.is_none(), plan.latest().number);
        Some(PlanStatus { name: name.into(), running, revision, stages, destinations })
    }
}
