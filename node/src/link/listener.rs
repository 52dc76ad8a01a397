//! The server end of a link, on one port of both UDP and TCP.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use log::{debug, warn};
use quinn::{Connection, Endpoint, EndpointConfig, ServerConfig, TokioRuntime};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use wattmesh_protocol::fleet::Transport;
use wattmesh_protocol::{Pace, Rate, SECOND};

use super::tunnel::Tunnel;
use super::{
    AGENTS_PER_GATEWAY, ALPN, HANDSHAKE_WITHIN, Hop, Seat, Seats, close_endpoint, credential, endpoint,
    server,
};
use crate::clock;
use crate::identity::{Credential, Identity, Role};
use crate::metrics::{Counter, Gauge, Metrics};

const HANDSHAKES: usize = 4096;
/// Thousands of agents may share a mobile carrier's address.
const FOR_A_HOST: usize = 512;
/// Past this, a caller must first show that its address is its own. So forged ones never use up another's share.
const UNPROVEN: usize = FOR_A_HOST / 2;
/// A handshake counts for at least this long, which makes the bounds on them rates too.
const SEATED_FOR: Duration = Duration::from_secs(1);

/// The far end of a connection, whose certificate the authority signed.
#[derive(Clone)]
pub struct Peer {
    pub credential: Credential,
    pub transport: Transport,
    pub connection: Connection,
}

#[derive(Clone)]
pub struct Listener {
    endpoint: Endpoint,
    tcp: Rc<TcpListener>,
    tls: TlsAcceptor,
    server: ServerConfig,
    client: Role,
    handshakes: Seats,
    /// Takes a gateway's callers with no certificate.
    pub strangers: Option<Rc<dyn Fn(Connection)>>,
    warnings: Rc<RefCell<Pace>>,
    connected: Gauge,
    refused: Counter,
    over_limit: Counter,
}

impl Listener {
    pub fn bind(
        address: SocketAddr,
        identity: &Identity,
        hop: Hop,
        segmentation_offload: bool,
        metrics: &Metrics,
    ) -> Result<Listener> {
        let (client, tls) = match hop {
            Hop::AgentToGateway => (Role::Agent, identity.gateway_tls(ALPN)?),
            Hop::GatewayToAggregator => (Role::Gateway, identity.server_tls(ALPN)?),
        };
        let server = server(tls.clone(), hop.transport(false, segmentation_offload))?;
        let endpoint = endpoint(address, identity, server.clone())?;
        let tcp =
            listen(endpoint.local_addr()?).with_context(|| format!("cannot listen on {address} for TCP"))?;
        Ok(Listener {
            endpoint,
            tcp: tcp.into(),
            tls: Arc::new(tls).into(),
            server,
            client,
            handshakes: Seats::new(HANDSHAKES, FOR_A_HOST),
            strangers: None,
            warnings: Rc::default(),
            connected: metrics.add(&format!("{client}s_connected"), "Authenticated connections"),
            refused: metrics.dropped("connections", "not_authenticated"),
            over_limit: metrics.dropped("connections", "too_many"),
        })
    }

    /// Runs `serve` for each peer, in a task of its own.
    pub async fn serve<F: Future<Output = ()> + 'static>(self, serve: impl Fn(Peer) -> F + Clone + 'static) {
        let listener = Rc::new(self);
        loop {
            tokio::select! {
                incoming = listener.endpoint.accept() => {
                    let Some(incoming) = incoming else { return };
                    let from = incoming.remote_address();
                    if listener.handshakes.taken() >= UNPROVEN && !incoming.remote_address_validated() {
                        _ = incoming.retry();
                    } else if let Some(seat) = listener.make_room(from) {
                        let handshake = async { Ok((incoming.await?, Transport::Quic)) };
                        actix::spawn(listener.clone().admit(seat, from, handshake, serve.clone()));
                    }
                }
                accepted = listener.tcp.accept() => {
                    let Ok((stream, from)) = accepted else {
                        // Out of file descriptors. QUIC needs none, so the pause is short.
                        sleep(Duration::from_millis(10)).await;
                        continue;
                    };
                    if let Some(seat) = listener.make_room(from) {
                        let handshake = listener.clone().through_tunnel(stream);
                        actix::spawn(listener.clone().admit(seat, from, handshake, serve.clone()));
                    }
                }
            }
        }
    }

    fn make_room(&self, from: SocketAddr) -> Option<Seat> {
        let has_room = self.connected.get() < AGENTS_PER_GATEWAY.into();
        let seat = self.handshakes.take(from.ip()).filter(|_| has_room);
        self.over_limit.inc_by(seat.is_none().into());
        seat
    }

    async fn through_tunnel(self: Rc<Self>, stream: TcpStream) -> Result<(Connection, Transport)> {
        let (tunnel, socket) = Tunnel::open(self.tls.accept(stream).await?.into())?;
        let (mut server, runtime) = (self.server.clone(), Arc::new(TokioRuntime));
        server.max_incoming(1).incoming_buffer_size(16 << 10);
        let endpoint =
            Endpoint::new_with_abstract_socket(EndpointConfig::default(), Some(server), socket, runtime)?;
        let handshake = async {
            let connecting = endpoint.accept().await.context("it sent nothing")?.accept()?;
            // One connection for each tunnel, or the others would escape every bound.
            endpoint.set_server_config(None);
            Ok(connecting.await?)
        };
        let connection = tunnel.carry(handshake).await?;
        Ok((connection, Transport::Tcp))
    }

    async fn admit<F: Future<Output = ()>>(
        self: Rc<Self>,
        seat: Seat,
        from: SocketAddr,
        handshake: impl Future<Output = Result<(Connection, Transport)>>,
        serve: impl Fn(Peer) -> F,
    ) {
        let free_at = Instant::now() + SEATED_FOR;
        let shaken =
            timeout(HANDSHAKE_WITHIN, Box::pin(handshake)).await.context("it took too long").flatten();
        actix::spawn(async move {
            sleep_until(free_at).await;
            drop(seat);
        });
        match shaken.and_then(|(connection, transport)| self.recognise(connection, transport)) {
            Ok(Some(peer)) => {
                debug!(
                    "{} {} connected from {from} over {}",
                    self.client, peer.credential.name, peer.transport
                );
                self.connected.inc();
                serve(peer).await;
                self.connected.dec();
            }
            Ok(None) => {}
            Err(error) => {
                self.refused.inc();
                if self.warnings.borrow_mut().allows(Rate { every: 10 * SECOND, burst: 100 }, clock::steady())
                {
                    warn!("refused a connection from {from}: {error:#}");
                }
            }
        }
    }

    /// `None` for a stranger.
    fn recognise(&self, connection: Connection, transport: Transport) -> Result<Option<Peer>> {
        if let Some(receive) = self.strangers.as_ref().filter(|_| connection.peer_identity().is_none()) {
            receive(connection);
            return Ok(None);
        }
        Ok(Some(Peer { credential: credential(self.client, &connection)?, transport, connection }))
    }

    pub async fn close(&self) {
        close_endpoint(&self.endpoint).await;
    }
}

/// With a queue as long as a fleet that comes back at once.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}
