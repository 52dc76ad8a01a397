//! The actor that owns the store. It has a thread of its own, because it waits for the disk.

use std::sync::Arc;

use actix::prelude::*;
use anyhow::Result;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use wattmesh_node::clock;
use wattmesh_node::daemon::{Ping, Stop, fail};
use wattmesh_protocol::delivery::{Parcel, Receipt};
use wattmesh_protocol::timestamp;

use crate::api::{AgentStatus, Status};
use crate::store::Store;

/// Deliveries that may wait, and so the most that share one sync.
const QUEUE: usize = 256;

/// One frame from one agent.
pub struct Delivery {
    pub agent: Arc<str>,
    pub parcels: Vec<Parcel>,
    /// Reserved beforehand, so that a session that does not read its receipts holds up only itself.
    pub answer: mpsc::OwnedPermit<Vec<Receipt>>,
}

pub struct Writer(Store);

impl Writer {
    /// Deliveries go through a channel rather than the mailbox: it has a real bound, keeps their
    /// order when full, and hands over all that arrived during the last sync.
    pub fn spawn(store: Store) -> (Addr<Writer>, mpsc::Sender<Delivery>) {
        let (deliveries, queue) = mpsc::channel(QUEUE);
        let writer = Writer::start_in_arbiter(&Arbiter::new().handle(), |ctx| {
            ctx.add_stream(ReceiverStream::new(queue).ready_chunks(QUEUE));
            Writer(store)
        });
        (writer, deliveries)
    }

    fn commit(&mut self, group: Vec<Delivery>) -> Result<()> {
        let (now, mut answers) = (clock::wall(), Vec::with_capacity(group.len()));
        for Delivery { agent, parcels, answer } in group {
            let receipts = parcels.into_iter().map(|parcel| self.0.take(&agent, parcel, now));
            answers.push((answer, receipts.collect::<Result<Vec<_>>>()?));
        }
        self.0.commit()?;
        for (answer, receipts) in answers {
            answer.send(receipts);
        }
        self.0.checkpoint_if_due()
    }
}

impl Actor for Writer {
    type Context = Context<Self>;
}

impl StreamHandler<Vec<Delivery>> for Writer {
    fn handle(&mut self, group: Vec<Delivery>, _: &mut Context<Self>) {
        self.commit(group).unwrap_or_else(|error| fail(error));
    }

    /// It must outlive the sessions, to take its last checkpoint.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

/// The part of the status that the store knows.
#[derive(Message)]
#[rtype(result = "Status")]
pub struct Describe;

impl Handler<Describe> for Writer {
    type Result = MessageResult<Describe>;

    fn handle(&mut self, _: Describe, _: &mut Context<Self>) -> Self::Result {
        let ((readings, damaged_readings), state) = (self.0.readings(), &self.0.state);
        let agents = state.agents.iter().map(|(name, agent)| {
            let last_batch = Some(timestamp(agent.last_batch));
            (name.clone(), AgentStatus { readings: agent.readings, last_batch, gateway: None })
        });
        MessageResult(Status {
            readings,
            damaged_readings,
            meters: self.0.names.len(),
            series: state.catalog.len(),
            alerts_firing: state.episodes.firing(),
            agents: agents.collect(),
            ..Status::default()
        })
    }
}

impl Handler<Ping> for Writer {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl Handler<Stop> for Writer {
    type Result = Result<()>;

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) -> Result<()> {
        ctx.terminate();
        self.0.checkpoint()
    }
}
