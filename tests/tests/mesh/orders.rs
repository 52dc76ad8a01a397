//! Acknowledgements and silences.

use serde_json::Value;
use wattmesh_tests::{Broker, Mesh, fails, until, until_equal};

fn topic(flat: usize) -> String {
    format!("wattmesh/alerts/flat-{flat}/power/spike")
}

fn silences(mesh: &Mesh) -> Vec<Value> {
    serde_json::from_str(&mesh.run(&["alerts", "silences", "--format", "json"])).unwrap()
}

fn crash(mesh: &mut Mesh) {
    until_equal("an empty outbox", 0, || mesh.aggregator.metric("outbox_findings"));
    mesh.aggregator.kill();
    mesh.aggregator.start();
}

#[test]
fn an_acknowledged_alert_says_who_and_when_and_goes_on_firing() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(1);
    meters.begin_spike();
    mesh.start();
    let fired = subscriber.wait_for(&topic(0)).json();
    let id = fired["id"].as_str().unwrap();
    mesh.run(&["alerts", "ack", id, "--by", "ann"]);
    crash(&mut mesh);

    let [known] = &mesh.alerts("spike", &["--firing"])[..] else { panic!("it has stopped firing") };
    assert!(known["acknowledged_by"] == "ann" && known["acknowledged_at"].is_string(), "{known}");
    assert_eq!(known["revision"], fired["revision"].as_u64().unwrap() + 1);
    assert_eq!(broker.retained(&topic(0))[0].json(), *known);
    let table = mesh.run(&["alerts"]);
    assert!(table.contains(id) && table.contains("acknowledged by ann"), "{table}");

    meters.write(20);
    let resolved = subscriber.assert_episode(&topic(0));
    assert!(
        resolved["acknowledged_by"] == "ann" && resolved["revision"].as_u64() > known["revision"].as_u64()
    );
    assert!(fails(&mut mesh.cli(&["alerts", "ack", id])).contains("404"));
}

#[test]
fn a_silence_holds_back_what_it_matches_until_it_is_ended() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(3);
    meters.begin_spike();
    mesh.start();
    subscriber.wait_for(&topic(0));
    mesh.run(&[
        "alerts",
        "silence",
        "--meter",
        "flat-*",
        "--kind",
        "spike",
        "--for",
        "2h",
        "--comment",
        "works",
    ]);
    mesh.run(&["alerts", "silence", "--channel", "voltage", "--for", "2h"]);
    mesh.run(&["alerts", "silence", "--kind", "stuck", "--for", "2h"]);
    crash(&mut mesh);
    assert!(silences(&mesh).len() == 3 && mesh.run(&["alerts", "silences"]).contains("works"));

    // The first was heard, so its end is too. The second comes and goes unheard, and the third stays.
    meters.write(20);
    meters.write_spikes(1);
    meters.begin_spike();
    mesh.assert_stores(&meters.written);
    subscriber.assert_episode(&topic(0));
    let silenced: Vec<_> = mesh.alerts("spike", &[]).iter().map(|alert| alert["silenced"] == true).collect();
    assert_eq!(silenced, [false, true, true]);

    mesh.run(&["alerts", "unsilence", "1"]);
    let released = subscriber.wait_for(&topic(2)).json();
    assert!(released["state"] == "firing" && released["revision"] == 2, "{released}");
    assert_eq!(subscriber.heard_on(&topic(1)), []);
    crash(&mut mesh);
    assert_eq!((silences(&mesh).len(), mesh.alerts("spike", &["--firing"])), (2, vec![released]));
    assert!(fails(&mut mesh.cli(&["alerts", "unsilence", "1"])).contains("404"));
}

#[test]
fn an_alert_that_outlasts_its_silence_is_published_then() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(1);
    meters.begin_spike();
    mesh.aggregator.start();
    mesh.run(&["alerts", "silence", "--for", "2h"]);
    mesh.gateway.start();
    mesh.agent.start();
    until("the alert", || mesh.alerts("spike", &[]).len() == 1);
    mesh.run(&["alerts", "silence", "--for", "1s"]);
    mesh.run(&["alerts", "unsilence", "1"]);
    assert_eq!(subscriber.wait_for(&topic(0)).json()["revision"], 2);
    assert_eq!(silences(&mesh), Vec::<Value>::new());
}
