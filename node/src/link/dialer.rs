//! The client end of a link.

use std::cell::RefCell;
use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use log::info;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{
    AsyncUdpSocket, ClientConfig, Connection, Endpoint, EndpointConfig, Runtime, TokioRuntime,
    TransportConfig,
};
use rustls::RootCertStore;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use wattmesh_protocol::fleet::Transport;

use super::metered::Metered;
use super::tunnel::Tunnel;
use super::{ALPN, Address, HANDSHAKE_WITHIN, Hop, close, source_for, try_each};
use crate::identity::{Identity, NoClock, Role, stranger_tls};
use crate::metrics::Counter;

/// Three tries of the first packet, and a slow link's handshake.
const QUIC_WITHIN: Duration = Duration::from_secs(8);
const TCP_WITHIN: Duration = Duration::from_secs(4);
/// For QUIC once more, when TCP has shown that the server is there: it may have only just started.
const SECOND_CHANCE: Duration = Duration::from_secs(2);
/// While on TCP, the first and the longest pause before QUIC is tried again.
const LOOK_BACK: [Duration; 2] = [Duration::from_secs(10), Duration::from_hours(1)];

/// The `transport` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    /// QUIC, or TCP for as long as UDP gets no answer.
    #[default]
    Auto,
    Quic,
    Tcp,
}

#[derive(Clone)]
pub struct Dialer {
    pub(crate) choice: Choice,
    /// Counts all its packets, both ways. Set it before the first call.
    pub bytes: Counter,
    tls: Rc<RefCell<Arc<rustls::ClientConfig>>>,
    transport: Arc<TransportConfig>,
    server: Role,
    /// By local address. Each reserves megabytes of buffers, which stay untouched only if they are never recycled.
    endpoints: Rc<RefCell<HashMap<IpAddr, Endpoint>>>,
    /// The servers that last answered only on TCP.
    without_udp: Rc<RefCell<HashSet<SocketAddr>>>,
}

#[derive(Debug, thiserror::Error)]
#[error("no answer")]
struct NoAnswer;

impl Dialer {
    pub fn new(identity: &Identity, hop: Hop, segmentation_offload: bool) -> Result<Dialer> {
        Ok(Dialer::with(identity.client_tls(ALPN)?, hop, segmentation_offload))
    }

    /// For a device that has no certificate yet.
    pub fn stranger(authority: Arc<RootCertStore>) -> Result<Dialer> {
        Ok(Dialer::with(stranger_tls(authority, ALPN)?, Hop::AgentToGateway, false))
    }

    fn with(tls: rustls::ClientConfig, hop: Hop, segmentation_offload: bool) -> Dialer {
        let server = if hop == Hop::AgentToGateway { Role::Gateway } else { Role::Aggregator };
        let (tls, transport) = (Rc::new(timeless(tls).into()), hop.transport(true, segmentation_offload));
        let (choice, bytes, endpoints, without_udp) = Default::default();
        Dialer { choice, bytes, tls, transport, server, endpoints, without_udp }
    }

    /// With this choice in place of [`Choice::Auto`].
    pub fn over(self, choice: Choice) -> Dialer {
        Dialer { choice, ..self }
    }

    /// For the connections from now on, also those of its clones.
    pub fn show(&self, identity: &Identity) -> Result<()> {
        self.tls.replace(timeless(identity.client_tls(ALPN)?));
        Ok(())
    }

    pub async fn connect(&self, address: &Address) -> Result<(Connection, Transport)> {
        try_each(address, |target| Box::pin(self.connect_to(target))).await
    }

    async fn connect_to(&self, target: SocketAddr) -> Result<(Connection, Transport)> {
        let goes_by_tcp = self.choice == Choice::Tcp || self.without_udp.borrow_mut().remove(&target);
        let stream = if goes_by_tcp {
            reach(target).await?
        } else {
            match self.over_udp(target, QUIC_WITHIN).await {
                Err(error) if error.is::<NoAnswer>() && self.choice == Choice::Auto => {}
                outcome => return outcome,
            }
            let stream = reach(target).await.context(NoAnswer)?;
            match self.over_udp(target, SECOND_CHANCE).await {
                Err(error) if error.is::<NoAnswer>() => stream,
                outcome => return outcome,
            }
        };
        let connection =
            timeout(HANDSHAKE_WITHIN, self.over_tcp(target, stream)).await.or(Err(NoAnswer))??;
        if self.choice == Choice::Auto {
            self.without_udp.borrow_mut().insert(target);
            actix::spawn(self.clone().look_back(target, connection.clone()));
        }
        Ok((connection, Transport::Tcp))
    }

    async fn over_udp(&self, target: SocketAddr, within: Duration) -> Result<(Connection, Transport)> {
        let local = source_for(target);
        let endpoint = match self.endpoints.borrow_mut().entry(local) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new
                .insert(self.endpoint(TokioRuntime.wrap_udp_socket(UdpSocket::bind((local, 0))?)?)?)
                .clone(),
        };
        Ok((timeout(within, self.shake_hands(&endpoint, target)).await.or(Err(NoAnswer))??, Transport::Quic))
    }

    async fn over_tcp(&self, target: SocketAddr, stream: TcpStream) -> Result<Connection> {
        let tls = TlsConnector::from(self.tls.borrow().clone());
        let (tunnel, socket) =
            Tunnel::open(tls.connect(self.server.domain().try_into()?, stream).await?.into())?;
        let endpoint = self.endpoint(socket)?;
        tunnel.carry(self.shake_hands(&endpoint, target)).await
    }

    fn endpoint(&self, socket: Arc<dyn AsyncUdpSocket>) -> Result<Endpoint> {
        let socket = Arc::new(Metered(socket, self.bytes.clone()));
        Ok(Endpoint::new_with_abstract_socket(
            EndpointConfig::default(),
            None,
            socket,
            Arc::new(TokioRuntime),
        )?)
    }

    async fn shake_hands(&self, endpoint: &Endpoint, target: SocketAddr) -> Result<Connection> {
        let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(self.tls.borrow().clone())?));
        config.transport_config(self.transport.clone());
        Ok(endpoint.connect_with(config, target, &self.server.domain())?.await?)
    }

    /// Closes the connection over TCP once UDP works again, so that its owner dials anew.
    async fn look_back(self, target: SocketAddr, over_tcp: Connection) {
        let [mut pause, longest] = LOOK_BACK;
        while timeout(pause, over_tcp.closed()).await.is_err() {
            if let Ok((over_udp, _)) = self.over_udp(target, QUIC_WITHIN).await {
                info!("{target} answers on UDP again");
                self.without_udp.borrow_mut().remove(&target);
                return [over_udp, over_tcp]
                    .iter()
                    .for_each(|connection| close(connection, "returning to QUIC"));
            }
            pause = (2 * pause).min(longest);
        }
    }
}

fn timeless(mut tls: rustls::ClientConfig) -> Arc<rustls::ClientConfig> {
    tls.time_provider = Arc::new(NoClock);
    Arc::new(tls)
}

async fn reach(target: SocketAddr) -> Result<TcpStream> {
    timeout(TCP_WITHIN, TcpStream::connect(target))
        .await
        .unwrap_or_else(|late| Err(late.into()))
        .context("over TCP")
}
