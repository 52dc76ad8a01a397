//! The calls that a partition's writer answers.

use std::sync::Arc;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wattmesh_node::clock;
use wattmesh_protocol::{Acknowledgement, Alert, AlertId, timestamp};

use super::{Call, Hub};
use crate::api::{AgentStatus, NewSilence, Retirement, Status};
use crate::home::roster::Node;
use crate::home::silence::Silence;
use crate::layout::HOME;
use crate::partition::Partition;
use crate::partition::command::{Answer, Command, Delivery};
use crate::partition::control::Order;
use crate::partition::writer::Writer;
use crate::plans::{Act, Change};

/// Each revision of each alert is compared with all of them.
const MAX_SILENCES: usize = 1000;

pub trait Errand: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    /// Its answer rests on the state, which a deposed owner would have out of date.
    const CATCHES_UP: bool = true;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    fn run(self, writer: &mut Writer) -> Result<Self::Reply>;
}

impl<E: Errand> Call for E {
    const NAME: &'static str = <E as Errand>::NAME;
    type Reply = <E as Errand>::Reply;

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<Self::Reply> {
        let run = |writer: &mut Writer| {
            if E::CATCHES_UP {
                writer.propose(Vec::new())?;
            }
            self.run(writer)
        };
        partition.ask(run).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct Deliver(pub Vec<Delivery>);

impl Errand for Deliver {
    const NAME: &'static str = "deliver";
    const CATCHES_UP: bool = false;
    type Reply = Vec<Answer>;

    fn run(self, writer: &mut Writer) -> Result<Vec<Answer>> {
        writer.deliver(self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub struct HearGateways {
    pub heard: Vec<Arc<str>>,
    /// The node's sessions wait for another partition, so home cannot hear their agents.
    pub is_held_up: bool,
}

impl Errand for HearGateways {
    const NAME: &'static str = "hear-gateways";
    const CATCHES_UP: bool = false;
    type Reply = ();

    fn run(self, writer: &mut Writer) -> Result<()> {
        if self.is_held_up {
            writer.lookout.start_over();
        }
        for gateway in self.heard {
            writer.board.contacts.write().hear_gateway(&gateway, clock::wall());
            writer.lookout.hear_gateway(gateway);
        }
        Ok(())
    }
}

/// The part of the status that one partition knows.
#[derive(Serialize, Deserialize)]
pub struct Describe;

impl Errand for Describe {
    const NAME: &'static str = "describe";
    type Reply = Status;

    fn run(self, Writer { store, behind, keeper, .. }: &mut Writer) -> Result<Status> {
        let (detection, home) = (&store.state.detection, &store.state.home);
        let (readings, damaged_readings) =
            keeper.as_ref().map(|keeper| keeper.readings()).unwrap_or_default();
        let mut status = Status {
            readings,
            damaged_readings,
            history: keeper.as_ref().map(|keeper| keeper.status()).unwrap_or_default(),
            meters: store.names.len(),
            series: detection.monitor.catalog.len(),
            alerts_firing: home.desk.firing(),
            silences: home.desk.silences().count(),
            ..Status::default()
        };
        for (name, agent) in &detection.agents {
            let (readings, last_batch) = (agent.readings, Some(timestamp(agent.last_batch)));
            status
                .agents
                .insert(name.clone(), AgentStatus { readings, last_batch, ..AgentStatus::default() });
        }
        if store.number == HOME {
            let mut counted = std::mem::take(&mut status.agents);
            for name in home.roster.links.keys() {
                let (behind, offline) =
                    (behind.contains(name), home.roster.is_lost(&Node::Agent(name.clone())));
                let agent = AgentStatus { behind, offline, ..counted.remove(name).unwrap_or_default() };
                status.agents.insert(name.clone(), agent);
            }
        }
        Ok(status)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Acknowledge(pub AlertId, pub String);

impl Errand for Acknowledge {
    const NAME: &'static str = "acknowledge";
    /// `None` unless it is firing.
    type Reply = Option<Alert>;

    fn run(self, writer: &mut Writer) -> Result<Option<Alert>> {
        let Acknowledge(id, by) = self;
        if writer.store.state.home.desk.find(id).is_some() {
            writer.order(Order::Acknowledge(id, Acknowledgement { by: by.into(), at: clock::wall() }))?;
        }
        Ok(writer.store.state.home.desk.find(id).cloned())
    }
}

impl Errand for NewSilence {
    const NAME: &'static str = "silence";
    /// `None` if there are too many.
    type Reply = Option<Silence>;

    fn run(self, writer: &mut Writer) -> Result<Option<Silence>> {
        let (NewSilence { meter, channel, kind, length, by, comment }, desk) =
            (self, &writer.store.state.home.desk);
        if desk.silences().count() >= MAX_SILENCES {
            return Ok(None);
        }
        let (id, now) = (desk.next_silence(), clock::wall());
        let (start, end) = (timestamp(now), timestamp(now + length.0));
        let silence = Silence { id, meter, channel, kind, by: by.unwrap_or_default(), comment, start, end };
        writer.order(Order::Silence(silence.clone())).map(|()| Some(silence))
    }
}

#[derive(Serialize, Deserialize)]
pub struct EndSilence(pub u64);

impl Errand for EndSilence {
    const NAME: &'static str = "end-silence";
    type Reply = Option<Silence>;

    fn run(self, writer: &mut Writer) -> Result<Option<Silence>> {
        let silence = writer.store.state.home.desk.silences().find(|silence| silence.id == self.0).cloned();
        silence.map(|silence| writer.order(Order::EndSilence(self.0)).map(|()| silence)).transpose()
    }
}

impl Errand for Retirement {
    const NAME: &'static str = "retire";
    /// Whether the partition knew it. Only home can say that of an agent.
    type Reply = bool;

    fn run(self, writer: &mut Writer) -> Result<bool> {
        let store = &writer.store;
        let order = match self {
            Retirement::Agent(agent) => {
                let is_known = match store.number {
                    HOME => store.state.home.roster.links.contains_key(&agent),
                    _ => store.state.detection.agents.contains_key(&agent),
                };
                is_known.then(|| Order::RetireAgent { agent, now: clock::wall() })
            }
            Retirement::Meter(meter) => {
                store.names.owner(&meter).cloned().map(|agent| Order::RetireMeter { agent, meter })
            }
        };
        order.map_or(Ok(false), |order| writer.order(order).map(|()| true))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EndReplay(pub Arc<str>);

impl Errand for EndReplay {
    const NAME: &'static str = "end-replay";
    const CATCHES_UP: bool = false;
    type Reply = ();

    fn run(self, writer: &mut Writer) -> Result<()> {
        writer.propose(vec![Command::EndReplay(self.0)]).map(drop)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ChangePlan {
    pub number: u64,
    pub plan: String,
    pub by: String,
    pub act: Act,
}

impl Errand for ChangePlan {
    const NAME: &'static str = "change-plan";
    /// False if another change has come first.
    type Reply = bool;

    fn run(self, writer: &mut Writer) -> Result<bool> {
        let ChangePlan { number, plan, by, act } = self;
        let change = Change { number, plan, by, at: clock::wall(), place: writer.store.ends(), act };
        let before = writer.store.plan_changes().len();
        writer.propose(vec![Command::ChangePlan(change.clone())])?;
        Ok(writer.store.plan_changes()[before..].contains(&change))
    }
}
