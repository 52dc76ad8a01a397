//! The ways to restore that the manual gives.

use std::fs;
use std::process::Command;

use wattmesh_tests::{Signal, assert_same, succeeds, until};

use super::{eager, is_trimmed, take_checkpoints, write_much};
use crate::feeds::{FROM_THE_BEGINNING, caught_up, create, file, output_readings};

#[test]
fn a_snapshot_of_a_running_node_restores_its_readings_alerts_and_silences() {
    let mut mesh = eager();
    let mut meters = mesh.meters(4);
    meters.write_spikes(1);
    mesh.start();
    write_much(&mesh, &mut meters);
    mesh.run(&["alerts", "silence", "--meter", "shed", "--for", "1h"]);
    take_checkpoints(&mut mesh);
    until("the log to be trimmed", || is_trimmed(&mesh.aggregator.state("log")));
    meters.write(5);
    mesh.assert_stores(&meters.written);
    let tar = |flags| {
        let mut tar = Command::new("tar");
        tar.current_dir(mesh.path("")).args([flags, "backup.tar", "state/aggregator"]);
        tar
    };
    let (mut save, mut restore) = (tar("-cf"), tar("-xf"));
    // Files that stand still are what a file system's snapshot gives.
    mesh.aggregator.process().signal(Signal::STOP);
    succeeds(&mut save);
    mesh.aggregator.kill();

    fs::remove_dir_all(mesh.aggregator.state("")).unwrap();
    succeeds(&mut restore);
    mesh.aggregator.start();
    meters.write_spikes(1);
    mesh.assert_stores(&meters.written);
    assert_eq!(mesh.alerts("spike", &[]).len(), 2);
    assert!(mesh.run(&["alerts", "silences"]).contains("shed"));
}

#[test]
fn the_parquet_files_alone_restore_the_readings() {
    let mut mesh = eager();
    let mut meters = mesh.meters(4);
    mesh.start();
    write_much(&mesh, &mut meters);
    mesh.assert_stores(&meters.written);
    mesh.aggregator.stop();

    fs::rename(mesh.aggregator.state("history/readings"), mesh.path("backup")).unwrap();
    fs::remove_dir_all(mesh.aggregator.state("")).unwrap();
    fs::create_dir_all(mesh.aggregator.state("history")).unwrap();
    fs::rename(mesh.path("backup"), mesh.aggregator.state("history/readings")).unwrap();
    mesh.aggregator.start();
    assert_same(&mesh.query(&[]), &meters.written);
    create(&mesh, "all", &[FROM_THE_BEGINNING, &file("all.csv")]);
    meters.write(5);
    mesh.assert_stores(&meters.written);
    caught_up(&mesh, meters.written.len(), "all", 0);
    until("the plan's rows", || output_readings(&mesh, "all.csv").len() >= meters.written.len());
    assert_same(&output_readings(&mesh, "all.csv"), &meters.written);
    mesh.aggregator.stop();
    mesh.aggregator.start();
    assert_same(&mesh.query(&[]), &meters.written);
}
