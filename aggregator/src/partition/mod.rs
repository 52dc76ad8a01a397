//! One partition: a log of commands, the store that follows from it, and the index and the history of that.

pub mod alert_index;
pub mod bulletin;
mod checkpoints;
pub mod command;
pub mod control;
mod damage;
pub mod index;
pub mod journal;
pub mod log;
pub mod record;
mod state;
pub mod store;
pub mod writer;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use actix::{Actor, Addr, Arbiter, ArbiterHandle};
use anyhow::{Context, Result, ensure};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use wattmesh_analytics::Plan;
use wattmesh_history::{Compactor, Location};
use wattmesh_node::daemon::Stop;
use wattmesh_node::disk::Cursor;
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::Broker;
use wattmesh_node::outbox::{Outbox, Pickup};

use self::alert_index::AlertIndex;
use self::bulletin::Logs;
use self::control::Control;
use self::index::{Indexer, Refresh};
use self::log::Log;
use self::store::Store;
use self::writer::{Request, Writer};
use crate::board::Board;
use crate::climate::Climate;
use crate::detection::limits::Limits;
use crate::fleet::Fleet;
use crate::history::{self, Keeper};
use crate::home::assembly::Part;
use crate::home::lookout::Liveness;
use crate::layout::{HOME, Layout, PartitionSet};

/// How long a reader waits for the older part of the log to be fetched.
const HISTORY_WITHIN: Duration = Duration::from_secs(5);

/// Some four million alerts.
const OUTBOX_BYTES: u64 = 1 << 30;

/// What the node gives to each of its partitions.
#[derive(Clone)]
pub struct Setup {
    pub layout: Layout,
    pub plan: Plan,
    pub liveness: Liveness,
    pub limits: Limits,
    pub fleet: Arc<Fleet>,
    pub history: history::Settings,
    pub location: Location,
    pub climate: Climate,
    /// Where home's alerts go.
    pub publisher: Option<Broker>,
    pub grids: Arc<crate::grids::Workshop>,
    pub metrics: Metrics,
}

/// A single node and a cluster's keep their readings in different places, and neither would see the other's.
pub fn check_state_dir(folder: &Path, is_in_cluster: bool) -> Result<()> {
    let has = |name: &str| folder.join(name).exists();
    let is_of_cluster = (HOME..=PartitionSet::LAST).any(|number| has(&format!("partition-{number}")));
    let (folder, advice) = (folder.display(), "give it another `state_dir`");
    ensure!(
        !(is_in_cluster && has("log")),
        "{folder} is a single node's, whose readings a cluster cannot take over; {advice}"
    );
    ensure!(
        is_in_cluster || !is_of_cluster,
        "{folder} is that of a cluster's node; put [cluster] back, or {advice}"
    );
    Ok(())
}

/// A partition that has caught up with its log, and does nothing yet.
pub struct Opened {
    pub writer: Writer,
    outlet: Option<(Broker, Pickup)>,
}

/// A handle on a partition that this node has.
pub struct Partition {
    pub number: u8,
    pub writer: Addr<Writer>,
    pub logs: Logs,
    pub board: Board,
    pub keeper: Option<Arc<Keeper>>,
    /// What home has yet to hear.
    pub unheard: watch::Sender<VecDeque<Part>>,
    /// The log is on this disk from here on, and all of it once there is an indexer.
    restored_from: Cursor,
    indexer: watch::Sender<Option<Addr<Indexer>>>,
    threads: [ArbiterHandle; 2],
    /// The keeper's thread, which ends when the sender is dropped.
    keeping: Mutex<Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>>,
    publishing: Option<JoinHandle<()>>,
}

impl Opened {
    pub fn start(self, restored_from: Cursor) -> Arc<Partition> {
        let (Opened { writer, outlet }, threads) = (self, [Arbiter::new().handle(), Arbiter::new().handle()]);
        Arc::new(Partition {
            number: writer.store.number,
            logs: writer.store.logs(),
            board: writer.board.clone(),
            keeper: writer.keeper.clone(),
            unheard: writer.store.unheard.clone(),
            writer: Writer::start_in_arbiter(&threads[0], |_| writer),
            restored_from,
            indexer: watch::Sender::new(None),
            threads,
            keeping: Mutex::default(),
            publishing: outlet.map(|(broker, pickup)| broker.serve(pickup)),
        })
    }
}

