//! A cluster whose storage or Kafka has lost something says so, and goes on where it can.

use std::fs;
use std::path::{Path, PathBuf};

use wattmesh_tests::{Cluster, Kafka, Mesh, Meters, fails, piped, until};

/// One node with two partitions of readings, which are all stored.
fn running() -> (Cluster, Meters) {
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 1, 2);
    let meters = cluster.mesh.meters(8);
    cluster.start(&[0]);
    cluster.mesh.assert_stores(&meters.written);
    (cluster, meters)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// Stops the node, which takes a checkpoint, and starts it with an empty disk after `meanwhile`.
fn replace_node(cluster: &mut Cluster, meanwhile: impl FnOnce(&Cluster)) {
    cluster.nodes[0].stop();
    fs::remove_dir_all(cluster.nodes[0].state("")).unwrap();
    meanwhile(cluster);
    cluster.nodes[0].start();
}

#[track_caller]
fn assert_goes_on(cluster: &Cluster, meters: &mut Meters) {
    meters.write(10);
    cluster.until_stored(meters.written.len());
    cluster.mesh.assert_stores(&meters.written);
}

fn assert_only_partition_2_is_missed(cluster: &Cluster, meters: &Meters) {
    let mesh = &cluster.mesh;
    until("the other partitions", || cluster.owners()[..2] == [Some(0); 2]);
    assert!(fails(&mut mesh.cli(&["status"])).contains("unavailable partitions: 2\n"));
    for call in ["query", "alerts"] {
        let error = fails(&mut mesh.cli(&[call]));
        assert!(error.contains("503") && error.contains("partition 2 is unavailable"), "{error}");
    }
    let query = |number| {
        piped(&mut mesh.cli(&["query", "--meter", &format!("flat-{number}")])).wait_with_output().unwrap()
    };
    let answered: Vec<_> = (0..8).map(query).filter(|output| output.status.success()).collect();
    let rows: usize =
        answered.iter().map(|output| output.stdout.split(|&byte| byte == b'\n').count() - 2).sum();
    assert!((1..8).contains(&answered.len()) && rows == answered.len() * meters.written.len() / 8);
    assert_eq!(cluster.status()["readings"], rows);
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before_and_then_to_the_whole_log() {
    let (mut cluster, mut meters) = running();
    replace_node(&mut cluster, |_| {});
    assert_goes_on(&cluster, &mut meters);
    replace_node(&mut cluster, |cluster| {
        let newest = files(&cluster.stored("partition-1/checkpoints")).pop().unwrap();
        fs::write(newest.join("checkpoint"), "rot").unwrap();
        files(&cluster.stored("partition-2/manifests"))
            .iter()
            .for_each(|file| fs::write(file, "rot").unwrap());
    });
    cluster.until_unavailable(2, "in the shared storage is damaged or missing");
    assert_only_partition_2_is_missed(&cluster, &meters);
    assert!(cluster.nodes[0].process().log().contains("going on from the checkpoint before"));
    fs::remove_dir_all(cluster.stored("partition-2/manifests")).unwrap();
    assert_goes_on(&cluster, &mut meters);
}

#[test]
fn a_lost_storage_is_refilled_at_a_stop_and_a_log_that_is_missing_counts_as_damaged_until_it_is_back() {
    let (mut cluster, mut meters) = running();
    replace_node(&mut cluster, |_| {});
    assert_goes_on(&cluster, &mut meters);
    fs::remove_dir_all(cluster.stored("")).unwrap();

    let (history, aside) = (cluster.stored("partition-1/segments"), cluster.mesh.path("aside"));
    replace_node(&mut cluster, |_| fs::rename(&history, &aside).unwrap());
    cluster.settle(&[0]);
    let (left, status) = (cluster.mesh.query(&[]).len(), cluster.status());
    assert!(
        left < meters.written.len() && status["damaged_readings"] == meters.written.len() - left,
        "{status}"
    );
    replace_node(&mut cluster, |_| {
        fs::create_dir_all(history.join("log")).unwrap();
        for file in files(&aside.join("log")) {
            fs::copy(&file, history.join("log").join(file.file_name().unwrap())).unwrap();
        }
    });
    assert_goes_on(&cluster, &mut meters);
}

#[test]
fn kafka_may_forget_what_a_checkpoint_covers_and_nothing_else() {
    let (mut cluster, mut meters) = running();
    if cluster.kafka.faults().is_none() {
        return;
    }
    let log = cluster.topic("log");
    for _ in 0..3 {
        cluster.kafka.pad(&log, 1, 4);
        assert_goes_on(&cluster, &mut meters);
    }
    assert!(cluster.kafka.read(&log).iter().find(|record| record.partition == 1).unwrap().offset > 1);
    replace_node(&mut cluster, |_| {});
    assert_goes_on(&cluster, &mut meters);
    cluster.nodes[0].kill();
    cluster.nodes[0].start();
    assert_goes_on(&cluster, &mut meters);

    // Now the node's own files are the last copy of the tail.
    cluster.nodes[0].kill();
    let copy = files(&cluster.nodes[0].state("partition-1/log"));
    cluster.kafka.pad(&log, 1, 12);
    cluster.nodes[0].start();
    cluster.until_unavailable(1, "has lost records that no checkpoint covers");
    assert_eq!(files(&cluster.nodes[0].state("partition-1/log")), copy);
}
