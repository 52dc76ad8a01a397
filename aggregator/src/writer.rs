//! The actor that owns the store. It has a thread of its own, because it waits for the disk.
//!
//! It alone reads the clocks, and what it makes of them goes into the log before it has any effect.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use anyhow::Result;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use wattmesh_monitor::Change;
use wattmesh_monitor::weather::Thermometer;
use wattmesh_node::clock;
use wattmesh_node::daemon::{Ping, Stop, fail};
use wattmesh_protocol::delivery::{Parcel, Receipt};
use wattmesh_protocol::frame::Standing;
use wattmesh_protocol::{Columns, Millis, Series, timestamp};

use crate::api::replays::PULSE;
use crate::api::{AgentStatus, Status};
use crate::control::Order;
use crate::lookout::Lookout;
use crate::presence::Presence;
use crate::record::Event;
use crate::replays::Origin;
use crate::roster::{Link, Node, Sighting};
use crate::store::Store;

/// Deliveries that may wait, and so the most that share one sync.
const QUEUE: usize = 256;

/// One frame from one agent.
pub struct Delivery {
    pub agent: Arc<str>,
    pub gateway: Arc<str>,
    pub standing: Standing,
    /// The time since its last frame in which it had nothing waiting.
    pub attended: Millis,
    /// None if the frame only tells its standing.
    pub parcels: Vec<Parcel>,
    /// Reserved beforehand, so that a session that does not read its receipts holds up only itself.
    pub answer: mpsc::OwnedPermit<Vec<Receipt>>,
}

pub struct Writer {
    store: Store,
    thermometer: Thermometer,
    lookout: Lookout,
    presence: Presence,
    /// The agents whose last frame said that more is waiting.
    behind: BTreeSet<Arc<str>>,
}

impl Writer {
    /// Deliveries go through a channel rather than the mailbox: it has a real bound, keeps their
    /// order when full, and hands over all that arrived during the last sync.
    pub fn spawn(
        store: Store,
        thermometer: Thermometer,
        lookout: Lookout,
        presence: Presence,
    ) -> Result<(Addr<Writer>, mpsc::Sender<Delivery>)> {
        let mut writer = Writer { store, thermometer, lookout, presence, behind: BTreeSet::new() };
        // The weather, and the end of silences that ran out meanwhile, come before any reading.
        writer.tick()?;
        let (deliveries, queue) = mpsc::channel(QUEUE);
        let writer = Writer::start_in_arbiter(&Arbiter::new().handle(), |ctx| {
            ctx.add_stream(ReceiverStream::new(queue).ready_chunks(QUEUE));
            writer
        });
        Ok((writer, deliveries))
    }

    fn commit(&mut self, group: Vec<Delivery>) -> Result<()> {
        let (now, mut answers) = (clock::wall(), Vec::with_capacity(group.len()));
        for mut delivery in group {
            let receipts = self.take(&mut delivery, now)?;
            answers.extend((!receipts.is_empty()).then_some((delivery.answer, receipts)));
        }
        self.store.commit()?;
        for (answer, receipts) in answers {
            answer.send(receipts);
        }
        self.store.checkpoint_if_due()
    }

    fn take(&mut self, delivery: &mut Delivery, now: Millis) -> Result<Vec<Receipt>> {
        let Delivery { agent, gateway, standing, attended, parcels, .. } = delivery;
        self.lookout.hear_agent(agent);
        if Origin::of(agent) != Origin::Agent {
            // Nobody waits for a recording, and it says nothing of today's weather.
            let receipts = parcels.drain(..).map(|parcel| self.store.take(agent, parcel, now, |_, _| {}));
            let receipts = receipts.collect::<Result<_>>()?;
            return self.store.end_delivery().map(|()| receipts);
        }
        let link = Link { gateway: gateway.clone(), pulse: standing.pulse() };
        if self.store.state.roster.links.get(agent) != Some(&link) {
            self.store.note(Event::Sighted(Sighting::Linked(agent.clone(), link)))?;
        }
        self.store.state.monitor.pass(agent, *attended);

        let (thermometer, mut temperatures) = (&self.thermometer, Vec::new());
        let mut read_weather = |series: &[Series], columns: &Columns| {
            for (series, run) in
                series.iter().zip(columns.runs()).filter(|(series, _)| thermometer.is(series))
            {
                let celsius = |(time, value, _)| Some((time, thermometer.celsius(value, &series.unit)?));
                temperatures.extend(run.iter().filter_map(celsius));
            }
        };
        let receipts = parcels.drain(..).map(|parcel| self.store.take(agent, parcel, now, &mut read_weather));
        let receipts = receipts.collect::<Result<_>>()?;
        self.change(self.store.state.monitor.learn(temperatures))?;
        self.store.end_delivery()?;

        if standing.is_behind {
            self.behind.insert(agent.clone());
        } else {
            self.behind.remove(agent);
            let overdue = self.store.state.monitor.sweep(agent, standing.interval.0);
            self.change(overdue)?;
        }
        Ok(receipts)
    }

