//! Plans in a cluster: the same as on one node, and through any node.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use wattmesh_tests::{Cluster, Kafka, Mesh, assert_same, fails, until_equal};

use crate::feeds::{
    FROM_THE_BEGINNING, ask, bernoulli, caught_up, create, edit, file, finish, json_reading, show,
};

const SAMPLERS: [(&str, &str); 2] = [
    ("reservoir", "seed = 7\nstage = [{ kind = 'reservoir', size = 3, window = '1h' }]"),
    ("ksample", "stage = [{ kind = 'ksample', rate = 0.1 }]"),
];

fn lines(path: &Path) -> Vec<String> {
    let mut lines: Vec<_> = fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}

fn sampled(mesh: &Mesh, stored: usize, output: &Path) -> [Vec<String>; 2] {
    SAMPLERS.map(|(name, stage)| {
        create(mesh, name, &[FROM_THE_BEGINNING, stage, &file(name)]);
        caught_up(mesh, stored, name, 0);
        finish(mesh, name);
        lines(&output.join(name))
    })
}

#[test]
fn plans_run_on_all_nodes_are_managed_through_any_and_give_one_nodes_rows() {
    let Some(kafka) = Kafka::tansu() else { return };
    let topic = kafka.unique("readings");
    kafka.create_topic(&topic, 2);
    let (mut alone, mut cluster) = (Mesh::init(), Cluster::init(Mesh::init(), kafka, 3));
    let mut meters = cluster.mesh.meters(20);
    meters.write(200);
    alone.meters(20).write(200);
    alone.start();
    cluster.start(&[0, 1, 2]);
    let (mesh, output) = (&cluster.mesh, cluster.mesh.path("output"));
    let expected = sampled(&alone, 6000, &alone.aggregator.state("output"));
    assert!(expected.iter().all(|lines| lines.len() > 300) && sampled(mesh, 6000, &output) == expected);

    // Out and in again, on the cluster's own connection.
    cluster.ask(0);
    create(
        mesh,
        "out",
        &[FROM_THE_BEGINNING, &format!("[[destination]]\nkind = 'kafka'\ntopic = '{topic}'")],
    );
    cluster.ask(1);
    create(mesh, "in", &[FROM_THE_BEGINNING, &format!("source.kafka.topic = '{topic}'"), &file("in.jsonl")]);
    until_equal("the topic", 6000.into(), || show(mesh, "in")["destinations"][0]["delivered"].take());
    let text = fs::read_to_string(output.join("in.jsonl")).unwrap();
    assert_same(
        &text.lines().map(|line| json_reading(&line.parse().unwrap())).collect::<Vec<_>>(),
        &meters.written,
    );

    // The sites leave out what a feed would, and an edit applies at its place.
    let (picky, stage) = (
        "source.meter = 'flat-1?'\ndelivery.start = 2024-01-01T01:30:00Z",
        bernoulli("size = 9, window = '1d'"),
    );
    create(mesh, "picky", &[picky, &stage]);
    let shed = "delivery.shed = { behind = '1ms', keep = 0.000001 }";
    create(mesh, "shed", &[FROM_THE_BEGINNING, shed, &bernoulli("size = 9, window = '1h'")]);
    cluster.ask(2);
    edit(mesh, "picky", &["source.meter = 'flat-1'", &stage]);
    until_equal("the edit", 2100.into(), || ask(mesh, &["windows", "picky"])[0]["seen"].clone());
    assert_eq!(caught_up(mesh, 6000, "shed", 0)["dropped"]["shed"], 4 * 9);
    meters.write(5);
    cluster.until_stored(6100);
    caught_up(mesh, 6100, "picky", 0);
    assert_eq!(finish(mesh, "picky")["traffic"]["fetched"], 0);
    assert_eq!(ask(mesh, &["sample", "picky"])["window"]["seen"], 5);

    let mut nodes = BTreeSet::new();
    for node in 0..3 {
        cluster.ask(node);
        let plans = ask(mesh, &["list"]);
        assert_eq!(plans.as_array().unwrap().len(), 6 - node);
        nodes.extend(plans.as_array().unwrap().iter().map(|plan| plan["node"].to_string()));
        let name = plans[0]["name"].as_str().unwrap();
        mesh.run(&["plan", "delete", name]);
        cluster.ask((node + 1) % 3);
        assert!(fails(&mut mesh.cli(&["plan", "show", name])).contains("no plan named"));
    }
    let delivering = cluster.nodes.iter().filter(|node| node.metric("plan_deliveries_total") > 0);
    assert!(nodes.len() >= 2 && delivering.count() >= 2, "{nodes:?}");
}
