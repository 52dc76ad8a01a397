//! Tokens, renewal and revocation.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use jiff::Timestamp;
use wattmesh_tests::{
    Api, Broker, Mesh, Meters, Node, assert_same, fails, program, succeeds, until, until_equal,
};

pub fn token(mesh: &Mesh, name: &str, arguments: &[&str]) -> String {
    mesh.run(&[&["enrol", name, "--upstream", &mesh.gateway.address()], arguments].concat())
}

/// The command on a device, whose files are in this folder of the mesh's.
fn redeem(mesh: &Mesh, folder: &str, token: &str) -> Command {
    let mut command = program("wattmesh-agent");
    command.args(["enrol", token, "--config"]).arg(mesh.path(folder).join("agent.toml"));
    command
}

fn shown_as_revoked(mesh: &Mesh) -> usize {
    Api::as_admin(&mesh.aggregator).call("GET /mesh").text.matches(">revoked<").count()
}

/// The figure in one of a page's tiles.
fn shown_as_online(mesh: &Mesh, page: &str, tile: &str) -> usize {
    let text = Api::as_admin(&mesh.aggregator).call(&format!("GET {page}")).text;
    let figure = text.split_once(tile).unwrap().1.split_once("<b").unwrap().1;
    figure.split(['>', '<']).nth(1).unwrap().trim().parse().unwrap()
}

/// An enrolled agent that has yet to start, with three meters.
pub fn device(mesh: &mut Mesh, folder: &str, token: &str) -> (Node, Meters) {
    succeeds(&mut redeem(mesh, folder, token));
    let (agent, metrics) = (Node::new("agent", &mesh.path(folder)), mesh.spare_address());
    agent.configure(&format!(
        "metrics = '{metrics}'\nbatch.interval = '50ms'\nsource = [{{ kind = 'file', path = 'meters.csv' }}]"
    ));
    (agent, Meters::new(&mesh.path(folder).join("meters.csv"), 3))
}

/// A mesh that runs, less its own agent.
pub fn upstream(mut mesh: Mesh, settings: &str) -> Mesh {
    mesh.aggregator.configure(settings);
    mesh.aggregator.start();
    mesh.gateway.start();
    mesh
}

#[track_caller]
fn assert_delivers(mesh: &Mesh, meters: &Meters) {
    until_equal("the readings", meters.written.len(), || mesh.stored());
    assert_same(&mesh.query(&[]), &meters.written);
}

fn until_past(second: usize) {
    until("that time", || Timestamp::now().as_second() > second as i64);
}

