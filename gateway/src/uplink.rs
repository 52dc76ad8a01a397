//! The actor that keeps a connection to one aggregator.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use anyhow::{Result, bail};
use log::info;
use tokio::time::sleep;
use wattmesh_node::daemon::{Ping, Stop};
use wattmesh_node::link::{self, Address, Channel, Connection, Dialer, GATEWAY_PULSE, Rota};
use wattmesh_protocol::fleet::Transport;
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::nodes::{Link, Nodes};

const PING_EVERY: Duration = Duration::from_secs(1);
const LISTEN_EVERY: Duration = Duration::from_millis(500);
/// How long a node may go unheard, apart from a few round trips. Pings wait behind readings when the
/// node is busy, and then only QUIC's own pulse is answered.
const SILENCE: Duration = GATEWAY_PULSE.saturating_add(LISTEN_EVERY);

pub struct Uplink {
    dialer: Dialer,
    rota: Rota,
    nodes: Rc<Nodes>,
    index: usize,
    connection: Option<Connection>,
}

impl Uplink {
    pub fn new(dialer: Dialer, address: Address, nodes: Rc<Nodes>, index: usize) -> Self {
        let rota = Rota::new("aggregator", vec![address], Duration::from_secs(5));
        Uplink { dialer, rota, nodes, index, connection: None }
    }

    fn dial(&mut self, ctx: &mut Context<Self>) {
        let (dialer, address, started) = (self.dialer.clone(), self.rota.current().clone(), Instant::now());
        let connecting = async move { dialer.connect(&address).await };
        ctx.spawn(connecting.into_actor(self).map(move |connected, uplink, ctx| match connected {
            Ok((connection, transport)) => uplink.hold(connection, transport, started, ctx),
            Err(error) => uplink.retry(&error, started, ctx),
        }));
    }

    fn hold(
        &mut self,
        connection: Connection,
        transport: Transport,
        started: Instant,
        ctx: &mut Context<Self>,
    ) {
        if !self.rota.was_refused() {
            info!("connected to the aggregator at {} over {transport}", self.rota.current());
        }
        self.connection = Some(connection.clone());
        let (nodes, index) = (self.nodes.clone(), self.index);
        let held = async move {
            let offer = |tasks| nodes.set(index, Some(Link { connection: connection.clone(), tasks }));
            if !nodes.offer_a_choice() {
                // With nowhere else to go there is nothing to measure, and no reason to give up early.
                offer(1);
                return connection.closed().await.into();
            }
            let Err(error) = tokio::select! {
                ended = ping(&connection, offer) => ended,
                ended = listen(&connection) => ended,
            };
            connection.close_reason().map_or(error, Into::into)
        };
        ctx.spawn(held.into_actor(self).map(move |error, uplink, ctx| uplink.retry(&error, started, ctx)));
    }

    fn retry(&mut self, error: &anyhow::Error, started: Instant, ctx: &mut Context<Self>) {
        self.hang_up(&error.to_string());
        ctx.run_later(self.rota.failed(error, started.elapsed()), Self::dial);
    }

    /// This ends the node's sessions, so their agents open new ones and resend.
    fn hang_up(&mut self, reason: &str) {
        if let Some(connection) = self.connection.take() {
            self.nodes.set(self.index, None);
            link::close(&connection, reason);
        }
    }
}

async fn ping(connection: &Connection, answered: impl Fn(u32)) -> Result<Infallible> {
    let Channel { mut inlet, mut outlet } = Channel::open(connection, &Frame::Ping).await?;
    loop {
        let Frame::Tasks(tasks) = inlet.receive().await? else { bail!(FrameError::OutOfTurn) };
        answered(tasks);
        tokio::select! {
            () = sleep(PING_EVERY) => outlet.send(&Frame::Ping).await?,
            cause = connection.closed() => bail!(cause),
        }
    }
}

/// Fails when the node falls silent. It counts its own looks, so a stall of this process blames no node.
async fn listen(connection: &Connection) -> Result<Infallible> {
    let (mut heard, mut silence) = (0, Duration::ZERO);
    while silence < SILENCE + 4 * connection.rtt() {
        sleep(LISTEN_EVERY).await;
        let datagrams = connection.stats().udp_rx.datagrams;
        silence = if datagrams == heard { silence + LISTEN_EVERY } else { Duration::ZERO };
        heard = datagrams;
    }
    bail!("it has fallen silent")
}

impl Actor for Uplink {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.dial(ctx);
    }
}

impl Handler<Ping> for Uplink {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl Handler<Stop> for Uplink {
    type Result = Result<()>;

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) -> Result<()> {
        self.hang_up("stopping");
        ctx.terminate();
        Ok(())
    }
}
