//! The server end of a link.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use log::{debug, warn};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Connection, Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime, VarInt};
use quinn_proto::RandomConnectionIdGenerator;
use ring::hmac;
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;

use super::{AGENTS_PER_GATEWAY, ALPN, Hop, close};
use crate::identity::{Identity, Role, crypto};
use crate::metrics::{Counter, Gauge, Metrics};

/// A client whose certificate the authority signed for the role below ours.
#[derive(Clone)]
pub struct Peer {
    pub name: Arc<str>,
    pub connection: Connection,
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
        let verifier =
            WebPkiClientVerifier::builder_with_provider(identity.authority.clone(), crypto()).build()?;
        let mut tls = rustls::ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(identity.chain.clone(), identity.key.clone_key())?;
        tls.alpn_protocols = vec![ALPN.to_vec()];
        tls.send_tls13_tickets = 0;
        let mut server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
        server.transport_config(hop.transport(false, segmentation_offload));

        let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let endpoint =
            Endpoint::new(resets_across_restarts(identity), Some(server), socket, Arc::new(TokioRuntime))?;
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
                match listener.authenticate(incoming).await {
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

    async fn authenticate(&self, incoming: Incoming) -> Result<Peer> {
        let connection = incoming.await?;
        let chain = connection.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer<'_>>>().ok());
        let name =
            self.client.name_in(chain.as_ref().and_then(|chain| chain.first()).context("no certificate")?);
        let name = name.inspect_err(|error| close(&connection, &error.to_string()))?;
        Ok(Peer { name, connection })
    }

    /// Tells every peer to go elsewhere.
    pub async fn close(&self) {
        self.endpoint.close(VarInt::from_u32(0), b"stopping");
        let _ = tokio::time::timeout(Duration::from_secs(1), self.endpoint.wait_idle()).await;
    }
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