    fn change(&mut self, change: Option<Change>) -> Result<()> {
        change.map_or(Ok(()), |change| self.store.note(Event::Changed(change)))
    }

    fn tick(&mut self) -> Result<()> {
        let now = clock::wall();
        let temperatures = self.thermometer.poll();
        self.change(self.store.state.monitor.learn(temperatures))?;
        self.thermometer.show(&self.store.state.monitor);

        let expired = self.store.state.desk.silences().filter(|silence| silence.end <= timestamp(now));
        for id in expired.map(|silence| silence.id).collect::<Vec<_>>() {
            self.store.order(Order::EndSilence(id))?;
        }
        let lapsed = self.store.state.replays.running().filter(|name| self.lookout.has_lapsed(name, PULSE.0));
        for replay in lapsed.cloned().collect::<Vec<_>>() {
            self.store.end_replay(replay)?;
        }
        self.presence.heard_gateways().into_iter().for_each(|gateway| self.lookout.hear_gateway(gateway));
        for sighting in self.lookout.look(&self.store.state.roster, now) {
            self.store.note(Event::Sighted(sighting))?;
        }
        self.store.commit()
    }

    /// Each pause starts when the last tick has ended, so ticks never crowd together after a stall.
    fn keep_ticking(&mut self, ctx: &mut Context<Self>) {
        ctx.run_later(Duration::from_millis(self.lookout.tick().unsigned_abs()), |writer, ctx| {
            writer.tick().unwrap_or_else(|error| fail(error));
            writer.keep_ticking(ctx);
        });
    }
}

impl Actor for Writer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.keep_ticking(ctx);
    }
}

impl StreamHandler<Vec<Delivery>> for Writer {
    fn handle(&mut self, group: Vec<Delivery>, _: &mut Context<Self>) {
        self.commit(group).unwrap_or_else(|error| fail(error));
    }

    /// It must outlive the sessions, to take its last checkpoint.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

/// Runs an operator's request on the store, and answers once what it did is durable.
pub struct Request<F>(pub F);

impl<T: 'static, F: FnOnce(&mut Store) -> Result<T>> Message for Request<F> {
    type Result = T;
}

impl<T: 'static, F: FnOnce(&mut Store) -> Result<T>> Handler<Request<F>> for Writer {
    type Result = MessageResult<Request<F>>;

    fn handle(&mut self, Request(act): Request<F>, _: &mut Context<Self>) -> Self::Result {
        let answer = act(&mut self.store).and_then(|answer| self.store.commit().map(|()| answer));
        MessageResult(answer.unwrap_or_else(|error| fail(error)))
    }
}

/// The part of the status that the store knows.
#[derive(Message)]
#[rtype(result = "Status")]
pub struct Describe;

impl Handler<Describe> for Writer {
    type Result = MessageResult<Describe>;

    fn handle(&mut self, _: Describe, _: &mut Context<Self>) -> Self::Result {
        let ((readings, damaged_readings), state) = (self.store.readings(), &self.store.state);
        let sessions = &self.presence.lock().sessions;
        let agents = state.roster.links.keys().map(|name| {
            let agent = state.agents.get(name);
            let status = AgentStatus {
                readings: agent.map_or(0, |agent| agent.readings),
                last_batch: agent.map(|agent| timestamp(agent.last_batch)),
                gateway: sessions.get(name).and_then(|gateways| gateways.last().cloned()),
                behind: self.behind.contains(name),
                offline: state.roster.is_lost(&Node::Agent(name.clone())),
            };
            (name.clone(), status)
        });
        MessageResult(Status {
            readings,
            damaged_readings,
            meters: self.store.names.len(),
            series: state.monitor.catalog.len(),
            alerts_firing: state.desk.firing(),
            silences: state.desk.silences().count(),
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
        self.store.checkpoint()
    }
}