impl Partition {
    /// It blocks while it replays the log's tail.
    pub fn open(
        number: u8,
        folder: &Path,
        log: Box<dyn Log>,
        control: Control,
        setup: &Setup,
    ) -> Result<Opened> {
        let broker = setup.publisher.clone().filter(|_| number == HOME);
        let outbox =
            broker.is_some().then(|| Outbox::open(&folder.join("outbox"), OUTBOX_BYTES, &setup.metrics));
        let (outbox, pickup) = outbox.transpose()?.unzip();
        // First, so that the log that it is compared with is no older than it.
        let has_readings = setup.layout.with_readings().contains(&number);
        let compactor = has_readings.then(|| Compactor::open(setup.location.clone(), number)).transpose()?;
        let mut writer =
            Writer::new(Store::open(folder, number, control, outbox, setup)?, log, setup.clone())?;
        let keep =
            |compactor| Keeper::new(compactor, writer.store.logs(), setup.history.clone(), &setup.metrics);
        writer.keeper = compactor.map(keep).transpose()?.map(Arc::new);
        Ok(Opened { writer, outlet: broker.zip(pickup) })
    }

    /// Starts the index and the history. Call it once the whole log is on this disk.
    pub fn start_reading(&self, folder: &Path) -> Result<()> {
        let indexer = Indexer::open(&folder.join("index"), self.logs.clone())?;
        self.indexer.send_replace(Some(Indexer::start_in_arbiter(&self.threads[1], |_| indexer)));
        if let Some(keeper) = self.keeper.clone() {
            let (sender, stop) = mpsc::channel();
            let thread = thread::Builder::new().name("history".into()).spawn(move || keeper.run(stop))?;
            *self.keeping.lock().unwrap_or_else(PoisonError::into_inner) = Some((sender, thread));
        }
        Ok(())
    }

    pub fn keeper(&self) -> Result<Arc<Keeper>> {
        self.keeper.clone().context("it has no readings")
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.send(Request(act)).await.ok().context("its owner is letting go of it")?
    }

    /// Fails unless the node has all that the partition's log does.
    pub async fn catch_up(&self) -> Result<()> {
        self.ask(|writer| writer.propose(Vec::new()).map(drop)).await
    }

    pub async fn indexer(&self) -> Result<Addr<Indexer>> {
        let mut indexer = self.indexer.subscribe();
        let ready = tokio::time::timeout(HISTORY_WITHIN, indexer.wait_for(Option::is_some)).await;
        ready
            .ok()
            .and_then(|indexer| indexer.ok()?.clone())
            .context("its new owner is still fetching its log")
    }

    pub async fn index(&self) -> Result<AlertIndex> {
        self.indexer().await?.send(Refresh).await?
    }

    /// Runs a reader of the logs from `from` on, on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        from: Cursor,
        read: impl FnOnce(Logs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if from < self.restored_from {
            self.indexer().await?;
        }
        let logs = self.logs.clone();
        let outcome = tokio::task::spawn_blocking(|| read(logs)).await?;
        // Its files may have gone since, and a reader steps over what is missing.
        ensure!(self.writer.connected(), "its owner has let go of it");
        outcome
    }

    pub async fn stop(&self) -> Result<()> {
        self.publishing.iter().for_each(JoinHandle::abort);
        self.writer.send(Stop).await??;
        let keeping = self.keeping.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(thread) = keeping.map(|(_stop, thread)| thread) {
            _ = tokio::task::spawn_blocking(|| thread.join()).await?;
        }
        if let Some(indexer) = self.indexer.send_replace(None) {
            indexer.send(Stop).await??;
        }
        self.threads.iter().for_each(|thread| _ = thread.stop());
        Ok(())
    }
}
