//! Grids on several nodes.

use wattmesh_tests::chronicle::Chronicle;
use wattmesh_tests::street::Street;
use wattmesh_tests::{Api, Cluster, Kafka, Mesh};

use super::alerts::{PATIENT, QUICK, Story, on_one_node};
use super::{add_version, assert_reads_like, bulky};

#[test]
fn any_node_takes_versions_and_they_outlast_home() {
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 1);
    cluster.nodes.iter_mut().for_each(|node| node.start());
    cluster.settle(&[0, 1]);
    let (apis, mut chronicle) = ([0, 1].map(|node| Api::as_admin(&cluster.nodes[node])), Chronicle::new(3));
    let mut home = cluster.home();
    // Larger than a Kafka record.
    assert_eq!(apis[1 - home].send("POST topology/imports?grid=large", bulky(300)).json()["added"], 599);
    for is_killed in [true, false] {
        (0..12).for_each(|turn| add_version(&apis[turn % 2], "default", &mut chronicle));
        if is_killed {
            cluster.nodes[home].kill()
        } else {
            cluster.nodes[home].stop()
        }
        cluster.settle(&[1 - home]);
        assert_reads_like(&apis[1 - home], "default", &chronicle);
        let way = apis[1 - home].call("GET topology/trace?grid=large&id=b299&direction=upstream").json();
        assert_eq!(way.as_array().unwrap().len(), 599);
        if is_killed {
            cluster.nodes[home].start();
            cluster.settle(&[0, 1]);
            home = cluster.home();
        }
    }
}

#[test]
fn a_cut_and_a_bypass_are_named_and_switching_is_not_on_one_node_and_in_a_cluster() {
    let Some(street) = Street::load() else { return };
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 3);
    cluster.configure_nodes(PATIENT);
    cluster.start(&[0, 1]);
    let mut story = Story::tell(&street, &mut cluster.mesh);
    story.record_switching(&cluster.mesh);
    // Home goes on from a checkpoint, and the other node's partitions from Kafka's records.
    let home = cluster.home();
    cluster.nodes[1 - home].kill();
    cluster.nodes[home].stop();
    cluster.configure_nodes(QUICK);
    cluster.nodes[1 - home].start();
    cluster.settle(&[1 - home]);
    assert_eq!(story.check(&cluster.mesh), on_one_node(&street));
}
