//! A link as mutual TLS over an RDMA channel, since verbs neither authenticate nor encrypt.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use log::{info, warn};
use tokio::time::{Interval, MissedTickBehavior};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use wattmesh_node::identity::{Identity, Role};
use wattmesh_rdma::Channel;

use crate::door::Caller;
use crate::greeting::Opening;
use crate::{ALPN, Transport};

const LISTEN_AGAIN_EVERY: Duration = Duration::from_secs(1);

pub fn check(listen: SocketAddr) -> Result<()> {
    Ok(wattmesh_rdma::Listener::check(listen)?)
}

pub fn bind(address: SocketAddr, identity: &Identity) -> Result<(Dialer, Listener)> {
    let bound = Some(wattmesh_rdma::Listener::bind(address)?);
    let mut retries = tokio::time::interval(LISTEN_AGAIN_EVERY);
    retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
    Ok((
        Dialer { source: address.ip(), tls: Arc::new(identity.client_tls(ALPN)?).into() },
        Listener { address, bound, retries, tls: Arc::new(identity.server_tls(ALPN)?).into() },
    ))
}

pub struct Dialer {
    source: IpAddr,
    tls: TlsConnector,
}

impl Dialer {
    pub async fn connect(&self, target: SocketAddr) -> Result<Opening> {
        let channel = Channel::connect(self.source, target).await?;
        opening(self.tls.connect(Role::Aggregator.domain().try_into()?, channel).await?.into())
    }
}

pub struct Listener {
    address: SocketAddr,
    /// `None` while the device is away, as when its driver is reloaded.
    bound: Option<wattmesh_rdma::Listener>,
    retries: Interval,
    tls: TlsAcceptor,
}

impl Listener {
    /// It is safe to cancel.
    pub async fn accept(&mut self) -> Caller {
        loop {
            let Some(bound) = &mut self.bound else {
                self.retries.tick().await;
                self.bound = wattmesh_rdma::Listener::bind(self.address).ok();
                self.bound.as_ref().inspect(|_| info!("listening for RDMA on {} again", self.address));
                continue;
            };
            match bound.request().await {
                Ok(request) => {
                    let (from, tls) = (request.from, self.tls.clone());
                    let handshake = async move { opening(tls.accept(request.accept().await?).await?.into()) };
                    return Caller { from, handshake: Box::pin(handshake) };
                }
                Err(error) => {
                    warn!("cannot listen for RDMA on {} for now: {error}", self.address);
                    self.bound = None;
                }
            }
        }
    }
}

fn opening(stream: TlsStream<Channel>) -> Result<Opening> {
    let peer =
        Role::Aggregator.credential_in(stream.get_ref().1.peer_certificates().unwrap_or_default())?.name;
    Ok(Opening { peer, transport: Transport::Rdma, stream: Box::new(stream) })
}
