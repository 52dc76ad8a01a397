//! The server end of a link.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use log::{debug, warn};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Connection, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig, VarInt};
use quinn_proto::RandomConnectionIdGenerator;
use ring::hmac;
use rustls::pki_types::CertificateDer;

use super::{AGENTS_PER_GATEWAY, ALPN, Hop, close};
use crate::identity::{Identity, Role};
use crate::metrics::{Counter, Gauge, Metrics};

/// The far end of a connection, whose certificate the authority signed.
#[derive(Clone)]
pub struct Peer {
    pub name: Arc<str>,
    pub connection: Connection,
}

impl Peer {
    /// Closes the connection if the certificate is for another role.
    pub fn in_role(role: Role, connection: Connection) -> Result<Peer> {
        let chain = connection.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer<'_>>>().ok());
        let name = role.name_in(chain.as_ref().and_then(|chain| chain.first()).context("no certificate")?);
        let name = name.inspect_err(|error| close(&connection, &error.to_string()))?;
        Ok(Peer { name, connection })
    }
}

#[derive(Clone)]
pub struct Listener {
    endpoint: Endpoint,
    client: Role,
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
        let endpoint = endpoint(address, identity, ALPN, hop.transport(false, segmentation_offload))?;
        let client = if hop == Hop::AgentToGateway { Role::Agent } else { Role::Gateway };
        Ok(Listener {
            endpoint,
            client,
            connected: metrics.add(&format!("{client}s_connected"), "Authenticated connections"),
            refused: metrics.dropped("connections", "not_authenticated"),
            over_limit: metrics.dropped("connections", "too_many"),
        })
    }

    /// Runs `serve` for each peer, in a task of its own.
    pub async fn serve<F: Future<Output = ()>>(self, serve: impl Fn(Peer) -> F + Clone + 'static) {
        while let Some(incoming) = self.endpoint.accept().await {
            if self.endpoint.open_connections() >= AGENTS_PER_GATEWAY as usize {
                self.over_limit.inc();
                incoming.refuse();
                continue;
            }
            let (listener, serve, from) = (self.clone(), serve.clone(), incoming.remote_address());
            actix::spawn(async move {
                match async { Peer::in_role(listener.client, incoming.await?) }.await {
                    Ok(peer) => {
                        debug!("{} {} connected from {from}", listener.client, peer.name);
                        listener.connected.inc();
                        serve(peer).await;
                        listener.connected.dec();
                    }
                    Err(error) => {
                        listener.refused.inc();
                        warn!("refused a connection from {from}: {error:#}");
                    }
                }
            });
        }
    }

    pub async fn close(&self) {
        close_endpoint(&self.endpoint).await;
    }
}

/// A QUIC server for the holders of the mesh's certificates.
pub fn endpoint(
    address: SocketAddr,
    identity: &Identity,
    protocol: &[u8],
    transport: Arc<TransportConfig>,
) -> Result<Endpoint> {
    let tls = QuicServerConfig::try_from(identity.server_tls(protocol)?)?;
    let mut server = ServerConfig::with_crypto(Arc::new(tls));
    server.transport_config(transport);
    let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    Ok(Endpoint::new(resets_across_restarts(identity), Some(server), socket, Arc::new(TokioRuntime))?)
}

/// Tells every peer to go elsewhere.
pub async fn close_endpoint(endpoint: &Endpoint) {
    endpoint.close(VarInt::from_u32(0), b"stopping");
    let _ = tokio::time::timeout(Duration::from_secs(1), endpoint.wait_idle()).await;
}

/// With a reset key that outlives the process, a restarted server tells old clients at once that
/// their connection is gone. Otherwise they would wait out the idle timeout.
fn resets_across_restarts(identity: &Identity) -> EndpointConfig {
    let secret =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, identity.key.secret_der()), b"stateless reset");
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref())));
    config.cid_generator(|| Box::new(RandomConnectionIdGenerator::new(8)));
    config
}
