//! The actor that owns a partition's store. It has a thread of its own, because it waits for the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use actix::prelude::*;
use anyhow::Result;
use wattmesh_node::clock;
use wattmesh_node::daemon::{Ping, Stop, fail};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::timestamp;

use super::Setup;
use super::command::{Answer, Command, Delivery};
use super::control::Order;
use super::log::Log;
use super::store::Store;
use crate::api::replays::PULSE;
use crate::board::Board;
use crate::detection::replays::Origin;
use crate::history::Keeper;
use crate::home::lookout::Lookout;
use crate::layout::HOME;

pub struct Writer {
    pub store: Store,
    pub lookout: Lookout,
    pub board: Board,
    /// The agents whose last frame said that more is waiting.
    pub behind: BTreeSet<Arc<str>>,
    /// `None` in a partition that has no readings.
    pub keeper: Option<Arc<Keeper>>,
    log: Box<dyn Log>,
    setup: Setup,
    /// How much of the climate the store has been told.
    known_hours: usize,
    published: Cursor,
}

impl Writer {
    /// Brings the store up to date with the log and with the settings.
    pub fn new(store: Store, log: Box<dyn Log>, setup: Setup) -> Result<Writer> {
        let (lookout, retune) = (Lookout::new(setup.liveness), Command::Retune(setup.plan.clone()));
        let ((behind, keeper, published), board) = (Default::default(), Board::of(&store));
        let mut writer =
            Writer { store, lookout, board, behind, keeper, log, setup, known_hours: 0, published };
        writer.propose(vec![retune])?;
        // The weather, and the end of silences that ran out meanwhile, come before any reading.
        writer.tick()?;
        Ok(writer)
    }

    /// Returns once the commands are durable and applied. With none, it only catches up with the log.
    /// After an error they may still take effect.
    pub fn propose(&mut self, commands: Vec<Command>) -> Result<Vec<Answer>> {
        let Writer { store, log, .. } = self;
        let apply = |store: &mut Store, commands: Vec<Command>| {
            let answers = commands.into_iter().map(|command| command.apply(store));
            answers.collect::<Result<Vec<_>>>().unwrap_or_else(|error| fail(error))
        };
        let appended = log.append(&commands, &mut |missed| {
            apply(store, missed);
            store.announce().unwrap_or_else(|error| fail(error));
        });
        if let Err(error) = appended {
            self.lookout.start_over();
            return Err(error);
        }
        let answers = apply(store, commands);
        let secured = log.secure(store).and_then(|()| store.announce());
        secured.and_then(|()| log.checkpoint(store, false)).unwrap_or_else(|error| fail(error));
        Ok(answers)
    }

    pub fn order(&mut self, order: Order) -> Result<()> {
        self.propose(vec![Command::Order(order)]).map(|_| self.board.post(&self.store))
    }

    pub fn deliver(&mut self, deliveries: Vec<Delivery>) -> Result<Vec<Answer>> {
        for Delivery { agent, gateway, standing, received, link, .. } in &deliveries {
            self.lookout.hear_agent(agent);
            if self.store.number == HOME && Origin::of(agent) == Origin::Agent {
                let mut contacts = self.board.contacts.write();
                contacts.hear_agent(agent, gateway, *standing, *received);
                link.iter().for_each(|link| contacts.hear_link(agent, link.clone()));
            }
            _ = if standing.is_behind {
                self.behind.insert(agent.clone())
            } else {
                self.behind.remove(agent)
            };
        }
        self.propose(deliveries.into_iter().map(Command::Deliver).collect())
    }

    /// The writer alone reads the clocks for the store, and what it makes of them are commands like any other.
    fn tick(&mut self) -> Result<()> {
        let (now, mut commands, end) = (clock::wall(), Vec::new(), self.store.ends().readings);
        let has_published = self.store.has_published_all() && end != self.published;
        commands.extend(has_published.then_some(Command::Published(end)));
        let (detection, home) = (&self.store.state.detection, &self.store.state.home);
        let temperatures = self.setup.climate.beyond(self.known_hours);
        let known_hours = temperatures.as_ref().map_or(self.known_hours, Vec::len);
        commands.extend(temperatures.map(Command::Learn));

        let expired = home.desk.silences().filter(|silence| silence.end <= timestamp(now));
        commands.extend(expired.map(|silence| Command::Order(Order::EndSilence(silence.id))));
        let replays: BTreeSet<_> = detection.replays.running().chain(home.replays()).collect();
        let lapsed = replays.into_iter().filter(|name| self.lookout.has_lapsed(name, PULSE.0));
        commands.extend(lapsed.cloned().map(Command::EndReplay));
        commands.extend(self.lookout.look(&home.roster, now).into_iter().map(Command::Sight));
        commands.extend(home.shelf.overdue().map(Command::Grid));
        let (time, patience) = (self.setup.liveness.tick().0, self.setup.liveness.outage_after.0);
        commands.extend(home.watch.is_waiting().then_some(Command::Watch { time, patience }));
        commands.extend(home.assembly.is_waiting().then(|| Command::Wait(self.setup.liveness.tick().0)));
        if commands.is_empty() {
            self.store
                .announce()
                .and_then(|()| self.log.checkpoint(&mut self.store, false))
                .unwrap_or_else(|error| fail(error));
        } else {
            self.propose(commands)?;
        }
        (self.known_hours, self.published) = (known_hours, if has_published { end } else { self.published });
        self.board.post(&self.store);
        if self.store.number == HOME {
            self.setup.climate.show(&self.store.state.detection.monitor);
        }
        Ok(())
    }

    /// Each pause starts when the last tick has ended, so ticks never crowd together after a stall.
    fn keep_ticking(&mut self, ctx: &mut Context<Self>) {
        ctx.run_later(self.setup.liveness.tick().into(), |writer, ctx| {
            // What the log could not take is found again at the next.
            _ = writer.tick();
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

/// Runs on the writer's thread, with nothing else between what it reads and what it proposes.
pub struct Request<F>(pub F);

impl<T: 'static, F: FnOnce(&mut Writer) -> T> Message for Request<F> {
    type Result = T;
}

impl<T: 'static, F: FnOnce(&mut Writer) -> T> Handler<Request<F>> for Writer {
    type Result = MessageResult<Request<F>>;

    fn handle(&mut self, Request(act): Request<F>, _: &mut Context<Self>) -> Self::Result {
        MessageResult(act(self))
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
        self.log.checkpoint(&mut self.store, true)
    }
}
