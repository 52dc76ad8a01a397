//! Switch events from Mosquitto and from Kafka.

use std::fs;

use serde_json::json;
use wattmesh_tests::settings::assert_refused;
use wattmesh_tests::{Broker, until_equal};

use super::*;

fn import_feeder(mesh: &Mesh) {
    fs::write(mesh.path("v.csv"), "id,kind\ns,source\na,bus\nb,bus\n").unwrap();
    fs::write(mesh.path("e.csv"), "id,kind,from,to\nsa,line,s,a\nk1,switch,a,b\n").unwrap();
    ask(mesh, "import v.csv e.csv --at 2000-01-01");
}

/// Each year from 2001 on turns the switch, and the first opens it.
fn event(number: usize) -> String {
    json!({ "id": "k1", "closed": number.is_multiple_of(2), "time": format!("{}-01-01", 2000 + number) })
        .to_string()
}

/// Waits for so many events, and expects one version of each.
#[track_caller]
fn assert_applied(mesh: &Mesh, events: usize) {
    let expected =
        Vec::from_iter((0..=events).map(|number| json!(format!("{}-01-01T00:00:00Z", 2000 + number))));
    until_equal("the events", expected, || {
        ask(mesh, "versions").as_array().unwrap().iter().map(|version| version["at"].clone()).collect()
    });
    let live = ["2001", "2002"].map(|year| energised_buses(&ask(mesh, &format!("show --at {year}-06-01"))));
    assert_eq!(live, [json!(["a"]), json!(["a", "b"])]);
}

#[test]
fn events_from_mqtt_outlast_bad_ones_a_kill_and_the_brokers_restart() {
    let Some(mut broker) = Broker::running() else { return };
    let mut mesh = Mesh::init();
    let source = |keys: &str| format!("grid_source = [{{ kind = 'mqtt', {keys} }}]");
    assert_refused(&mesh.aggregator, &source("topic = 'a'"), "needs a `url`");
    assert_refused(&mesh.aggregator, &source("topic = 'a/#/b'"), "not an MQTT topic");
    mesh.aggregator.configure(&source(&format!("topic = 'scada/+/state', url = '{}'", broker.url())));
    mesh.aggregator.start();
    mesh.aggregator.process().wait_for_log("follows scada/+/state");
    import_feeder(&mesh);
    for payload in [&event(1), "{\"closed\": tru", "{\"id\": \"k9\", \"closed\": true}", &event(1), &event(2)]
    {
        broker.publish("scada/k1/state", payload, false);
    }
    assert_applied(&mesh, 2);
    assert_eq!(["malformed", "refused"].map(|reason| mesh.aggregator.dropped("grid_events", reason)), [1, 1]);
    let log = mesh.aggregator.process().log();
    assert!(log.contains("\"scada/k1/state\": it is not valid JSON") && log.contains("\"k9\""), "{log}");

    for number in 3..=20 {
        broker.publish("scada/k1/state", &event(number), false);
        if number == 10 {
            mesh.aggregator.kill();
        }
    }
    broker.stop();
    mesh.aggregator.start();
    broker.start();
    assert_applied(&mesh, 20);
    broker.publish("scada/k1/state", "open", false);
    until_equal("a bare word to open it", json!(["a"]), || energised_buses(&ask(&mesh, "show")));
}

#[cfg(feature = "kafka")]
#[test]
fn events_from_both_brokers_follow_home_to_another_node() {
    use wattmesh_tests::{Cluster, Kafka, until};

    let Some((broker, kafka)) = Broker::running().zip(Kafka::tansu()) else { return };
    let topic = kafka.unique("switching");
    kafka.create_topic(&topic, 2);
    let mut cluster = Cluster::split(Mesh::publishing_to(&broker), kafka, 2, 1);
    cluster.configure_nodes(&format!(
        "grid_source = [{{ kind = 'kafka', topic = '{topic}' }}, {{ kind = 'mqtt', topic = 'scada/#' }}]"
    ));
    cluster.nodes.iter_mut().for_each(|node| node.start());
    cluster.settle(&[0, 1]);
    let home = cluster.home();
    cluster.nodes[home].process().wait_for_log("follows scada/#");
    import_feeder(&cluster.mesh);
    cluster.kafka.produce(&topic, [event(1), "ajar".into(), event(2)].map(|event| ("k1", event)));
    assert_applied(&cluster.mesh, 2);
    assert!(cluster.nodes[home].process().log().contains("offset 1: its state is \"ajar\""));
    assert_eq!(cluster.nodes[1 - home].metric("grid_events_total"), 0);

    cluster.kafka.produce(&topic, (3..=30).map(|number| ("k1", event(number))));
    until("the events to be under way", || cluster.nodes[home].metric("grid_events_total") > 3);
    cluster.nodes[home].kill();
    cluster.kafka.produce(&topic, (31..=40).map(|number| ("k1", event(number))));
    broker.publish("scada/k1", r#"{"put": {"c": {"kind": "bus"}}, "time": "1999-01-01"}"#, false);
    cluster.settle(&[1 - home]);
    until_equal("all events", 42, || ask(&cluster.mesh, "versions").as_array().unwrap().len());
    let versions = ask(&cluster.mesh, "versions");
    let mut years = Vec::from_iter(
        versions.as_array().unwrap().iter().map(|one| one["at"].as_str().unwrap()[..4].parse().unwrap_or(0)),
    );
    years.sort_unstable();
    assert_eq!(years, Vec::from_iter(1999..=2040));
    // It went on from the group's place, and not from the start.
    assert_eq!(cluster.nodes[1 - home].dropped("grid_events", "malformed"), 0);
}
