//! The actor that serves one gateway, with a session for each of its agents.

use std::sync::Arc;

use actix::prelude::*;
use anyhow::{Result, bail};
use futures_util::future::BoxFuture;
use log::{debug, warn};
use tokio::sync::mpsc;
use wattmesh_monitor::Attention;
use wattmesh_node::clock;
use wattmesh_node::identity::check_name;
use wattmesh_node::link::{self, Channel, Inlet, Outlet, Peer};
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_protocol::delivery::{Catalogs, Receipt, WINDOW};
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::hub::{Hub, Route};

/// What all sessions share.
#[derive(Clone)]
pub struct Door {
    hub: Arc<Hub>,
    bad_frames: Counter,
}

impl Door {
    pub fn new(hub: Arc<Hub>, metrics: &Metrics) -> Door {
        Door { hub, bad_frames: metrics.dropped("connections", "bad_frame") }
    }

    async fn admit(self, gateway: Arc<str>, mut channel: Channel) -> Result<()> {
        match channel.inlet.receive().await? {
            Frame::Relay { agent } => Session::run(agent, gateway, self, channel).await,
            Frame::Ping => self.answer_pings(channel).await,
            _ => bail!(FrameError::OutOfTurn),
        }
    }

    async fn answer_pings(&self, mut channel: Channel) -> Result<()> {
        loop {
            // Gateways send a node sessions in proportion to this.
            let tasks = self.hub.owned.borrow().len() as u32;
            channel.outlet.send(&Frame::Tasks(tasks)).await?;
            channel.inlet.expect(&Frame::Ping).await?;
        }
    }
}

type Receipts = BoxFuture<'static, Result<Vec<Receipt>>>;

struct Session {
    agent: Arc<str>,
    gateway: Arc<str>,
    door: Door,
}

impl Session {
    async fn run(agent: Arc<str>, gateway: Arc<str>, door: Door, channel: Channel) -> Result<()> {
        let Channel { mut inlet, mut outlet } = channel;
        check_name(&agent).or(Err(FrameError::Malformed))?;
        door.hub.presence.lock().sessions.entry(agent.clone()).or_default().push(gateway.clone());
        let session = Session { agent, gateway, door };
        outlet.send(&Frame::Ready(clock::wall())).await?;
        let (answers, receipts) = mpsc::channel(WINDOW);
        tokio::select! {
            ended = session.deliver(&mut inlet, answers) => ended,
            ended = acknowledge(receipts, &mut outlet) => ended,
        }
    }

    async fn deliver(&self, inlet: &mut Inlet, answers: mpsc::Sender<Receipts>) -> Result<()> {
        let mut route = Route::new(self.door.hub.clone(), self.agent.clone(), self.gateway.clone());
        let (mut catalogs, mut attention, mut said) = (Catalogs::default(), Attention::default(), None);
        loop {
            // Reserved first, so that a session that does not read its receipts holds up only itself.
            let answer = answers.reserve().await?;
            let (standing, mut parcels) = match (inlet.receive().await?, said) {
                (Frame::Standing(standing), _) => (*said.insert(standing), Vec::new()),
                (Frame::Parcels(parcels), Some(standing)) => (standing, parcels),
                _ => bail!(FrameError::OutOfTurn),
            };
            if parcels.iter_mut().any(|parcel| catalogs.restore(&mut parcel.batch).is_err()) {
                // The gateway could not have seen this, so its other agents must not pay for it.
                self.door.bad_frames.inc();
                bail!("agent {} left out a catalog that it never sent", self.agent);
            }
            let attended = attention.attend(standing.is_behind, standing.pulse(), clock::steady());
            answer.send(Box::pin(route.send(standing, attended, parcels).await?));
        }
    }
}

async fn acknowledge(mut answers: mpsc::Receiver<Receipts>, outlet: &mut Outlet) -> Result<()> {
    while let Some(answer) = answers.recv().await {
        let receipts = answer.await?;
        if !receipts.is_empty() {
            outlet.send(&Frame::Receipts(receipts)).await?;
        }
    }
    Ok(())
}

impl Drop for Session {
    fn drop(&mut self) {
        let sessions = &mut self.door.hub.presence.lock().sessions;
        let gateways = sessions.entry(self.agent.clone()).or_default();
        if let Some(index) = gateways.iter().position(|gateway| *gateway == self.gateway) {
            gateways.remove(index);
        }
    }
}

pub struct Ingress {
    gateway: Peer,
    door: Door,
}

impl Ingress {
    /// Returns when the gateway's connection ends.
    pub async fn serve(gateway: Peer, door: Door) {
        let connection = gateway.connection.clone();
        door.hub.presence.add_gateway(gateway.clone());
        Ingress { gateway, door }.start();
        connection.closed().await;
    }
}

impl Actor for Ingress {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(Channel::incoming(self.gateway.connection.clone()));
    }
}

impl StreamHandler<Channel> for Ingress {
    /// Each session is a task of its own: an actor polls all its futures whenever one of them wakes.
    fn handle(&mut self, channel: Channel, _: &mut Context<Self>) {
        let (Peer { name, connection }, door) = (self.gateway.clone(), self.door.clone());
        actix::spawn(async move {
            match door.clone().admit(name.clone(), channel).await {
                Err(error) if error.is::<FrameError>() => {
                    warn!("closing the connection of gateway {name}: {error:#}");
                    door.bad_frames.inc();
                    link::close(&connection, &error.to_string());
                }
                ended => debug!("a session through gateway {name} ended: {ended:?}"),
            }
        });
    }
}
