//! The actor that serves one agent.

use std::rc::Rc;

use actix::prelude::*;
use anyhow::{Result, bail};
use log::{debug, warn};
use wattmesh_node::link::{self, Channel, Inlet, Outlet, Peer};
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_node::mqtt::Broker;
use wattmesh_protocol::Findings;
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::nodes::Nodes;

/// What all relays share.
pub struct Site {
    nodes: Rc<Nodes>,
    broker: Option<Broker>,
    relayed: Counter,
    bad_frames: Counter,
}

impl Site {
    pub fn new(nodes: Rc<Nodes>, broker: Option<Broker>, metrics: &Metrics) -> Site {
        let relayed =
            metrics.add("readings_relayed", "Readings passed on to an aggregator, repeats included");
        Site { nodes, broker, relayed, bad_frames: metrics.dropped("connections", "bad_frame") }
    }
}

#[derive(Clone)]
pub struct Relay {
    agent: Peer,
    site: Rc<Site>,
}

impl Relay {
    /// Returns when the agent's connection ends.
    pub async fn serve(agent: Peer, site: Rc<Site>) {
        let connection = agent.connection.clone();
        Relay { agent, site }.start();
        connection.closed().await;
    }

    async fn exchange(self, mut channel: Channel) -> Result<()> {
        match channel.inlet.receive().await? {
            Frame::Open => self.carry_readings(channel).await,
            Frame::Findings(findings) => self.publish(findings, channel).await,
            _ => bail!(FrameError::OutOfTurn),
        }
    }

    /// Joins the agent's channel to one of its own on an uplink. Only one frame is held at a time, so
    /// a slow aggregator slows the agent. If either channel ends so does the other, and the agent resends.
    async fn carry_readings(&self, mut agent: Channel) -> Result<()> {
        let relay = Frame::Relay { agent: self.agent.name.clone() };
        let mut aggregator = tokio::select! {
            opened = self.site.nodes.open(&relay) => opened?,
            early = agent.inlet.receive() => return early.and(Err(FrameError::OutOfTurn.into())),
        };
        tokio::select! {
            ended = self.forward_parcels(&mut agent.inlet, &mut aggregator.outlet) => ended,
            // What goes wrong on this side is never the agent's fault.
            Err(error) = forward_answers(&mut aggregator.inlet, &mut agent.outlet) => bail!("{error:#}"),
        }
    }

    async fn forward_parcels(&self, agent: &mut Inlet, aggregator: &mut Outlet) -> Result<()> {
        loop {
            let frame = agent.receive().await?;
            let readings = match &frame {
                Frame::Parcels(parcels) => {
                    parcels.iter().map(|parcel| u64::from(parcel.batch.readings)).sum()
                }
                Frame::Standing(_) => 0,
                _ => bail!(FrameError::OutOfTurn),
            };
            aggregator.send(&frame).await?;
            self.site.relayed.inc_by(readings);
        }
    }

    async fn publish(&self, findings: Findings, mut channel: Channel) -> Result<()> {
        let Some(mut broker) = self.site.broker.clone() else {
            return channel.outlet.send(&Frame::NoBroker).await;
        };
        findings
            .check(&self.agent.name)
            .map_err(|cause| anyhow::Error::new(FrameError::Malformed).context(cause))?;
        broker.publish(findings).await?;
        channel.outlet.send(&Frame::Published).await
    }

    fn exchange_ended(&self, error: &anyhow::Error) {
        if error.is::<FrameError>() {
            warn!("closing the connection of agent {}: {error:#}", self.agent.name);
            self.site.bad_frames.inc();
            link::close(&self.agent.connection, &format!("{error:#}"));
        } else {
            debug!("a session of agent {} ended: {error:#}", self.agent.name);
        }
    }
}

async fn forward_answers(aggregator: &mut Inlet, agent: &mut Outlet) -> Result<()> {
    loop {
        agent.send(&aggregator.receive().await?).await?;
    }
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
