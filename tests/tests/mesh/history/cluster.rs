//! A cluster's history, in a real S3 server.

use std::fs;

use wattmesh_tests::{Cluster, Kafka, Mesh, Parquet, S3, assert_same, readings, until, until_equal};

use super::{EAGER, is_trimmed, until_compacted, write_much};
use crate::feeds::{FROM_THE_BEGINNING, caught_up, create, file};

#[test]
fn a_node_with_an_empty_disk_serves_queries_and_plans_from_s3_after_the_logs_are_trimmed() {
    let Some((s3, duckdb)) = S3::running().zip(Parquet::duckdb()) else { return };
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 2);
    cluster.store_in(&s3);
    cluster.configure_nodes(&format!("cluster.checkpoint_every = '1s'\n{EAGER}"));
    cluster.configure_nodes(&format!(
        "[cluster.storage_options]\naccess_key_id = '{}'\nsecret_access_key = '{}'",
        S3::KEY,
        S3::SECRET
    ));
    let mut meters = cluster.mesh.meters(8);
    cluster.start(&[0]);
    write_much(&cluster.mesh, &mut meters);
    until("both logs to be trimmed", || {
        meters.write(1);
        [1, 2].iter().all(|number| is_trimmed(&cluster.nodes[0].state(&format!("partition-{number}/log"))))
    });
    until("the segments to leave S3", || {
        meters.write(1);
        !s3.list("mesh/").iter().any(|name| name.contains("partition-1/segments/log/0000000000000000-"))
    });
    cluster.mesh.assert_stores(&meters.written);

    cluster.nodes[0].kill();
    cluster.nodes[1].start();
    cluster.ask(1);
    cluster.settle(&[1]);
    let mesh = &cluster.mesh;
    create(mesh, "all", &[FROM_THE_BEGINNING, &file("all.csv")]);
    meters.write(10);
    mesh.assert_stores(&meters.written);
    assert_eq!(caught_up(mesh, meters.written.len(), "all", 0)["dropped"], serde_json::json!({}));
    let rows = || fs::read_to_string(mesh.path("output/all.csv")).unwrap().replacen(",weight\n", "\n", 1);
    until_equal("the plan's rows", meters.written.len() + 1, || rows().lines().count());
    let mut delivered = readings(&rows());
    delivered.iter_mut().for_each(|reading| reading.flags.clear());
    assert_same(&delivered, &meters.written);

    until_compacted(mesh, meters.written.len());
    cluster.nodes[1].stop();
    let copy = cluster.mesh.path("copy");
    fs::create_dir(&copy).unwrap();
    for name in s3.list(&format!("mesh/{}/history/readings/", cluster.name)) {
        fs::write(copy.join(name.rsplit('/').next().unwrap()), s3.get(&name)).unwrap();
    }
    assert_same(&duckdb.read(&copy), &meters.written);
}
