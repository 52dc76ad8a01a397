//! The actor that serves one agent.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use anyhow::{Result, bail, ensure};
use log::{debug, warn};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use wattmesh_node::clock;
use wattmesh_node::link::{self, Channel, Inlet, Outlet, Peer};
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_node::mqtt::Broker;
use wattmesh_protocol::Findings;
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::account::Account;
use crate::allowance::{self, Limits};
use crate::nodes::Nodes;

/// The least time between two reports of an agent's bytes, and between two questions about its certificate.
const NOW_AND_THEN: Duration = Duration::from_secs(10);
/// How long a site's alert waits for the answer to that question: if its agent was admitted before, and if not.
const VOUCH_WITHIN: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
/// An agent that takes no answer for so long would hold on to a share of the uplink.
const READS_WITHIN: Duration = Duration::from_secs(60);

/// A name and a key, so that a revoked device can do nothing to the one that has its name now.
type Holder = (Arc<str>, Vec<u8>);

/// What all relays share.
pub struct Site {
    nodes: Rc<Nodes>,
    broker: Option<Broker>,
    limits: Limits,
    accounts: RefCell<HashMap<Holder, Rc<Account>>>,
    relayed: Counter,
    slowed: Counter,
    bad_frames: Counter,
    crowded_out: Counter,
    refused: Counter,
}

impl Site {
    pub fn new(nodes: Rc<Nodes>, broker: Option<Broker>, limits: Limits, metrics: &Metrics) -> Site {
        Site {
            nodes,
            broker,
            limits,
            accounts: RefCell::default(),
            relayed: metrics.add("readings_relayed", "Readings passed on to an aggregator, repeats included"),
            slowed: metrics.add("frames_slowed", "Frames that waited because their agent was over its rate"),
            bad_frames: metrics.dropped("connections", "bad_frame"),
            crowded_out: metrics.dropped("connections", "too_many"),
            refused: metrics.dropped("connections", "refused"),
        }
    }
}

#[derive(Clone)]
pub struct Relay {
    agent: Peer,
    account: Rc<Account>,
    site: Rc<Site>,
    /// When an aggregator was last asked about it for a site alert.
    asked: Rc<Cell<Option<Instant>>>,
    /// A connection has one session, its newest.
    reopened: Rc<Notify>,
}

impl Relay {
    /// Returns when the agent's connection ends.
    pub async fn serve(agent: Peer, site: Rc<Site>) {
        let holder = (agent.credential.name.clone(), agent.credential.key.to_vec());
        let account = site.accounts.borrow_mut().entry(holder).or_default().clone();
        let connection = agent.connection.clone();
        site.crowded_out.inc_by(account.connect(connection.clone()).into());
        Relay { agent, account: account.clone(), site, asked: Rc::default(), reopened: Rc::default() }
            .start();
        connection.closed().await;
        account.disconnect(&connection);
    }

    async fn exchange(self, mut channel: Channel) -> Result<()> {
        match self.receive(&mut channel.inlet).await? {
            Frame::Open => {
                self.reopened.notify_waiters();
                tokio::select! {
                    biased;
                    () = self.reopened.notified() => Ok(()),
                    ended = self.carry_readings(channel) => ended,
                }
            }
            Frame::Findings(findings) => self.publish(findings, channel).await,
            _ => bail!(FrameError::OutOfTurn),
        }
    }

    /// An agent that is over its rate waits, and so keeps its readings.
    async fn receive(&self, agent: &mut Inlet) -> Result<Frame> {
        let frame = agent.receive().await?;
        let wait = self.charge(allowance::cost(&frame, agent.last_size));
        if !wait.is_zero() {
            self.site.slowed.inc();
            sleep(wait).await;
        }
        Ok(frame)
    }

    fn charge(&self, cost: u64) -> Duration {
        self.account.allowance.borrow_mut().spend(cost, &self.site.limits, clock::uptime())
    }

    async fn introduce(&self) -> Result<Channel> {
        self.site.nodes.open(&Frame::Relay(self.agent.credential.chain.clone(), self.agent.transport)).await
    }

