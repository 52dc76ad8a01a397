//! The calls that a partition's owner answers beside its writer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use wattmesh_node::disk::{Cursor, Reader};

use super::{Call, Hub};
use crate::api::{NodeStatus, PlanStatus};
use crate::partition::Partition;
use crate::partition::bulletin::{Bulletin, Ends};
use crate::partition::journal::Page;
use crate::partition::record::Item;

const SETTLE_WITHIN: Duration = Duration::from_secs(10);
/// A bulletin is sent after this even with no news, which shows that its sender lives.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// About how much of a log one call fetches.
const STRETCH_BYTES: u64 = 256 << 10;

/// Waits until home has heard all that the partition has found so far.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settle;

impl Call for Settle {
    const NAME: &'static str = "settle";
    type Reply = ();

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<()> {
        partition.catch_up().await?;
        let mut unheard = partition.unheard.subscribe();
        let last = unheard.borrow().back().map(|part| part.number);
        let heard = unheard.wait_for(|parts| parts.front().is_none_or(|first| Some(first.number) > last));
        timeout(SETTLE_WITHIN, heard).await.ok().context("it cannot reach the home partition")??;
        Ok(())
    }
}

/// Waits until the partition can answer a query.
#[derive(Clone, Serialize, Deserialize)]
pub struct Prepare;

impl Call for Prepare {
    const NAME: &'static str = "prepare";
    type Reply = ();

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<()> {
        partition.catch_up().await.and(partition.indexer().await).map(drop)
    }
}

/// What only the node itself knows.
#[derive(Serialize, Deserialize)]
pub struct Introduce;

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub name: Arc<str>,
    pub fabric: Option<NodeStatus>,
    pub mqtt_connected: Option<bool>,
    /// The gateway of each agent that has a session here.
    pub sessions: BTreeMap<Arc<str>, Arc<str>>,
}

impl Hub {
    pub fn introduce(&self) -> Introduction {
        let sessions = &self.presence.lock().sessions;
        let newest =
            sessions.iter().filter_map(|(agent, gateways)| Some((agent.clone(), gateways.last()?.clone())));
        Introduction {
            name: self.name.clone(),
            fabric: self.peers.as_ref().map(|peers| peers.describe()),
            mqtt_connected: self.broker.as_ref().map(|connected| *connected.borrow()),
            sessions: newest.collect(),
        }
    }
}

impl Call for Introduce {
    const NAME: &'static str = "introduce";
    type Reply = Introduction;

    async fn serve(self, hub: &Arc<Hub>, _: &Partition) -> Result<Introduction> {
        Ok(hub.introduce())
    }
}

/// Asks home for its bulletin, with only the changes to plans after one.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub last_change: u64,
    pub wait: Wait,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    No,
    ForAChange,
    /// Or for the logs to grow past these ends.
    ForMore(Ends),
}

impl Call for Brief {
    const NAME: &'static str = "brief";
    type Reply = Bulletin;

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<Bulletin> {
        let (Brief { last_change, wait }, mut bulletin) = (self, partition.logs.bulletin.clone());
        let has_news = |Bulletin { ends, plan_changes }: &Bulletin| {
            plan_changes.last().is_some_and(|last| last.number > last_change)
                || matches!(wait, Wait::ForMore(known) if known.earliest(*ends) != *ends)
        };
        if wait == Wait::No {
            partition.catch_up().await?;
        } else if let Ok(news) = timeout(LONGEST_WAIT, bulletin.wait_for(has_news)).await {
            news.ok().context("its owner has let go of it")?;
        }
        let Bulletin { ends, plan_changes } = bulletin.borrow().clone();
        let new = &plan_changes[plan_changes.partition_point(|change| change.number <= last_change)..];
        Ok(Bulletin { ends, plan_changes: Arc::new(new.to_vec()) })
    }
}

/// How the plans stand that run with the partition.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShowPlans;

impl Call for ShowPlans {
    const NAME: &'static str = "show-plans";
    type Reply = Vec<PlanStatus>;

    async fn serve(self, hub: &Arc<Hub>, partition: &Partition) -> Result<Vec<PlanStatus>> {
        hub.plans.refresh(hub).await?.statuses(hub, partition.number)
    }
}

/// Records, each with its end, and `None` for what is damaged or trimmed. There is at least one.
pub type Stretch<T> = Vec<(Option<T>, Cursor)>;

/// Fetches the main log from a place on.
#[derive(Serialize, Deserialize)]
pub struct ReadItems(pub Cursor);

impl Call for ReadItems {
    const NAME: &'static str = "read-items";
    type Reply = Stretch<Item>;

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<Stretch<Item>> {
        let read = partition.read(self.0, move |mut logs| {
            let (start, end) = (logs.readings.start()?, logs.ends().readings);
            if self.0 < start {
                return Ok(vec![(None, start)]);
            }
            stretch(&mut logs.readings, self.0, end, |entry| logs.damage.screen(entry))
        });
        read.await
    }
}

/// The same for home's history of alerts.
#[derive(Serialize, Deserialize)]
pub struct ReadPages(pub Cursor);

impl Call for ReadPages {
    const NAME: &'static str = "read-pages";
    type Reply = Stretch<Page>;

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<Stretch<Page>> {
        let read = partition.read(partition.logs.ends().readings, move |mut logs| {
            let end = logs.ends().alerts;
            stretch(&mut logs.alerts, self.0, end, |entry| entry.record)
        });
        read.await
    }
}

fn stretch<T: serde::de::DeserializeOwned>(
    reader: &mut Reader,
    from: Cursor,
    end: Cursor,
    screen: impl Fn(wattmesh_node::disk::Entry<T>) -> Option<T>,
) -> Result<Stretch<T>> {
    let mut records = Vec::new();
    reader.seek(from);
    while reader.position().offset < from.offset + STRETCH_BYTES
        && let Some(entry) = reader.next(end)?
    {
        records.push((screen(entry), reader.position()));
    }
    ensure!(!records.is_empty(), "its owner is behind");
    Ok(records)
}
