//! The calls that are answered from a partition's board or its index, and so never wait for its writer.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::load::{Level, Load};
use wattmesh_analytics::{Plan, Weather};
use wattmesh_protocol::{Alert, AlertId, Key, Millis, Severity};

use super::{Call, Hub, Unavailable};
use crate::api::NodeStatus;
use crate::api::fleet::{AgentList, AgentsFilter, GatewayContact, MeterList, MeterStatus, MetersFilter};
use crate::board::Board;
use crate::home::silence::Silence;
use crate::partition::Partition;
use crate::partition::alert_index::{AlertIndex, AlertPage, AlertSearch};

/// Makes a call of a request and a function of the board.
macro_rules! from_board {
    ($name:literal, $call:ty => $reply:ty, $read:expr) => {
        impl Call for $call {
            const NAME: &'static str = $name;
            type Reply = $reply;

            async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<$reply> {
                let read: fn(Self, &Board) -> $reply = $read;
                Ok(read(self, &partition.board))
            }
        }
    };
}

/// The same for the index of alerts, which may have to be read from the disk.
macro_rules! from_index {
    ($name:literal, $call:ty => $reply:ty, $read:expr) => {
        impl Call for $call {
            const NAME: &'static str = $name;
            type Reply = $reply;

            async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<$reply> {
                let read: fn(Self, AlertIndex) -> Result<$reply> = $read;
                let index = partition.index().await?;
                tokio::task::spawn_blocking(move || read(self, index)).await?
            }
        }
    };
}

/// A partition's counts, and how its node stands.
#[derive(Clone, Serialize, Deserialize)]
pub struct Glance;

#[derive(Serialize, Deserialize)]
pub struct Share {
    pub node: Arc<str>,
    pub fabric: Option<NodeStatus>,
    pub mqtt_connected: Option<bool>,
    pub readings: u64,
    pub damaged_readings: u64,
    pub meters: usize,
    pub series: usize,
    // The rest is home's.
    pub gateways: Vec<GatewayContact>,
    pub troubled_agents: usize,
}

impl Call for Glance {
    const NAME: &'static str = "glance";
    type Reply = Share;

    async fn serve(self, hub: &Arc<Hub>, partition: &Partition) -> Result<Share> {
        let Board { census, contacts, .. } = &partition.board;
        let (readings, damaged_readings) =
            partition.keeper.as_ref().map(|keeper| keeper.readings()).unwrap_or_default();
        let fabric = hub.peers.as_ref().map(|peers| peers.describe());
        let (census, contacts) = (census.read(), contacts.read());
        Ok(Share {
            node: hub.name.clone(),
            fabric,
            mqtt_connected: hub.broker.as_ref().map(|connected| *connected.borrow()),
            readings,
            damaged_readings,
            meters: census.meters(),
            series: census.series(),
            gateways: contacts.gateways(),
            troubled_agents: contacts.troubled(),
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ShowLoad;
from_board!("show-load", ShowLoad => Load, |_, board| board.census.read().load.clone());

pub fn sum_loads(loads: impl IntoIterator<Item = Load>) -> Vec<Level> {
    let mut sum = Load::default();
    loads.into_iter().for_each(|load| sum.join(&load));
    sum.levels()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ListMeters(MetersFilter, usize);
from_board!("list-meters", ListMeters => MeterList, |ListMeters(filter, most), board| {
    board.census.read().search(filter.search.as_deref().unwrap_or_default(), filter.after.as_deref(), most)
});

#[derive(Serialize, Deserialize)]
pub struct FindMeter(String);
from_board!("find-meter", FindMeter => Option<MeterStatus>, |call, board| board.census.read().find(&call.0));

impl Hub {
    /// In order of name.
    pub async fn meters(
        self: &Arc<Hub>,
        filter: &MetersFilter,
        most: usize,
    ) -> Result<MeterList, Unavailable> {
        let lists = self.call_each(self.layout.with_readings(), ListMeters(filter.clone(), most + 1)).await?;
        let complete = lists.iter().all(|list| list.complete);
        let mut meters: Vec<_> = lists.into_iter().flat_map(|list| list.meters).collect();
        meters.sort_by(|a, b| a.name.cmp(&b.name));
        let next = (meters.len() > most).then(|| meters[most - 1].name.clone());
        meters.truncate(most);
        Ok(MeterList { meters, next, complete })
    }

    pub async fn meter(self: &Arc<Hub>, name: &str) -> Result<Option<MeterStatus>, Unavailable> {
        self.call(self.layout.of_key(Key::of(name)), FindMeter(name.into())).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListAgents(pub AgentsFilter, pub usize);
from_board!("list-agents", ListAgents => AgentList, |call, board| board.contacts.read().agents(&call.0, call.1));

#[derive(Serialize, Deserialize)]
pub struct ListSilences;
from_board!("list-silences", ListSilences => Vec<Silence>, |_, board| board.notices.read().silences.clone());

/// The plan that a partition judges its readings by, and the weather of a span.
#[derive(Serialize, Deserialize)]
pub struct ShowJudge(pub Range<Millis>);
from_board!("show-judge", ShowJudge => (Plan, Weather), |call, board| {
    let notices = board.notices.read();
    (notices.plan.clone(), notices.weather.within(call.0))
});

from_index!("search-alerts", AlertSearch => AlertPage, |search, index| index.search(&search));

#[derive(Serialize, Deserialize)]
pub struct FindAlert(pub AlertId);
from_index!("find-alert", FindAlert => Option<Alert>, |call, index| index.find(call.0));

/// For each of these meters, the severities of the alerts that fire.
#[derive(Serialize, Deserialize)]
pub struct ShowFiring(pub Vec<Arc<str>>);
from_index!("show-firing", ShowFiring => Vec<Vec<Severity>>, |call, index| {
    call.0.iter().map(|meter| index.firing(meter)).collect()
});