    /// Joins the agent's channel to one of its own on an uplink. Only one frame is held at a time, so
    /// a slow aggregator slows the agent. If either channel ends so does the other, and the agent resends.
    async fn carry_readings(&self, mut agent: Channel) -> Result<()> {
        let mut aggregator = tokio::select! {
            opened = self.introduce() => opened?,
            early = agent.inlet.receive() => return early.and(Err(FrameError::OutOfTurn.into())),
        };
        tokio::select! {
            biased;
            // What goes wrong on this side is never the agent's fault.
            Err(error) = self.forward_answers(&mut aggregator.inlet, &mut agent.outlet) => bail!("{error:#}"),
            ended = self.forward_parcels(&mut agent.inlet, &mut aggregator.outlet) => ended,
        }
    }

    async fn forward_parcels(&self, agent: &mut Inlet, aggregator: &mut Outlet) -> Result<()> {
        let mut told = None;
        loop {
            let frame = self.receive(agent).await?;
            let is_an_agents =
                matches!(frame, Frame::Parcels(_) | Frame::Standing(_) | Frame::Ahead(_) | Frame::Uptake(_));
            ensure!(is_an_agents, FrameError::OutOfTurn);
            if is_due(told) {
                told = Some(Instant::now());
                aggregator.send(&Frame::Usage(self.account.take_usage())).await?;
            }
            aggregator.send(&frame).await?;
            self.site.relayed.inc_by(frame.readings());
        }
    }

    async fn forward_answers(&self, aggregator: &mut Inlet, agent: &mut Outlet) -> Result<()> {
        loop {
            let answer = self.heed(aggregator.receive().await?)?;
            self.charge(allowance::penalty(&answer));
            timeout(READS_WITHIN, agent.send(&answer)).await??;
        }
    }

    /// Hangs up on an agent that the aggregator refuses.
    fn heed(&self, answer: Frame) -> Result<Frame> {
        let Frame::Refused(reason) = &answer else {
            if matches!(answer, Frame::Ready(_)) {
                self.account.is_admitted.set(Some(true));
            }
            return Ok(answer);
        };
        if self.account.is_admitted.replace(Some(false)) != Some(false) {
            warn!("refused agent {}: {reason}", self.agent.credential.name);
        }
        self.site.refused.inc();
        link::refuse(&self.agent.connection, reason);
        bail!("{reason}")
    }

    /// With no aggregator to ask, a site still gets the alerts of every agent that is not known to be refused.
    async fn vouch(&self) -> Result<()> {
        if self.site.nodes.are_in_reach() && is_due(self.asked.get()) {
            let question = async { self.introduce().await?.inlet.receive().await };
            let within = VOUCH_WITHIN[usize::from(self.account.is_admitted.get() != Some(true))];
            if let Ok(Ok(answer)) = timeout(within, question).await {
                ensure!(matches!(self.heed(answer)?, Frame::Ready(_)), "its certificate has expired");
            }
            self.asked.set(Some(Instant::now()));
        }
        ensure!(self.account.is_admitted.get() != Some(false), "it has been refused");
        Ok(())
    }

    async fn publish(&self, findings: Findings, mut channel: Channel) -> Result<()> {
        let Some(mut broker) = self.site.broker.clone() else {
            return channel.outlet.send(&Frame::NoBroker).await;
        };
        findings
            .check(&self.agent.credential.name)
            .map_err(|cause| anyhow::Error::new(FrameError::Malformed).context(cause))?;
        self.vouch().await?;
        broker.publish(findings).await?;
        channel.outlet.send(&Frame::Published).await
    }

    fn exchange_ended(&self, error: &anyhow::Error) {
        if error.is::<FrameError>() {
            warn!("closing the connection of agent {}: {error:#}", self.agent.credential.name);
            self.site.bad_frames.inc();
            link::close(&self.agent.connection, &format!("{error:#}"));
        } else {
            debug!("a session of agent {} ended: {error:#}", self.agent.credential.name);
        }
    }
}

fn is_due(last: Option<Instant>) -> bool {
    last.is_none_or(|last| last.elapsed() >= NOW_AND_THEN)
}

impl Actor for Relay {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(Channel::incoming(self.agent.connection.clone()));
    }
}

/// QUIC bounds how many channels an agent has open. The actor stops when the stream ends.
impl StreamHandler<Channel> for Relay {
    fn handle(&mut self, channel: Channel, ctx: &mut Context<Self>) {
        let exchange = self.clone().exchange(channel).into_actor(self);
        ctx.spawn(exchange.map(|ended, relay, _| ended.unwrap_or_else(|error| relay.exchange_ended(&error))));
    }
}
