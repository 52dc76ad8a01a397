//! All that can happen to a partition. Whatever reads a clock or a socket does so before it makes a command,
//! so the same commands always give the same store, on whichever node.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::{Plan, Tier};
use wattmesh_monitor::weather::Temperatures;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::delivery::{Parcel, Receipt};
use wattmesh_protocol::frame::Standing;
use wattmesh_protocol::{Alert, Millis};

use super::control::Order;
use super::record::Event;
use super::store::Store;
use crate::api::access::book;
use crate::board::contacts::LinkReport;
use crate::detection::limits::Limits;
use crate::detection::replays::Origin;
use crate::fleet::register;
use crate::grids::shelf::Deposit;
use crate::home::assembly::{Cover, Part};
use crate::home::roster::{Link, Sighting};
use crate::layout::{HOME, PartitionSet};
use crate::plans;

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Deliver(Delivery),
    Learn(Temperatures),
    /// The stages in the settings of the partition's owner.
    Retune(Plan),
    Order(Order),
    EndReplay(Arc<str>),
    StartTallies,
    // The rest are for the home partition.
    Sight(Sighting),
    ChangePlan(plans::Change),
    ChangeAccess(book::Change),
    Grid(Deposit),
    Watch {
        time: Millis,
        patience: Millis,
    },
    /// From another partition.
    Hear(u8, Vec<Part>),
    /// Time has passed for the frames that wait for their parts.
    Wait(Millis),
    /// The broker has all that came of the log up to here, so the next owner need not publish it.
    Published(Cursor),
    ChangeFleet(register::Change),
}

/// One partition's share of one frame from one agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub agent: Arc<str>,
    pub gateway: Arc<str>,
    pub standing: Standing,
    /// The time since its last frame in which it had nothing waiting.
    pub attended: Millis,
    pub received: Millis,
    /// `None` where no parts need joining.
    pub cover: Option<Cover>,
    /// What the frame tells of the weather.
    pub temperatures: Temperatures,
    pub parcels: Vec<Parcel>,
    pub ahead: Vec<Alert>,
    /// For home alone.
    pub link: Option<LinkReport>,
    pub limits: Limits,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub receipts: Vec<Receipt>,
    /// From home: the partitions that wait for the agent's series.
    pub reach: PartitionSet,
}

impl Command {
    pub fn apply(self, store: &mut Store) -> Result<Answer> {
        let (mut answer, mut agent, mut frame) = (Answer::default(), None, None);
        match self {
            Command::Deliver(delivery) => {
                agent = Some(delivery.agent.clone());
                frame = delivery.cover.filter(|cover| cover.awaited.has(store.number)).map(|cover| cover.id);
                answer = delivery.apply(store)?;
            }
            Command::Learn(temperatures) => store.change(|monitor| monitor.learn(temperatures))?,
            Command::Retune(plan) => store.change(|monitor| monitor.retune(plan, Tier::Centre))?,
            Command::Order(order) => {
                agent = order.agent().cloned();
                store.order(order)?;
            }
            Command::EndReplay(replay) => store.note(Event::ReplayEnded(replay))?,
            Command::Sight(sighting) => store.note(Event::Sighted(sighting))?,
            Command::ChangePlan(change) => store.change_plan(change),
            Command::ChangeAccess(change) => store.change_access(change),
            Command::ChangeFleet(change) => store.change_fleet(change),
            Command::Grid(deposit) => deposit.apply(store)?,
            Command::StartTallies => store.note(Event::TalliesStarted)?,
            Command::Watch { time, patience } => store.note(Event::Watched { time, patience })?,
            Command::Hear(partition, parts) => {
                for part in parts {
                    store.assemble(|assembly| assembly.part(partition, part))?;
                }
            }
            Command::Wait(time) => store.assemble(|assembly| assembly.wait(time))?,
            Command::Published(end) => store.forget_published(end),
        }
        store.end_command(agent, frame);
        Ok(answer)
    }
}

impl Delivery {
    fn apply(self, store: &mut Store) -> Result<Answer> {
        let Delivery { agent, gateway, standing, received, limits, .. } = self;
        // Nobody waits for a recording.
        let is_live = Origin::of(&agent) == Origin::Agent;
        if store.number == HOME {
            let link = Link { gateway, pulse: standing.pulse() };
            if is_live && store.state.home.roster.links.get(&agent) != Some(&link) {
                store.note(Event::Sighted(Sighting::Linked(agent.clone(), link)))?;
            }
            if let Some(cover) = self.cover {
                store.assemble(|assembly| assembly.cover(&agent, cover))?;
            }
        }
        store.state.detection.monitor.pass(&agent, self.attended);
        let receipts = self.parcels.into_iter().map(|parcel| store.take(&agent, parcel, received, limits));
        let receipts = receipts.collect::<Result<_>>()?;
        store.change(|monitor| monitor.learn(self.temperatures))?;
        store.end_delivery()?;
        store.take_ahead(&agent, self.ahead, limits)?;
        if is_live && !standing.is_behind {
            if store.state.detection.has_overtaken(&agent) {
                store.note(Event::CaughtUp(agent.clone()))?;
            }
            store.change(|monitor| monitor.sweep(&agent, standing.interval.0))?;
        }
        Ok(Answer { receipts, reach: store.state.home.assembly.reach(&agent) })
    }
}
