//! The log goes only once the history has it and every plan has read it.

use std::fs;

use wattmesh_tests::{assert_same, fails, until};

use super::{bytes_in, eager, is_trimmed, take_checkpoints, until_compacted, write_much};
use crate::feeds::{FROM_THE_BEGINNING, caught_up, create, file, output_readings};

#[test]
fn a_stopped_plan_keeps_the_log_and_a_later_one_reads_the_history() {
    let mut mesh = eager();
    let (mut meters, log) = (mesh.meters(4), mesh.aggregator.state("log"));
    mesh.start();
    create(&mesh, "early", &[FROM_THE_BEGINNING, &file("early.csv")]);
    caught_up(&mesh, meters.written.len(), "early", 0);
    mesh.run(&["plan", "stop", "early"]);
    write_much(&mesh, &mut meters);
    until_compacted(&mesh, meters.written.len());
    take_checkpoints(&mut mesh);
    let kept = bytes_in(&log);
    assert!(kept > 5 * meters.written.len() as u64, "{kept}");

    mesh.run(&["plan", "start", "early"]);
    until("the log to be trimmed", || is_trimmed(&log) && bytes_in(&log) < kept * 2 / 3);
    create(&mesh, "late", &[FROM_THE_BEGINNING, &file("late.csv")]);
    mesh.aggregator.kill();
    mesh.aggregator.start();
    meters.write(10);
    mesh.assert_stores(&meters.written);
    for name in ["early", "late"] {
        assert_eq!(caught_up(&mesh, meters.written.len(), name, 0)["dropped"], serde_json::json!({}));
        assert_same(&output_readings(&mesh, &format!("{name}.csv")), &meters.written);
    }
}

#[test]
fn the_log_stays_while_the_history_is_away_and_a_start_without_it_is_refused() {
    let mut mesh = eager();
    let (mut meters, log) = (mesh.meters(4), mesh.aggregator.state("log"));
    let (history, aside) = (mesh.aggregator.state("history"), mesh.path("aside"));
    mesh.start();
    until_compacted(&mesh, meters.written.len());
    fs::rename(&history, &aside).unwrap();
    write_much(&mesh, &mut meters);
    until("the status to say so", || {
        mesh.run(&["status"]).contains("failing: the history is no longer in its storage")
    });
    assert!(!is_trimmed(&log) && !history.exists());

    fs::rename(&aside, &history).unwrap();
    take_checkpoints(&mut mesh);
    until("the log to be trimmed", || is_trimmed(&log));
    mesh.assert_stores(&meters.written);

    mesh.aggregator.stop();
    fs::rename(&history, &aside).unwrap();
    fs::create_dir(&history).unwrap();
    assert!(
        fails(&mut mesh.aggregator.command()).contains("history is missing or empty, and the log no longer")
    );
}

#[test]
fn a_damaged_checkpoint_costs_nothing_though_the_log_is_trimmed() {
    let mut mesh = eager();
    let mut meters = mesh.meters(4);
    mesh.start();
    mesh.run(&["alerts", "silence", "--meter", "shed", "--for", "1h"]);
    write_much(&mesh, &mut meters);
    take_checkpoints(&mut mesh);
    write_much(&mesh, &mut meters);
    until("the log to be trimmed", || is_trimmed(&mesh.aggregator.state("log")));
    mesh.aggregator.stop();

    fs::write(mesh.aggregator.state("checkpoint"), "rot").unwrap();
    mesh.aggregator.start();
    assert!(mesh.run(&["alerts", "silences"]).contains("shed"));
    assert_eq!(mesh.status()["agents"]["agent"]["readings"], meters.written.len());
    mesh.assert_stores(&meters.written);
}
