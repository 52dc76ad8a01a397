//! Plans over the stored stream or a topic: the book of them, and a feed for each of their destinations.
//!
//! Home has the changes to the plans. Each node keeps its book up with those, and runs the plans that
//! go with the partitions it has.

mod book;
pub mod draft;
mod feed;
mod flow;
mod follower;
mod orders;
mod registry;
mod shelf;
mod sieve;
mod sites;
mod source;
mod spec;
mod steps;
mod topic;
pub mod types;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use wattmesh_node::daemon::fail;
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_node::mqtt::Mqtt;

use self::book::FeedId;
pub use self::book::{Act, Change};
pub use self::registry::{Registry, ShowNeeds};
pub use self::shelf::{Pick, ShowSamples, Summary};
#[cfg(feature = "kafka")]
pub use self::sites::AskSite;
use self::sites::Sites;
pub(crate) use self::spec::{Delivery, MAX_BYTES};
pub use self::spec::{Spec, check_name};
use self::types::Traffic;
use crate::destinations::Site;
use crate::hub::calls::{Brief, Wait};
use crate::hub::{Hub, RETRY_AFTER, Unavailable};
use crate::kafka::Connection;
use crate::layout::HOME;
use crate::partition::bulletin::Ends;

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
    /// How far home's logs may be read.
    ends: watch::Sender<Ends>,
    checkpoints: PathBuf,
    started: Instant,
    metrics: Metrics,
    delivered: Counter,
    failures: Counter,
    /// Calls, replies, offers and fetched readings.
    traffic: [Counter; 4],
    /// Those of this node's partitions, for feeds on any node.
    sites: Sites,
}

impl Surroundings {
    fn count_traffic(&self, before: Traffic, after: Traffic) {
        let [before, after] = [before, after].map(|one| [one.calls, one.replies, one.offers, one.fetched]);
        for (counter, (before, after)) in self.traffic.iter().zip(before.into_iter().zip(after)) {
            counter.inc_by(after - before);
        }
    }

    fn checkpoint_file(&self, FeedId { born, index }: FeedId) -> PathBuf {
        self.checkpoints.join(format!("{born}-{index}"))
    }
}

pub struct Plans {
    registry: Arc<Mutex<Registry>>,
    around: Arc<Surroundings>,
    /// Whether any feed runs here.
    has_feeds: watch::Sender<bool>,
}

impl Plans {
    pub fn new(
        settings: Settings,
        state_dir: &Path,
        broker: Option<Mqtt>,
        kafka: Option<Connection>,
        metrics: &Metrics,
    ) -> Plans {
        let around = Arc::new(Surroundings {
            site: Site {
                output_dir: settings.output_dir.unwrap_or_else(|| state_dir.join("output")),
                secrets_dir: settings.secrets_dir.unwrap_or_else(|| state_dir.join("secrets")),
                broker,
                kafka,
            },
            ends: watch::Sender::default(),
            checkpoints: state_dir.join("feeds"),
            started: Instant::now(),
            metrics: metrics.clone(),
            delivered: metrics.add("plan_deliveries", "Readings and alerts that plans' destinations took"),
            failures: metrics.add("plan_failures", "Attempts at a destination that will be made again"),
            traffic: [
                metrics.add("plan_site_calls", "Calls that plans' `bernoulli` stages made to partitions"),
                metrics.add("plan_site_replies", "Replies to those calls"),
                metrics.add("plan_site_offers", "Readings in those replies"),
                metrics.add("plan_fetched_readings", "Readings that plans fetched whole from partitions"),
            ],
            sites: Sites::default(),
        });
        Plans {
            registry: Arc::new(Mutex::new(Registry::new(around.clone()))),
            around,
            has_feeds: watch::Sender::new(false),
        }
    }

    /// Keeps up with home and with the node's partitions, for as long as the node runs.
    pub async fn follow(hub: Arc<Hub>) {
        let (plans, mut owned) = (&hub.plans, hub.owned.subscribe());
        let mut has_feeds = plans.has_feeds.subscribe();
        let mut wait = Wait::No;
        loop {
            let briefed = tokio::select! {
                briefed = plans.brief(&hub, wait) => briefed.is_ok(),
                _ = has_feeds.changed() => true,
                _ = owned.changed() => {
                    // A feed must end here even while home is away, since it is about to start elsewhere.
                    plans.update(&hub, Registry::release).await;
                    has_feeds.mark_unchanged();
                    wait = Wait::No;
                    continue;
                }
            };
            wait = match *has_feeds.borrow_and_update() {
                _ if !briefed => Wait::No,
                true => Wait::ForMore(*plans.around.ends.borrow()),
                false => Wait::ForAChange,
            };
            if !briefed {
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    /// The registry, with every change that home has made so far.
    pub async fn refresh(&self, hub: &Arc<Hub>) -> Result<OwnedMutexGuard<Registry>, Unavailable> {
        self.brief(hub, Wait::No).await
    }

    async fn brief(&self, hub: &Arc<Hub>, wait: Wait) -> Result<OwnedMutexGuard<Registry>, Unavailable> {
        let last_change = self.registry.lock().await.book.next_number() - 1;
        let bulletin = hub.call(HOME, Brief { last_change, wait }).await?;
        Ok(self.update(hub, |registry, hub| registry.hear(bulletin, hub)).await)
    }

    /// On a thread that may block, since feeds are opened and waited for.
    async fn update(
        &self,
        hub: &Arc<Hub>,
        act: impl FnOnce(&mut Registry, &Arc<Hub>) -> Result<()> + Send + 'static,
    ) -> OwnedMutexGuard<Registry> {
        let (mut registry, hub) = (self.registry.clone().lock_owned().await, hub.clone());
        let updated = tokio::task::spawn_blocking(move || {
            act(&mut registry, &hub).unwrap_or_else(|error| fail(error));
            let now = registry.has_feeds();
            hub.plans.has_feeds.send_if_modified(|before| std::mem::replace(before, now) != now);
            registry
        });
        updated.await.unwrap_or_else(|error| fail(error))
    }

    /// Checks what only an aggregator can know about a plan that is to run.
    pub fn check(&self, spec: &Spec) -> Result<()> {
        spec.check_at(&self.around.site)
    }

    /// Waits for each feed's last checkpoint. Windows stay open, since the stream goes on at the next start.
    pub async fn stop(&self, hub: &Arc<Hub>) {
        self.update(hub, Registry::close).await;
    }
}
