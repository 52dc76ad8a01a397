//! What a broker is told, and what happens while it is away.

use std::fs;

use wattmesh_tests::{Broker, Mesh, Node, installed, succeeds, until, until_equal};

const SPIKES: &str = "wattmesh/alerts/+/+/spike";

#[test]
fn an_alert_is_retained_while_it_fires_and_its_outlier_has_a_topic_of_its_own() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(2);
    mesh.start();
    meters.begin_spike();
    let fired = subscriber.wait_for("wattmesh/alerts/flat-0/power/spike");
    let (alert, outlier) = (fired.json(), subscriber.wait_for("wattmesh/outliers/flat-0/power").json());
    assert_eq!([&alert["meter"], &alert["channel"], &alert["unit"]], ["flat-0", "power", "kW"]);
    assert!(alert["state"] == "firing" && alert["end"].is_null(), "{alert}");
    assert_eq!((&outlier["time"], &outlier["value"]), (&alert["start"], &alert["value"]));
    assert_eq!(broker.retained(SPIKES), [fired]);

    meters.write(20);
    subscriber.assert_spikes_once(&meters.spikes);
    assert_eq!(broker.retained(SPIKES), []);
}

#[test]
fn a_broker_that_lost_its_state_is_told_again_what_is_firing() {
    let Some(mut broker) = Broker::running() else { return };
    let mut mesh = Mesh::publishing_to(&broker);
    let mut meters = mesh.meters(2);
    mesh.start();
    meters.begin_spike();
    until_equal("the alert", 1, || broker.retained(SPIKES).len());
    let firing = broker.retained(SPIKES);
    broker.stop();
    fs::remove_file(broker.path("mosquitto.db")).unwrap();
    broker.start();
    until_equal("the alert again", firing, || broker.retained(SPIKES));
}

#[test]
fn alerts_outlive_a_broker_outage_and_a_crash_during_it() {
    let Some(mut broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(30);
    mesh.start();
    for crashes in [false, true] {
        meters.begin_spike();
        subscriber.wait_for(&format!("wattmesh/alerts/flat-{}/power/spike", meters.spikes.len() - 1));
        broker.stop();
        meters.write(20);
        meters.write_spikes(14);
        mesh.assert_stores(&meters.written);
        assert!(mesh.aggregator.metric("outbox_findings") >= 2 * 14);
        until("the outage to show", || mesh.status()["mqtt_connected"] == false);
        if crashes {
            mesh.aggregator.kill();
            broker.start();
            mesh.aggregator.start();
        } else {
            broker.start();
        }
        subscriber.assert_spikes(&meters.spikes);
    }
    until_equal("an empty outbox", 0, || mesh.aggregator.metric("outbox_findings"));
    assert_eq!(broker.retained(SPIKES), []);
}

#[test]
fn the_rate_cap_delays_alerts_and_drops_none() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(40);
    meters.write_spikes(40);
    // At this rate, their messages would take longer than any test is given.
    mesh.aggregator.configure("mqtt.max_per_second = 1");
    mesh.start();
    mesh.assert_stores(&meters.written);
    until("the first alert", || !subscriber.alerts("spike").is_empty());
    assert_eq!(mesh.alerts("spike", &[]).len(), 40);
    assert!(mesh.aggregator.metric("outbox_findings") >= 40);

    mesh.aggregator.stop();
    mesh.aggregator.configure("mqtt.max_per_second = 60");
    mesh.aggregator.start();
    subscriber.assert_spikes(&meters.spikes);
    assert_eq!(mesh.aggregator.dropped("findings", "outbox_full"), 0);
}

#[test]
fn each_node_keeps_its_status_true() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    for node in mesh.tiers() {
        for end in [Node::kill, Node::stop] {
            node.start();
            subscriber.wait_for_status(node.role(), "online");
            end(node);
            subscriber.wait_for_status(node.role(), "offline");
        }
    }
    let statuses: Vec<_> =
        broker.retained("wattmesh/status/+").into_iter().map(|kept| kept.payload).collect();
    assert_eq!(statuses, ["offline"; 3]);
}

/// Its second port wants TLS and a password.
fn guarded_broker(username: &str, password: &str) -> Option<Broker> {
    let (mut broker, certified) =
        (Broker::stopped()?, rcgen::generate_simple_self_signed(["127.0.0.1".into()]));
    let rcgen::CertifiedKey { cert, signing_key } = certified.unwrap();
    fs::write(broker.path("broker.pem"), cert.pem()).unwrap();
    fs::write(broker.path("broker.key"), signing_key.serialize_pem()).unwrap();
    succeeds(
        installed("mosquitto_passwd")?
            .args(["-c", "-b"])
            .arg(broker.path("users"))
            .args([username, password]),
    );
    let guard = "certfile broker.pem\nkeyfile broker.key\npassword_file users";
    broker.configure(
        "per_listener_settings true",
        &format!("listener {} 127.0.0.1\n{guard}", broker.ports.first + 1),
    );
    broker.start();
    Some(broker)
}

#[test]
fn a_broker_is_reached_over_tls_with_credentials() {
    let Some(broker) = guarded_broker("ann", "p@ss word") else { return };
    let url = format!("mqtts://ann:p%40ss%20word@{}", broker.ports.address(1));
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::init_with(&["--mqtt", &url]));
    let mut meters = mesh.meters(1);
    meters.write_spikes(1);
    mesh.start();
    mesh.assert_stores(&meters.written);
    mesh.aggregator.process().wait_for_log("invalid peer certificate");

    fs::write(mesh.path("wrong.password"), "guess").unwrap();
    let mut restart_with = |password_file: &str, outcome: &str| {
        let ca_file = broker.path("broker.pem");
        mesh.aggregator.stop();
        mesh.aggregator
            .configure(&format!("mqtt = {{ ca_file = {ca_file:?}, password_file = '{password_file}' }}"));
        mesh.aggregator.start();
        mesh.aggregator.process().wait_for_log(outcome);
        assert!(!mesh.aggregator.process().log().contains("p@ss"));
    };
    restart_with("wrong.password", "NotAuthorized");
    assert_eq!(subscriber.messages(), []);
    restart_with("pki/mqtt.password", "connected to mqtts://");
    subscriber.assert_spikes_once(&meters.spikes);
}
