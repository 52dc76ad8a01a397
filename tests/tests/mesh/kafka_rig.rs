//! What other tests take for granted of the Kafka rig.

use std::process::Command;

use wattmesh_tests::{Kafka, Process};

fn keeps_records_across_a_restart(mut kafka: Kafka) {
    let topic = kafka.unique("numbers");
    let numbers = |from| (from..from + 500).map(|number: u32| (number.to_string(), number.to_string()));
    kafka.create_topic(&topic, 3);
    assert_eq!(kafka.read(&topic), []);
    kafka.produce(&topic, numbers(0));
    kafka.kill();
    kafka.start();
    kafka.produce(&topic, numbers(500));

    let records = kafka.read(&topic);
    assert_eq!((records[0].partition, records[records.len() - 1].partition), (0, 2));
    let mut found: Vec<u32> = records.iter().map(|record| record.text().parse().unwrap()).collect();
    found.sort();
    assert_eq!(found, Vec::from_iter(0..1000));
}

#[test]
fn tansu_keeps_records_across_a_restart() {
    let Some(kafka) = Kafka::tansu() else { return };
    keeps_records_across_a_restart(kafka);
}

#[test]
fn the_mock_keeps_records_across_a_restart() {
    keeps_records_across_a_restart(Kafka::mock());
}

#[test]
fn the_mock_goes_down_while_other_tests_start_processes() {
    let restarts = std::thread::spawn(|| {
        let mut kafka = Kafka::mock();
        for _ in 0..10 {
            kafka.kill();
            kafka.start();
        }
    });
    while !restarts.is_finished() {
        drop([(); 4].map(|()| Process::spawn(&mut Command::new("true"))));
    }
    restarts.join().unwrap();
}
