//! Serves each gateway, with a session for each of its agents.

mod session;
mod steering;

use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use log::{debug, warn};
use wattmesh_node::identity::{Credential, Role, check_name};
use wattmesh_node::link::{self, Channel, Peer};
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_protocol::frame::{Frame, FrameError};

use self::session::Session;
use crate::hub::Hub;

/// What all sessions share.
#[derive(Clone)]
pub struct Door {
    hub: Arc<Hub>,
    bad_frames: Counter,
    refused: Counter,
}

impl Door {
    pub fn new(hub: Arc<Hub>, metrics: &Metrics) -> Door {
        let [bad_frames, refused] =
            ["bad_frame", "refused"].map(|reason| metrics.dropped("connections", reason));
        Door { hub, bad_frames, refused }
    }

    /// Returns when the gateway's connection ends.
    pub async fn serve(self, gateway: Peer) {
        self.hub.presence.add_gateway(gateway.clone());
        let sessions = Channel::incoming(gateway.connection.clone())
            .for_each(async |channel| drop(actix::spawn(self.clone().attend(gateway.clone(), channel))));
        tokio::select! {
            () = sessions => {}
            cause = self.watch(&gateway.credential) => {
                warn!("refused gateway {}: {cause}", gateway.credential.name);
                self.refused.inc();
                link::refuse(&gateway.connection, cause);
            }
        }
    }

    async fn attend(self, Peer { credential, connection, .. }: Peer, channel: Channel) {
        let name = credential.name.clone();
        match self.clone().admit(credential, channel).await {
            Err(error) if error.is::<FrameError>() => {
                warn!("closing the connection of gateway {name}: {error:#}");
                self.bad_frames.inc();
                link::close(&connection, &error.to_string());
            }
            ended => debug!("a session through gateway {name} ended: {ended:?}"),
        }
    }

    async fn admit(self, gateway: Credential, mut channel: Channel) -> Result<()> {
        let first = channel.inlet.receive().await?;
        if first != Frame::Ping {
            let register = self.hub.fleet.watch().await;
            register
                .borrow()
                .admit(Role::Gateway, &gateway.name, &gateway.key)
                .map_err(anyhow::Error::msg)?;
        }
        let answer = match first {
            Frame::Ping => return self.answer_pings(channel).await,
            Frame::Relay(chain, transport) => match self.hub.fleet.identity.recognise(Role::Agent, &chain) {
                Ok(agent) => return Session::run(agent, transport, gateway.name, self, channel).await,
                Err(cause) => Frame::Refused(format!("{cause:#}")),
            },
            Frame::Enrol(application) => match check_name(&application.name) {
                Ok(()) => steering::enrol(&self.hub, application).await?,
                Err(cause) => Frame::Refused(cause.to_string()),
            },
            _ => bail!(FrameError::OutOfTurn),
        };
        self.refused.inc_by(matches!(answer, Frame::Refused(_)).into());
        channel.outlet.send(&answer).await
    }

    /// Returns once it is revoked.
    async fn watch(&self, Credential { name, key, .. }: &Credential) -> &'static str {
        let (mut register, mut cause) = (self.hub.fleet.watch().await, "stopping");
        _ = register
            .wait_for(|register| register.admit(Role::Gateway, name, key).map_err(|why| cause = why).is_err())
            .await;
        cause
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
