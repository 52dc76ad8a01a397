//! Only certificates from the mesh's own authority are accepted, and each only in its own role.

use wattmesh_node::identity::Role;
use wattmesh_node::link::{Hop, Listener};
use wattmesh_node::metrics::Metrics;
use wattmesh_tests::{Mesh, Node, until};

use crate::test_client::{identity, send_until_closed};

/// It goes on trusting its own authority, so any refusal is its peer's.
fn give_certificate(node: &Node, from: &Mesh) {
    let [cert, key] = ["pem", "key"].map(|suffix| from.path(&format!("pki/{}.{suffix}", node.role())));
    node.configure(&format!("identity = {{ cert_file = {cert:?}, key_file = {key:?} }}"));
}

fn wait_for_refusal(server: &Node) {
    until("a refusal", || server.dropped("connections", "not_authenticated") > 0);
}

#[test]
fn a_gateway_refuses_an_agent_of_another_authority() {
    let (mut mesh, foreign) = (Mesh::init(), Mesh::init());
    let meters = mesh.meters(1);
    give_certificate(&mesh.agent, &foreign);
    mesh.start();
    wait_for_refusal(&mesh.gateway);
    mesh.gateway.process().wait_for_log("invalid peer certificate");
    assert_eq!((mesh.gateway.metric("agents_connected"), mesh.stored()), (0, 0));

    mesh.agent.stop();
    give_certificate(&mesh.agent, &mesh);
    mesh.agent.start();
    mesh.assert_stores(&meters.written);
}

#[test]
fn a_gateway_of_another_authority_is_refused_from_both_sides() {
    let (mut mesh, foreign) = (Mesh::init(), Mesh::init());
    mesh.meters(1);
    give_certificate(&mesh.gateway, &foreign);
    mesh.start();
    wait_for_refusal(&mesh.aggregator);
    mesh.aggregator.process().wait_for_log("invalid peer certificate");
    mesh.agent.process().wait_for_log("invalid peer certificate");
    assert_eq!(mesh.aggregator.metric("gateways_connected"), 0);
    assert_eq!((mesh.gateway.metric("agents_connected"), mesh.stored()), (0, 0));
}

#[test]
fn a_client_is_refused_in_a_role_that_is_not_its_own() {
    let mut mesh = Mesh::init();
    mesh.start();
    for (role, hop, server, cause) in [
        (Role::Agent, Hop::GatewayToAggregator, &mesh.aggregator, "not for the gateway role"),
        (Role::Gateway, Hop::AgentToGateway, &mesh.gateway, "not for the agent role"),
    ] {
        let reason = send_until_closed(&mesh, role, hop, &[]);
        assert!(reason.contains(cause), "{reason}");
        wait_for_refusal(server);
    }
}

#[test]
fn an_agent_refuses_a_server_with_an_agents_certificate() {
    let mut mesh = Mesh::init();
    let (address, posing) = (mesh.gateway.address().parse().unwrap(), identity(&mesh, Role::Agent));
    actix::System::new().block_on(async {
        let listener = Listener::bind(address, &posing, Hop::AgentToGateway, true, &Metrics::default());
        actix::spawn(listener.unwrap().serve(async |_| ()));
        let refusal = tokio::task::spawn_blocking(move || {
            mesh.agent.start();
            mesh.agent.process().wait_for_log("invalid peer certificate");
        });
        refusal.await.unwrap();
    });
}
