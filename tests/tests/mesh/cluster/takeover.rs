//! What a partition's next owner finds, in a shared folder and in S3, and what its last is left with.

use std::fs;
use std::io::Read;

use wattmesh_tests::{Broker, Cluster, Kafka, Mesh, S3, piped, until, until_equal};

/// Starts both nodes, and kills home's with some alerts published, and others not, since the last checkpoint.
fn assert_taken_over(cluster: &mut Cluster, broker: &mut Broker) {
    let (subscriber, mut meters) = (broker.subscribe(), cluster.mesh.meters(6));
    meters.write_spikes(2);
    cluster.start(&[0]);
    cluster.until_stored(meters.written.len());
    subscriber.assert_spikes_once(&meters.spikes);
    cluster.nodes[0].stop();
    fs::remove_dir_all(cluster.nodes[0].state("")).unwrap();
    cluster.nodes.iter_mut().for_each(|node| node.start());
    cluster.settle(&[0, 1]);

    let (home, mesh) = (cluster.home(), &cluster.mesh);
    meters.write_spikes(2);
    subscriber.assert_spikes_once(&meters.spikes);
    until_equal("an empty outbox", 0, || cluster.nodes[home].metric("outbox_findings"));
    // The tick that ends a silence also logs what the broker has.
    mesh.run(&["alerts", "silence", "--meter", "shed", "--for", "1h"]);
    mesh.run(&["alerts", "silence", "--meter", "barn", "--for", "1s"]);
    until("a tick", || !mesh.run(&["alerts", "silences"]).contains("barn"));

    broker.stop();
    meters.write_spikes(2);
    until_equal("the alerts", 6, || mesh.alerts("spike", &[]).len());
    cluster.nodes[home].kill();
    broker.start();
    cluster.ask(1 - home);
    assert!(cluster.status()["mqtt_connected"].is_boolean());
    cluster.settle(&[1 - home]);
    cluster.mesh.assert_stores(&meters.written);
    subscriber.assert_spikes_once(&meters.spikes);
    assert!(cluster.mesh.run(&["alerts", "silences"]).contains("shed"));
    let log = cluster.nodes[1 - home].process().log();
    assert!(log.contains("took partition 0") && !log.contains("at offset 0\n"), "{log}");
}

#[test]
fn a_new_owner_publishes_the_alerts_that_waited_and_no_others() {
    let Some(mut broker) = Broker::running() else { return };
    assert_taken_over(&mut Cluster::split(Mesh::publishing_to(&broker), Kafka::mock(), 2, 3), &mut broker);
}

#[test]
fn the_same_goes_through_s3_and_no_error_shows_a_secret() {
    const WRONG: &str = "wrong-horse-battery";
    let Some((mut broker, s3)) = Broker::running().zip(S3::running()) else { return };
    let mut cluster = Cluster::split(Mesh::publishing_to(&broker), Kafka::mock(), 2, 3);
    cluster.store_in(&s3);
    let login = |secret| {
        format!("[cluster.storage_options]\naccess_key_id = '{}'\nsecret_access_key = '{secret}'", S3::KEY)
    };
    cluster.nodes[1].environment =
        vec![("AWS_ACCESS_KEY_ID", S3::KEY.into()), ("AWS_SECRET_ACCESS_KEY", S3::SECRET.into())];

    cluster.nodes[0].configure(&login(WRONG));
    cluster.nodes[0].start();
    let said = cluster.until_unavailable(1, "SignatureDoesNotMatch") + &cluster.nodes[0].process().log();
    assert!(!said.contains(WRONG), "{said}");
    cluster.nodes[0].stop();

    cluster.nodes[0].configure(&login(S3::SECRET));
    assert_taken_over(&mut cluster, &mut broker);
    assert_eq!(cluster.mesh.path("storage").read_dir().unwrap().count(), 0);
}

#[test]
fn partitions_that_come_and_go_leave_no_threads_and_no_open_files_behind() {
    const PARTITIONS: usize = 15;
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, PARTITIONS as u8);
    let meters = cluster.mesh.meters(40);
    cluster.start(&[0]);
    cluster.mesh.assert_stores(&meters.written);
    let before = cluster.nodes[0].process().holdings();
    for _ in 0..2 {
        cluster.nodes[1].start();
        cluster.settle(&[0, 1]);
        cluster.nodes[1].stop();
        cluster.settle(&[0]);
    }
    cluster.mesh.assert_stores(&meters.written);
    // One for each partition that has come back would be twice as many.
    until_equal("nothing left behind", [0, 0], || {
        let now = cluster.nodes[0].process().holdings();
        [0, 1].map(|kind| now[kind].saturating_sub(before[kind] + PARTITIONS / 2))
    });
}

#[test]
fn a_slow_client_holds_up_no_stop_and_is_told_that_its_answer_is_cut_short() {
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 1);
    cluster.start(&[0, 1]);
    // Some 25 MB of labels and 50 MB of rows, which is more than all the buffers on their way hold.
    let labels: String = (0..15).map(|number| format!(",{number:a>199}={number:b>199}")).collect();
    let line = |(meter, minute)| {
        format!("power,meter={meter:m<170}{labels} value=1 {}000000000\n", 1_704_067_200 + 60 * minute)
    };
    let lines: String = (0..4000).flat_map(|meter| [(meter, 0), (meter, 1)]).map(line).collect();
    fs::write(cluster.mesh.path("old.lp"), lines).unwrap();
    cluster.mesh.run(&["replay", "old.lp", "--name=a", "--densify=64"]);

    let owner = cluster.owners()[1].unwrap();
    cluster.ask(1 - owner);
    let mut query = piped(&mut cluster.mesh.cli(&["query"]));
    query.stdout.as_mut().unwrap().read_exact(&mut [0; 1000]).unwrap();
    cluster.nodes[owner].stop();
    let output = query.wait_with_output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("cut short"));
}
