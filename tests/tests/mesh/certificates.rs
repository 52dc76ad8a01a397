//! Only certificates from the mesh's own authority are accepted, and each only in its own role.

use std::fs;

use wattmesh_node::identity::{Role, certificates};
use wattmesh_node::link::{Channel, Dialer, Hop, Listener};
use wattmesh_node::metrics::Metrics;
use wattmesh_node::ticket::Pin;
use wattmesh_protocol::frame::Frame;
use wattmesh_tests::{Mesh, Node, fake_time, succeeds, until};

use crate::test_client::{identity, relay, send_until_closed, wire};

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

/// Gives the node a certificate that `wattmesh enrol` wrote twenty years before that one's end.
fn backdate(mesh: &Mesh, node: &Node, fake_time: Vec<(&str, String)>) {
    let mut enrol =
        mesh.cli(&["enrol", "old", "--upstream", "127.0.0.1:1", "--out", "old", "--role", node.role()]);
    succeeds(enrol.envs(fake_time).env("FAKETIME", "@2004-01-01 00:00:00"));
    node.configure(&format!(
        "identity = {{ cert_file = 'old/pki/{0}.pem', key_file = 'old/pki/{0}.key' }}",
        node.role()
    ));
}

#[test]
fn an_expired_agent_and_an_expired_gateway_are_refused() {
    for (tier, cause) in [(2, "this certificate expired at 2023"), (1, "certificate expired")] {
        let (Some(faketime), mut mesh) = (fake_time(), Mesh::init()) else { return };
        mesh.meters(1);
        backdate(&mesh, if tier == 2 { &mesh.agent } else { &mesh.gateway }, faketime);
        mesh.start();
        mesh.tiers()[if tier == 2 { 2 } else { 0 }].process().wait_for_log(cause);
        assert_eq!(mesh.stored(), 0);
    }
}

#[test]
fn an_aggregators_issuer_cannot_make_a_gateway() {
    let mut mesh = Mesh::init();
    let settings = fs::read_to_string(mesh.path("cli.toml")).unwrap().replace("pki/ca.key", "pki/issuer.key");
    fs::write(mesh.path("cli.toml"), settings).unwrap();
    let mut forged = mesh.enrol_gateway("forged");
    let chain = ["forged/pki/gateway.pem", "pki/issuer.pem"].map(|name| fs::read(mesh.path(name)).unwrap());
    fs::write(mesh.path("forged/pki/gateway.pem"), chain.concat()).unwrap();
    mesh.aggregator.start();
    forged.start();
    mesh.aggregator.process().wait_for_log("NameConstraintViolation");
    assert_eq!(mesh.aggregator.metric("gateways_connected"), 0);
}

#[test]
fn nobody_speaks_for_an_agent_without_its_certificate() {
    let (mut mesh, foreign) = (Mesh::init(), Mesh::init());
    let _victim = mesh.enrol_agent("victim", 0);
    mesh.aggregator.start();
    mesh.gateway.start();
    let posing = wire(&relay(&mesh.path("victim/pki/agent.pem")));
    assert!(send_until_closed(&mesh, Role::Agent, Hop::AgentToGateway, &posing).contains("out of turn"));

    actix::System::new().block_on(async {
        let gateway = Dialer::new(&identity(&mesh, Role::Gateway), Hop::GatewayToAggregator, true).unwrap();
        let (connection, _) = gateway.connect(&mesh.aggregator.address().try_into().unwrap()).await.unwrap();
        for certificate in [foreign.path("pki/agent.pem"), mesh.path("pki/gateway.pem")] {
            let mut channel = Channel::open(&connection, &relay(&certificate)).await.unwrap();
            assert!(matches!(channel.inlet.receive().await, Ok(Frame::Refused(_))));
        }

        let authority = Pin::of(&certificates(&mesh.path("pki/ca.pem")).unwrap()[0]).unwrap();
        let stranger = Dialer::stranger(authority.trust()).unwrap();
        let (connection, _) = stranger.connect(&mesh.gateway.address().try_into().unwrap()).await.unwrap();
        let _session = Channel::open(&connection, &Frame::Open).await.unwrap();
        assert!(connection.closed().await.to_string().contains("can only enrol"));
    });
    assert_eq!(mesh.status()["agents"], serde_json::json!({}));
}
