//! Edits, crashes and rotation lose and repeat no reading.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use wattmesh_tests::{Meters, assert_same};

use super::*;

/// Keeps the meters writing while `act` runs.
fn under_load(meters: &mut Meters, act: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let actor = scope.spawn(act);
        while !actor.is_finished() {
            meters.write(2);
            thread::sleep(Duration::from_millis(5));
        }
    });
}

fn in_order(mut readings: Vec<Reading>) -> Vec<Reading> {
    readings.sort_by(|one, other| one.time.cmp(&other.time));
    readings
}

#[test]
fn a_hundred_edits_under_load_lose_and_double_nothing() {
    // Each keeps every reading, but holds some in a window that the next edit must end.
    let stage =
        |edit: usize| format!("stage = [{{ kind = 'reservoir', size = 50, window = {} }}]", 20 + edit % 7);
    let plan =
        |edit: usize| [stage(edit), file(&format!("moving-{}.csv", edit % 5)), file("fixed.csv")].join("\n");
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(5);
    mesh.start();
    create(&mesh, "busy", &[FROM_THE_BEGINNING, &plan(0)]);
    under_load(&mut meters, || (1..=100).for_each(|number| edit(&mesh, "busy", &[&plan(number)])));
    mesh.assert_stores(&meters.written);
    mesh.run(&["plan", "stop", "busy"]);

    for index in 0..2 {
        until_equal("all", meters.written.len().into(), || {
            destination(&mesh, "busy", index)["delivered"].take()
        });
    }
    let moved: Vec<_> =
        (0..5).map(|number| output_readings(&mesh, &format!("moving-{number}.csv"))).collect();
    assert!(moved.iter().all(|readings| !readings.is_empty()));
    assert_same(&in_order(moved.concat()), &meters.written);
    assert_same(&in_order(output_readings(&mesh, "fixed.csv")), &meters.written);
}

#[test]
fn a_file_has_each_reading_once_across_kills_and_rotations() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(5);
    mesh.start();
    create(&mesh, "all", &[FROM_THE_BEGINNING, &file("all.csv")]);
    let folder = mesh.aggregator.state("output");
    under_load(&mut meters, || {
        for round in 0..4 {
            let before = output(&mesh, "all.csv").len();
            until("the file to grow", || output(&mesh, "all.csv").len() > before + 1000);
            // Once while it runs, and once when the file has lines that no checkpoint knows of.
            let rotate =
                || fs::rename(folder.join("all.csv"), folder.join(format!("all.csv.{round}"))).unwrap();
            if round == 1 {
                rotate();
                until("a new file", || !output(&mesh, "all.csv").is_empty());
            }
            mesh.aggregator.kill();
            if round == 2 {
                rotate();
            }
            mesh.aggregator.start();
            mesh.gateway.stop();
            mesh.gateway.start();
        }
    });
    caught_up(&mesh, meters.written.len(), "all", 0);
    let found = ["all.csv.1", "all.csv.2", "all.csv"].map(|path| output_readings(&mesh, path)).concat();
    assert_same(&found, &meters.written);
    assert_eq!(destination(&mesh, "all", 0)["delivered"], meters.written.len());
}

#[test]
fn an_edit_takes_effect_at_one_place_for_a_destination_that_is_behind_and_across_a_kill() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let late = wattmesh_tests::Endpoint::answering(|_| if IS_UP.load(Ordering::SeqCst) { 204 } else { 500 });
    let destinations = [file("prompt.csv"), server("influx", &late.url(), "database = 'a'")].join("\n");
    let every = |k| format!("stage = [{{ kind = 'systematic', every = {k} }}]");
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(1);
    mesh.start();
    create(&mesh, "thin", &[FROM_THE_BEGINNING, &every(10), &destinations]);
    failing(&mesh, "thin", 1, "500");
    meters.write(100);
    mesh.assert_stores(&meters.written);
    edit(&mesh, "thin", &[&every(2), &destinations]);
    meters.write(100);
    mesh.assert_stores(&meters.written);

    mesh.aggregator.kill();
    IS_UP.store(true, Ordering::SeqCst);
    mesh.aggregator.start();
    (0..2).for_each(|index| assert_eq!(caught_up(&mesh, 300, "thin", index)["delivered"], 20 + 50));
    let value =
        |line: &str| line.split(['=', ',']).skip_while(|part| !part.ends_with(" value")).nth(1)?.parse().ok();
    let sent: Vec<f64> = late.accepted().concat().lines().map(|line| value(line).unwrap()).collect();
    assert!(output_readings(&mesh, "prompt.csv").iter().map(|reading| f64::from_bits(reading.bits)).eq(sent));
}
