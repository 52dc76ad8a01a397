//! Every node answers for the whole cluster, as one node that had all the readings would.

use std::fs;

use serde_json::{Value, json};
use wattmesh_tests::{Cluster, Kafka, Mesh, Meters, fails, until, until_equal};

const NODES: [usize; 3] = [0, 1, 2];
const PARTITIONS: u8 = 4;
const METERS: usize = 12;
const CELSIUS: f64 = -7.654321;
const WEATHER: &str = "weather = { meter = 'roof', channel = 'temperature' }";

/// Meters with two spikes that are over and one that is not, a thermometer, and recordings.
fn furnish(mesh: &Mesh) -> Meters {
    mesh.agent
        .configure("source = [{ kind = 'file', path = 'meters.csv' }, { kind = 'file', path = 'roof.csv' }]");
    let roof = format!("meter,channel,time,value,unit\nroof,temperature,2024-01-01T00:00Z,{CELSIUS},°C\n");
    fs::write(mesh.path("roof.csv"), roof).unwrap();
    let (mut meters, mut old) = (mesh.meters(METERS), Meters::new(&mesh.path("old.csv"), METERS));
    meters.write_spikes(2);
    meters.begin_spike();
    old.write_spikes(1);
    old.begin_spike();
    let history = fs::read_to_string(mesh.path("old.csv")).unwrap().replace("2024-", "2023-");
    fs::write(mesh.path("history.csv"), history).unwrap();
    meters
}

fn counts(mesh: &Mesh) -> Value {
    let status = mesh.status();
    let agent = &status["agents"]["agent"];
    let totals =
        ["complete", "readings", "meters", "series", "alerts_firing", "silences"].map(|key| &status[key]);
    json!([totals, agent["readings"], agent["gateway"], status["agents"].as_object().unwrap().len()])
}

#[track_caller]
fn assert_alike(one: &Mesh, cluster: &Cluster) {
    let calls: [&[&str]; 10] = [
        &["query"],
        &["query", "--meter", "flat-7"],
        &["query", "--channel", "temperature"],
        &["query", "--from", "2024-01-01T01:00Z", "--to", "2024-01-01T01:30Z"],
        &["query", "--outliers", "--flags", "--weights"],
        &["alerts", "--format=jsonl"],
        &["alerts", "--format=jsonl", "--firing"],
        &["alerts", "--format=jsonl", "--meter", "flat-1"],
        &["alerts", "--format=jsonl", "--from", "2024-01-01T02:00Z"],
        &["alerts", "--format=jsonl", "--to", "2024-01-01T02:00Z"],
    ];
    let lines = |mesh: &Mesh, call| {
        let mut lines: Vec<_> = mesh.run(call).lines().map(String::from).collect();
        lines.sort();
        lines
    };
    for call in calls {
        let expected = lines(one, call);
        assert!(expected.len() > usize::from(call[0] == "query"), "{call:?} finds nothing");
        for node in NODES {
            cluster.ask(node);
            assert_eq!(lines(&cluster.mesh, call), expected, "{call:?} on node {node}");
        }
    }
    for node in NODES {
        cluster.ask(node);
        assert_eq!(counts(&cluster.mesh), counts(one), "on node {node}");
    }
}

fn assert_each_node_takes_orders(cluster: &Cluster) {
    let mesh = &cluster.mesh;
    let id = mesh.alerts("spike", &["--firing"])[0]["id"].as_str().unwrap().to_string();
    for node in NODES {
        let (by, number) = (format!("user-{node}"), (node + 1).to_string());
        cluster.ask(node);
        mesh.run(&["alerts", "ack", &id, "--by", &by]);
        mesh.run(&["alerts", "silence", "--meter", "flat-2", "--for", "1h"]);
        cluster.ask((node + 1) % NODES.len());
        let alert = &mesh.alerts("spike", &["--firing"])[0];
        assert!(alert["acknowledged_by"] == by && alert["silenced"] == true, "{alert}");
        assert!(mesh.run(&["alerts", "silences"]).contains("flat-2"));
        mesh.run(&["alerts", "unsilence", &number]);
        assert!(fails(&mut mesh.cli(&["retire", "meter", "nobody"])).contains("404"));
    }
    mesh.run(&["retire", "meter", "flat-2"]);
    assert_eq!(mesh.alerts("spike", &["--firing"]), [] as [Value; 0]);
}

fn assert_agents_are_kept_apart_and_retired(cluster: &mut Cluster) {
    let before = cluster.mesh.stored();
    let (mut annex, mut theirs) = cluster.mesh.enrol_agent("annex", METERS);
    theirs.begin_spike();
    annex.start();
    cluster.until_stored(before + theirs.written.len());
    let mesh = &cluster.mesh;
    until_equal("a clash for each name", METERS, || mesh.alerts("name_clash", &["--firing"]).len());
    assert_eq!(mesh.query(&["--meter", "flat-5@annex"]).len(), theirs.written.len() / METERS);
    until("the spike", || mesh.alerts("spike", &["--firing", "--meter", "flat-0@annex"]).len() == 1);
    assert_eq!(mesh.status()["agents"]["annex"]["gateway"], "gateway");

    annex.stop();
    cluster.ask((cluster.home() + 1) % NODES.len());
    mesh.run(&["retire", "agent", "annex"]);
    assert_eq!(mesh.alerts("spike", &["--firing"]), [] as [Value; 0]);
    assert_eq!(mesh.status()["agents"].as_object().unwrap().keys().collect::<Vec<_>>(), ["agent"]);
}

#[test]
fn any_node_answers_any_call() {
    let (mut one, mut cluster) =
        (Mesh::init(), Cluster::split(Mesh::init(), Kafka::mock(), NODES.len(), PARTITIONS));
    one.aggregator.configure(WEATHER);
    cluster.configure_nodes(WEATHER);
    let written = [&one, &cluster.mesh].map(furnish)[0].written.len() + 1;
    one.start();
    cluster.start(&NODES);
    cluster.until_stored(written);
    until_equal("the readings", written, || one.stored());
    assert_alike(&one, &cluster);

    let log = cluster.kafka.read(&cluster.topic("log"));
    for partition in 0..=i32::from(PARTITIONS) {
        let mut values =
            log.iter().filter(|record| record.partition == partition).flat_map(|record| &record.value);
        let has_temperature = |value: &Vec<u8>| value.windows(8).any(|bytes| bytes == CELSIUS.to_le_bytes());
        assert!(values.any(has_temperature), "partition {partition} has not heard of the weather");
    }

    for (node, call) in
        [["replay", "old.csv", "--name=trial"], ["replay", "history.csv", "--backfill"]].iter().enumerate()
    {
        cluster.ask(node);
        one.run(call);
        cluster.mesh.run(call);
    }
    assert!(one.stored() > 2 * written && one.alerts("spike", &[]).len() == 5);
    assert_alike(&one, &cluster);
    assert_each_node_takes_orders(&cluster);
    assert_agents_are_kept_apart_and_retired(&mut cluster);
}
