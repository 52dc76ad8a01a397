//! A peer that the test plays itself, with one of the mesh's real certificates.

use std::path::Path;

use wattmesh_node::identity::{Identity, IdentityFiles, Role, certificates};
use wattmesh_node::link::{Dialer, Hop};
use wattmesh_protocol::fleet::Transport;
use wattmesh_protocol::frame::Frame;
use wattmesh_tests::{Mesh, PATIENCE};

pub fn identity(mesh: &Mesh, role: Role) -> Identity {
    let [ca_file, cert_file, key_file] = ["ca.pem".into(), format!("{role}.pem"), format!("{role}.key")]
        .map(|name: String| mesh.path("pki").join(name));
    IdentityFiles { ca_file, cert_file, key_file }.load(role).unwrap()
}

/// How a gateway opens a session for the holder of this certificate.
pub fn relay(certificate: &Path) -> Frame {
    Frame::Relay(
        certificates(certificate).unwrap().iter().map(|der| der.to_vec().into()).collect(),
        Transport::Quic,
    )
}

pub fn wire(frame: &Frame) -> Vec<u8> {
    let mut bytes = Default::default();
    frame.encode(&mut bytes).unwrap();
    bytes.to_vec()
}

/// Connects as `role` to the upper end of the hop and sends the bytes. Returns why it was hung up on.
pub fn send_until_closed(mesh: &Mesh, role: Role, hop: Hop, bytes: &[u8]) -> String {
    let server = if hop == Hop::AgentToGateway { &mesh.gateway } else { &mesh.aggregator };
    let dialer = Dialer::new(&identity(mesh, role), hop, true).unwrap();
    actix::System::new().block_on(async {
        let (connection, _) = dialer.connect(&server.address().try_into().unwrap()).await.unwrap();
        // The server may hang up before any of this, and the stream stays open until it does.
        let mut stream = connection.open_bi().await;
        if let Ok((outlet, _)) = &mut stream {
            let _ = outlet.write_all(bytes).await;
        }
        tokio::time::timeout(PATIENCE, connection.closed()).await.expect("it stays open").to_string()
    })
}
