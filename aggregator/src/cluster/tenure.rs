//! This node's hold on one partition, whenever the group gives it that.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use log::{info, warn};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use wattmesh_node::daemon::fail;

use super::archive::{Archive, Manifest};
use super::log::{KafkaLog, SEE_THE_MANUAL, end_after};
use super::topics::Pen;
use super::{Cluster, control};
use crate::home::assembly::Part;
use crate::home::silence::Silence;
use crate::hub::errands::Errand;
use crate::hub::{Hub, RETRY_AFTER};
use crate::layout::{HOME, PartitionSet};
use crate::partition::command::Command;
use crate::partition::control::Order;
use crate::partition::writer::Writer;
use crate::partition::{Partition, Setup};

const PAUSE: Duration = Duration::from_secs(2);
const PARTS_PER_CALL: usize = 1024;

pub struct Tenure {
    pub number: u8,
    pub cluster: Arc<Cluster>,
    pub hub: Arc<Hub>,
    pub setup: Setup,
    pub archive: Archive,
    pub assigned: watch::Receiver<PartitionSet>,
    pub is_stopping: watch::Receiver<bool>,
}

impl Tenure {
    /// Returns once the node is stopping and has let go.
    pub async fn tend(self) {
        while self.until_assigned(true).await {
            let held = tokio::select! {
                held = self.hold() => held,
                never = self.announce() => never,
            };
            if let Err(error) = held {
                let cause = format!("{error:#}");
                if self.cluster.troubles().insert(self.number, cause.clone()).as_ref() != Some(&cause) {
                    warn!("partition {}: {cause}", self.number);
                }
                // If it was deposed, the group is about to say so.
                _ = timeout(PAUSE, self.until_assigned(false)).await;
            }
        }
    }

    /// False if the node is stopping.
    async fn until_assigned(&self, wanted: bool) -> bool {
        let (mut assigned, mut is_stopping) = (self.assigned.clone(), self.is_stopping.clone());
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|is| *is) => false,
            set = assigned.wait_for(|set| set.has(self.number) == wanted) => set.is_ok(),
        }
    }

    /// Fails unless the log goes on from a checkpoint at this offset.
    async fn admit(&self, offset: i64) -> Result<()> {
        let mut pen = Pen::new(self.cluster.topics.clone(), self.number);
        let end = spawn_blocking(move || end_after(&mut pen, offset)).await??;
        ensure!(
            end > 0 || !self.archive.has_log()?,
            "{} has readings that neither Kafka nor the storage knows of; {SEE_THE_MANUAL}",
            self.archive.folder.display()
        );
        Ok(())
    }

    async fn hold(&self) -> Result<()> {
        let number = self.number;
        let manifest = tokio::select! {
            biased;
            _ = self.until_assigned(false) => return Ok(()),
            restored = self.archive.restore(async |offset| self.admit(offset).await) => restored?,
        };
        let mut pen = Pen::new(self.cluster.topics.clone(), number);
        let (archive, restored, setup) = (self.archive.clone(), manifest.clone(), self.setup.clone());
        let every = self.cluster.settings.checkpoint_every.into();
        let (opened, mut is_deposed) = spawn_blocking(move || {
            let ((control, silences), folder) = (control::load(&mut pen)?, archive.folder.clone());
            let log = KafkaLog::new(pen, archive, restored, every);
            let is_deposed = log.is_deposed.subscribe();
            let mut opened = Partition::open(number, &folder, Box::new(log), control, &setup)?;
            carry_over(&mut opened.writer, silences)?;
            anyhow::Ok((opened, is_deposed))
        })
        .await??;
        let partition = opened.start(manifest.log_end);
        self.cluster.troubles().remove(&number);
        self.hub.owned.send_modify(|owned| _ = owned.insert(number, partition.clone()));
        info!("took partition {number}, from its checkpoint at offset {}", manifest.offset);

        let work = async { tokio::join!(self.fetch_log(&partition, &manifest), self.tell_home(&partition)) };
        let outcome = tokio::select! {
            _ = self.until_assigned(false) => Ok(()),
            _ = is_deposed.wait_for(|is| *is) => Err(anyhow!("another node has taken it over")),
            _ = work => Ok(()),
        };
        self.hub.owned.send_modify(|owned| _ = owned.remove(&number));
        partition.stop().await.unwrap_or_else(|error| fail(error));
        info!("let go of partition {number}");
        outcome
    }

    /// Says where the partition is, and says so again if a deposed owner has had the last word.
    async fn announce(&self) -> Result<()> {
        let (mut owners, number) = (self.cluster.owners.subscribe(), self.number);
        loop {
            owners.wait_for(|owners| owners.get(&number) != Some(&self.cluster.me)).await?;
            if self.assigned.borrow().has(number) {
                let cluster = self.cluster.clone();
                let announce = move || {
                    control::announce(&mut Pen::new(cluster.topics.clone(), HOME), number, &cluster.me)
                };
                spawn_blocking(announce).await?.unwrap_or_else(|error| warn!("{error:#}"));
            }
            sleep(PAUSE).await;
        }
    }

    /// Readings are taken meanwhile. Only queries and plans that look back must wait.
    async fn fetch_log(&self, partition: &Partition, manifest: &Manifest) {
        while let Err(error) = self.archive.fetch_log(manifest).await {
            warn!("partition {}: {error:#}", self.number);
            sleep(5 * PAUSE).await;
        }
        partition.start_reading(&self.archive.folder).unwrap_or_else(|error| fail(error));
    }

    async fn tell_home(&self, partition: &Partition) {
        let mut unheard = partition.unheard.subscribe();
        while unheard.wait_for(|parts| !parts.is_empty()).await.is_ok() {
            let parts: Vec<_> = unheard.borrow().iter().take(PARTS_PER_CALL).cloned().collect();
            let count = parts.len();
            match self.hub.call(HOME, Tell(self.number, parts)).await {
                Ok(()) => partition.unheard.send_modify(|parts| _ = parts.drain(..count)),
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
    }
}

/// The control topic has more than the log only if the cluster has started afresh with it.
fn carry_over(writer: &mut Writer, mut silences: Vec<Silence>) -> Result<()> {
    writer.store.keep_plans_within_the_log();
    silences.retain(|silence| silence.id >= writer.store.state.home.desk.next_silence());
    silences.into_iter().try_for_each(|silence| writer.order(Order::Silence(silence)))
}

/// Tells home what a partition has found.
#[derive(Serialize, Deserialize)]
pub struct Tell(u8, Vec<Part>);

impl Errand for Tell {
    const NAME: &'static str = "tell";
    const CATCHES_UP: bool = false;
    type Reply = ();

    fn run(self, writer: &mut Writer) -> Result<()> {
        writer.propose(vec![Command::Hear(self.0, self.1)]).map(drop)
    }
}
