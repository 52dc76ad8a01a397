//! The client end of a link.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Connection, Endpoint};

use super::{ALPN, Address, Hop};
use crate::identity::{Identity, Role};

/// Three tries of the first packet, and a slow link's handshake.
const CONNECT_WITHIN: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Dialer {
    config: ClientConfig,
    server: Role,
    /// By local address. Each reserves megabytes of buffers, which stay untouched only if they are never recycled.
    endpoints: Rc<RefCell<HashMap<IpAddr, Endpoint>>>,
}

impl Dialer {
    pub fn new(identity: &Identity, hop: Hop, segmentation_offload: bool) -> Result<Dialer> {
        let tls = identity.client_tls(ALPN)?;
        let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
        config.transport_config(hop.transport(true, segmentation_offload));
        let server = if hop == Hop::AgentToGateway { Role::Gateway } else { Role::Aggregator };
        Ok(Dialer { config, server, endpoints: Rc::default() })
    }

    pub async fn connect(&self, address: &Address) -> Result<Connection> {
        try_each(address, |target| self.connect_to(target)).await
    }

    async fn connect_to(&self, target: SocketAddr) -> Result<Connection> {
        let local = source_for(target);
        let endpoint = match self.endpoints.borrow_mut().entry(local) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Endpoint::client((local, 0).into())?).clone(),
        };
        let connecting = endpoint.connect_with(self.config.clone(), target, &self.server.domain())?;
        Ok(tokio::time::timeout(CONNECT_WITHIN, connecting).await.ok().context("no answer")??)
    }
}

/// Tries each address that the name has, until one works.
pub async fn try_each<T, F>(address: &Address, connect: impl Fn(SocketAddr) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut outcome = Err(anyhow!("the name has no address"));
    for target in tokio::net::lookup_host(&address.0).await? {
        outcome = connect(target).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// What a client binds to reach the target.
pub fn source_for(target: SocketAddr) -> IpAddr {
    match target.ip() {
        loopback if loopback.is_loopback() => loopback,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}
