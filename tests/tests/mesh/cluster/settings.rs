//! The `[cluster]` table, and nodes that are set up wrongly or start at a bad time.

use std::fs;

use wattmesh_tests::settings::{assert_refused, switched_on};
use wattmesh_tests::{Cluster, Kafka, Mesh, Process, checkout, fails, succeeds, until};

#[test]
fn the_example_loads_and_its_paths_start_at_its_folder() {
    let mesh = Mesh::init();
    let (node, example) =
        (&mesh.aggregator, fs::read_to_string(checkout().join("configs/cluster.toml")).unwrap());
    let example = example.replace("\"/mnt/wattmesh\"", "\"storage\"").replace("/etc/wattmesh/", "");
    let alone = fs::read_to_string(&node.config).unwrap();
    fs::create_dir(mesh.path("storage")).unwrap();
    fs::write(mesh.path("kafka.password"), "secret").unwrap();
    for text in [example.clone(), switched_on(&example)] {
        fs::write(&node.config, format!("{alone}\n{text}")).unwrap();
        assert!(succeeds(node.command().arg("--check")).contains("is valid"));
    }
    fs::remove_file(mesh.path("kafka.password")).unwrap();
    assert!(fails(node.command().arg("--check")).contains(mesh.path("kafka.password").to_str().unwrap()));
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let cluster = Cluster::split(Mesh::init(), Kafka::mock(), 1, 2);
    let node = &cluster.nodes[0];
    for (change, cause) in [
        ("cluster.colour = 1", "unknown field `colour`"),
        ("cluster.kafka.colour = 1", "unknown field `colour`"),
        ("cluster.partitions = 65", "from 1 to 64"),
        ("cluster.storage_dir = 'unmounted'", "unmounted is not a folder"),
        ("cluster.storage_url = 's3://bucket'", "either `storage_dir` or `storage_url`"),
    ] {
        assert_refused(node, change, cause);
    }
    if cluster.kafka.is_mock() {
        node.configure("cluster.partitions = 3");
        assert!(
            fails(&mut node.command())
                .contains("has 3 partitions, but `partitions = 3` in [cluster] needs 4")
        );
    }
    let mut settings = node.settings();
    settings["cluster"].as_table_mut().unwrap().remove("advertise");
    fs::write(&node.config, settings.to_string()).unwrap();
    assert_refused(node, "cluster.listen = '0.0.0.0:7406'", "say where they can with `advertise`");
}

#[test]
fn neither_a_single_node_nor_a_cluster_hides_the_readings_of_the_other() {
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 1, 1);
    cluster.mesh.aggregator.start();
    cluster.mesh.aggregator.stop();
    cluster.start(&[0]);
    cluster.nodes[0].stop();
    let (alone, joined) = (&cluster.mesh.aggregator, &cluster.nodes[0]);
    assert_refused(joined, &format!("state_dir = {:?}", alone.state("")), "is a single node's");
    assert_refused(alone, &format!("state_dir = {:?}", joined.state("")), "put [cluster] back");
}

#[test]
fn two_nodes_with_one_name_work_and_say_so() {
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 3);
    let mut identity = cluster.nodes[0].settings()["identity"].clone();
    for (_, path) in identity.as_table_mut().unwrap() {
        *path = format!("../node-0/{}", path.as_str().unwrap()).into();
    }
    cluster.nodes[1].configure(&format!("identity = {identity}"));
    let meters = cluster.mesh.meters(8);
    cluster.nodes.iter_mut().for_each(|node| node.start());
    cluster.mesh.gateway.start();
    cluster.mesh.agent.start();
    cluster.nodes.iter_mut().for_each(|node| node.process().wait_for_log("took partition"));
    cluster.until_stored(meters.written.len());
    cluster.nodes[1].process().wait_for_log("another node is named node-0 too");
}

#[test]
fn a_node_starts_and_stops_while_kafka_is_down() {
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 1, 2);
    let mut meters = cluster.mesh.meters(8);
    cluster.start(&[0]);
    cluster.mesh.assert_stores(&meters.written);
    if !cluster.kafka.kill() {
        return;
    }
    // Each of these would wait out its own time limit, one after another, and the stop behind them all.
    let _callers: Vec<_> = (0..15).map(|_| Process::spawn(&mut cluster.mesh.cli(&["status"]))).collect();
    meters.write(10);
    until("readings that wait", || cluster.mesh.agent.metric("spool_readings") > 0);
    cluster.nodes[0].stop();

    cluster.nodes[0].start();
    cluster.until_unavailable(0, "is Kafka there?");
    cluster.nodes[0].stop();
    cluster.nodes[0].start();
    cluster.kafka.start();
    cluster.until_stored(meters.written.len());
    cluster.mesh.assert_stores(&meters.written);
}
