//! A bad frame from a peer with a valid certificate closes that connection and no other.

use wattmesh_node::identity::Role;
use wattmesh_node::link::Hop;
use wattmesh_protocol::frame::{Frame, MAX_PAYLOAD, VERSION};
use wattmesh_protocol::to_bytes;
use wattmesh_tests::Mesh;

use crate::test_client::{relay, send_until_closed};

fn header(version: u8, length: usize, checksum: u32) -> Vec<u8> {
    [&[version][..], &(length as u32).to_le_bytes(), &checksum.to_le_bytes()].concat()
}

fn framed(payload: &[u8]) -> Vec<u8> {
    [&header(VERSION, payload.len(), crc32fast::hash(payload)), payload].concat()
}

/// Each with a word of the reason that the peer is given.
fn bad_frames() -> [(Vec<u8>, &'static str); 5] {
    [
        (header(VERSION, MAX_PAYLOAD + 1, 0), "over the limit"),
        (header(VERSION + 1, 0, 0), "version"),
        ([header(VERSION, 1, 0), vec![0]].concat(), "checksum"),
        (framed(&[0xFF; 20]), "malformed"),
        (framed(&to_bytes(&Frame::Ready(0))), "out of turn"),
    ]
}

#[test]
fn bad_frames_close_only_their_own_connection() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    mesh.enrol_agent("other", 0);
    mesh.start();
    mesh.assert_stores(&meters.written);

    for (role, hop, opening, server) in [
        (Role::Agent, Hop::AgentToGateway, Frame::Open, &mesh.gateway),
        (Role::Gateway, Hop::GatewayToAggregator, relay(&mesh.path("other/pki/agent.pem")), &mesh.aggregator),
    ] {
        let mut sent = 0;
        for before in [Vec::new(), framed(&to_bytes(&opening))] {
            for (bytes, cause) in bad_frames() {
                let reason = send_until_closed(&mesh, role, hop, &[&before[..], &bytes].concat());
                assert!(reason.contains(cause), "{role}: {reason}");
                meters.write(5);
                sent += 1;
            }
        }
        assert_eq!(server.dropped("connections", "bad_frame"), sent);
    }
    mesh.assert_stores(&meters.written);
    for node in [&mut mesh.agent, &mut mesh.gateway] {
        assert!(!node.process().log().contains("no link"));
    }
}
