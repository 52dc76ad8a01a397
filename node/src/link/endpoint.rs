//! A QUIC server for the holders of the mesh's certificates.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Connection, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig, VarInt};
use quinn_proto::RandomConnectionIdGenerator;
use ring::hmac;
use rustls::pki_types::CertificateDer;

use super::refuse;
use crate::identity::{Credential, Identity, Role};

pub fn server(tls: rustls::ServerConfig, transport: Arc<TransportConfig>) -> Result<ServerConfig> {
    let mut server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    server.transport_config(transport);
    Ok(server)
}

pub fn endpoint(address: SocketAddr, identity: &Identity, server: ServerConfig) -> Result<Endpoint> {
    let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    Ok(Endpoint::new(resets_across_restarts(identity), Some(server), socket, Arc::new(TokioRuntime))?)
}

/// That of the far end. It closes the connection if the certificate is for another role.
pub fn credential(role: Role, connection: &Connection) -> Result<Credential> {
    let chain = connection.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer<'_>>>().ok());
    role.credential_in(&chain.unwrap_or_default()).inspect_err(|error| refuse(connection, &error.to_string()))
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