#[test]
fn a_token_gives_one_device_a_certificate_and_settings_and_works_once() {
    let mut mesh = upstream(Mesh::init(), "");
    let first = token(&mesh, "annex", &[]);
    let (mut agent, meters) = device(&mut mesh, "annex", &first);
    assert_eq!(fs::metadata(mesh.path("annex/pki/agent.key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!agent.settings().contains_key("fleet"));
    agent.start();
    assert_delivers(&mesh, &meters);
    assert_eq!(mesh.status()["agents"]["annex"]["readings"], meters.written.len());

    let (brief, outdated) = (token(&mesh, "late", &["--for", "1ms"]), token(&mesh, "twice", &[]));
    token(&mesh, "twice", &[]);
    mesh.aggregator.kill();
    mesh.aggregator.start();
    for (token, cause) in [
        (&*first, "has been used"),
        (&brief, "has expired"),
        (&outdated, "a newer one"),
        (&first[..99], "cut short"),
    ] {
        let log = fails(&mut redeem(&mesh, "other", token));
        assert!(log.contains(cause) && !log.contains(token.trim()), "{log}");
    }
    assert!(!mesh.path("other/agent.toml").exists() && !mesh.path("other/pki/agent.pem").exists());
}

#[test]
fn a_token_is_shown_only_to_its_own_mesh_and_outlives_a_failed_attempt() {
    let (mesh, foreign) = (upstream(Mesh::init(), ""), upstream(Mesh::init(), ""));
    let misled = mesh.run(&["enrol", "annex", "--upstream", &foreign.gateway.address()]);
    assert!(fails(&mut redeem(&mesh, "annex", &misled)).contains("invalid peer certificate"));

    let token = token(&mesh, "annex", &[]);
    fs::create_dir(mesh.path("annex/pki/agent.pem")).unwrap();
    assert!(fails(&mut redeem(&mesh, "annex", &token)).contains("cannot write"));
    fs::remove_dir(mesh.path("annex/pki/agent.pem")).unwrap();
    succeeds(&mut redeem(&mesh, "annex", &token));
}

#[test]
fn a_certificate_is_renewed_while_the_agent_runs_and_after_it_was_off_past_its_end() {
    let Some(broker) = Broker::running() else { return };
    let (mesh, subscriber) = (Mesh::init(), broker.subscribe());
    mesh.gateway.configure(&format!("mqtt.url = '{}'", broker.url()));
    let mut mesh = upstream(mesh, "enrolment.lifetime = '6s'");
    let token = token(&mesh, "annex", &[]);
    let (mut agent, mut meters) = device(&mut mesh, "annex", &token);
    let key = fs::read(mesh.path("annex/pki/agent.key")).unwrap();
    agent.start();
    assert_delivers(&mesh, &meters);
    let first = agent.metric("certificate_expiry_seconds");
    until("a renewal", || agent.metric("certificate_expiry_seconds") > first);
    until_past(first);
    meters.write_spikes(1);
    subscriber.assert_spikes(&meters.spikes);
    agent.stop();

    until_past(Timestamp::now().as_second() as usize + 6);
    meters.write(10);
    agent.start();
    assert_delivers(&mesh, &meters);
    mesh.aggregator.process().wait_for_log("is back with a certificate that expired");
    assert_eq!(fs::read(mesh.path("annex/pki/agent.key")).unwrap(), key);
}

#[test]
fn past_its_grace_a_device_is_refused_goes_on_alerting_and_returns_with_its_spool() {
    let Some(broker) = Broker::running() else { return };
    let mut mesh = upstream(Mesh::init(), "enrolment = { lifetime = '6s', grace = '1ms' }");
    let (first, subscriber) = (token(&mesh, "annex", &[]), broker.subscribe());
    let (mut agent, mut meters) = device(&mut mesh, "annex", &first);
    agent.configure(&format!("mqtt = {{ url = '{}', alerts = true }}", broker.url()));
    until_past(Timestamp::now().as_second() as usize + 6);
    agent.start();
    agent.process().wait_for_log("this certificate expired at");
    meters.write_spikes(1);
    subscriber.assert_spikes(&meters.spikes);
    assert_eq!(mesh.stored(), 0);

    agent.stop();
    fs::remove_file(mesh.path("annex/meters.csv")).unwrap();
    mesh.aggregator.stop();
    mesh.aggregator.configure("enrolment.lifetime = '90d'");
    mesh.aggregator.start();
    assert!(succeeds(&mut redeem(&mesh, "annex", &token(&mesh, "annex", &[]))).contains("are as they were"));
    agent.start();
    assert_delivers(&mesh, &meters);
}

#[test]
fn revoking_an_agent_cuts_it_off_for_good_also_from_its_sites_broker() {
    let Some(broker) = Broker::running() else { return };
    let (mut mesh, subscriber) = (Mesh::init(), broker.subscribe());
    let mut meters = mesh.meters(3);
    mesh.gateway.configure(&format!("mqtt.url = '{}'", broker.url()));
    meters.write_spikes(1);
    mesh.start();
    mesh.assert_stores(&meters.written);
    subscriber.assert_spikes(&meters.spikes);
    let (stored, published) = (meters.written.len(), meters.spikes.clone());
    let online = |mesh: &Mesh| ["/", "/mesh"].map(|page| shown_as_online(mesh, page, "Agents online"));
    until_equal("the tiles to count it", [1, 1], || online(&mesh));

    mesh.run(&["revoke", "agent", "agent"]);
    mesh.agent.process().wait_for_log("has been revoked");
    until_equal("the tiles to leave it out", [0, 0], || online(&mesh));
    meters.write_spikes(1);
    until("the spike", || mesh.agent.metric("readings_read_total") == meters.written.len());
    mesh.tiers().into_iter().for_each(Node::kill);
    mesh.aggregator.start();
    mesh.gateway.start();
    until("the uplink", || mesh.gateway.metric("uplink_connected") == 1);
    mesh.agent.start();
    until("more refusals", || mesh.gateway.dropped("connections", "refused") >= 3);
    assert_eq!(mesh.stored(), stored);
    subscriber.assert_spikes(&published);
    assert!(mesh.run(&["revoke", "list"]).starts_with("agent agent, at "));
    until_equal("the console to say so", 1, || shown_as_revoked(&mesh));
}

#[test]
fn a_new_device_under_an_old_name_shuts_the_old_one_out_and_so_does_revoking_a_gateway() {
    let mut mesh = Mesh::init();
    let meters = mesh.meters(3);
    mesh.start();
    mesh.assert_stores(&meters.written);
    let token = token(&mesh, "agent", &[]);
    let (mut successor, _) = device(&mut mesh, "successor", &token);
    mesh.agent.process().wait_for_log("another device has been enrolled");
    successor.start();
    until_equal("its readings", 2 * meters.written.len(), || mesh.stored());

    mesh.run(&["revoke", "gateway", "gateway"]);
    until("further tries", || mesh.aggregator.process().log().matches("refused gateway").count() > 2);
    let log = mesh.gateway.process().log();
    assert!(!log.split_once("has been revoked").unwrap().1.contains("connected to the aggregator"), "{log}");
    until("the agent to be cut off", || successor.metric("uplink_connected") == 0);
    until_equal("the console to say so", 1, || shown_as_revoked(&mesh));
    assert_eq!(shown_as_online(&mesh, "/mesh", "Gateways online"), 0);
}

#[cfg(feature = "kafka")]
#[test]
fn in_a_cluster_tokens_profiles_and_revocations_hold_on_every_node_and_after_a_takeover() {
    let mut cluster = wattmesh_tests::Cluster::split(Mesh::init(), wattmesh_tests::Kafka::mock(), 2, 1);
    cluster.mesh.meters(0);
    cluster.start(&[0, 1]);
    let (home, other) = (cluster.home(), 1 - cluster.home());
    cluster.mesh.gateway.stop();
    cluster.mesh.gateway.configure(&format!("aggregators = ['{}']", cluster.nodes[other].address()));
    cluster.mesh.gateway.start();
    cluster.ask(home);
    let token = token(&cluster.mesh, "annex", &["--managed"]);
    let (mut agent, meters) = device(&mut cluster.mesh, "annex", &token);
    agent.start();
    cluster.until_stored(meters.written.len());
    crate::profiles::push(&cluster.mesh, "all", "", &[]);
    agent.process().wait_for_log("of profile \"all\"");
    cluster.mesh.run(&["revoke", "agent", "annex"]);
    agent.process().wait_for_log("has been revoked");

    agent.stop();
    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.nodes[other].start();
    cluster.settle(&[other]);
    agent.start();
    agent.process().wait_for_log("has been revoked");
}
