//! Which transport a cluster's nodes use.

use wattmesh_tests::{Cluster, Kafka, Mesh, SoftRoce, assert_same, readings, settings, until_equal};

/// Fewer than the noise in a reading's value takes, however it is packed.
const BYTES_PER_READING: usize = 4;
const PACKET_BYTES: usize = 1024;

fn transports(cluster: &Cluster) -> Vec<String> {
    let status = cluster.status();
    let nodes = status["cluster"]["nodes"].as_object().unwrap().values();
    let links = nodes.flat_map(|node| node["links"].as_object().unwrap().values());
    links.map(|link| link["transport"].as_str().unwrap().into()).collect()
}

#[test]
fn readings_cross_real_verbs_and_outlive_a_node() {
    let Some(roce) = SoftRoce::enter() else { return };
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 3, 2);
    for (number, node) in cluster.nodes.iter().enumerate() {
        let address = format!("{}:{}", roce.host, cluster.fabric_port(number));
        node.configure(&format!(
            "[cluster]\nlisten = '{address}'\nadvertise = '{address}'\ntransport = 'rdma'\ntakeover_after = '6s'"
        ));
    }
    cluster.nodes.iter_mut().for_each(|node| node.start());
    cluster.settle(&[0, 1, 2]);
    // Home's node has no readings of its own, so it must pass all of them on.
    let (home, victim) = (cluster.home(), cluster.owners()[1].unwrap());
    cluster.mesh.gateway.configure(&format!("aggregators = ['{}']", cluster.nodes[home].address()));
    cluster.ask(home);
    let mut meters = cluster.mesh.meters(8);
    meters.write(1500);
    cluster.mesh.gateway.start();

    let before = roce.packets();
    cluster.mesh.agent.start();
    until_equal("all to be acknowledged", meters.written.len(), || {
        cluster.mesh.agent.metric("readings_acknowledged_total")
    });
    let stored = roce.packets();
    assert!((stored - before) * PACKET_BYTES >= meters.written.len() * BYTES_PER_READING);
    let csv = cluster.mesh.run(&["query"]);
    assert!((roce.packets() - stored) * PACKET_BYTES >= meters.written.len() * BYTES_PER_READING);
    assert_same(&readings(&csv), &meters.written);
    let transports = transports(&cluster);
    assert!(transports.len() >= 4 && transports.iter().all(|one| one == "rdma"), "{transports:?}");
    assert!(cluster.mesh.run(&["status"]).contains("rdma: "));

    meters.write(200);
    cluster.nodes[victim].kill();
    meters.write(200);
    cluster.until_stored(meters.written.len());
    cluster.settle(&(0..3).filter(|node| *node != victim).collect::<Vec<_>>());
    cluster.mesh.assert_stores(&meters.written);
}

#[test]
fn where_there_are_no_verbs_auto_says_why_it_uses_quic_and_rdma_is_refused() {
    // Loopback has none, even on a machine with a device.
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 1);
    settings::assert_refused(
        &cluster.nodes[0],
        "cluster.transport = 'rdma'",
        "transport \"rdma\" cannot be used",
    );
    cluster.start(&[0, 1]);
    assert_eq!(transports(&cluster), ["quic", "quic"]);
    let table = cluster.mesh.run(&["status"]);
    let why = table.lines().find_map(|line| line.split_once("quic: ")).unwrap().1;
    assert!(why.contains("RDMA"), "{table}");
}
