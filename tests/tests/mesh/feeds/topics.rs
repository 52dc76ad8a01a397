//! Kafka topics as sources.

use std::collections::BTreeMap;

use wattmesh_tests::{Kafka, Process, assert_same, fails};

use super::kafka::topic;
use super::*;

fn source(kafka: &Kafka, topic: &str, settings: &str) -> String {
    format!("[source.kafka]\nbrokers = ['{}']\ntopic = '{topic}'\n{settings}", kafka.address())
}

#[track_caller]
fn delivered(mesh: &Mesh, name: &str, count: usize) -> Value {
    until_equal("deliveries", count.into(), || destination(mesh, name, 0)["delivered"].take());
    destination(mesh, name, 0)
}

/// Rows of `time,kw`, a minute apart, keyed by so many meters.
fn rows(meters: usize, minutes: std::ops::Range<i64>) -> Vec<(String, String)> {
    let minutes = move |meter| {
        minutes
            .clone()
            .map(move |minute| (format!("m{meter}"), format!("{},{minute}", 1_704_067_200 + 60 * minute)))
    };
    (0..meters).flat_map(minutes).collect()
}

#[test]
fn what_a_destination_wrote_reads_back_with_its_flags_and_weights_in_any_compression() {
    // Tansu takes snappy, but cannot serve it.
    let kafka = Kafka::mock();
    let topics =
        [("json", "zstd"), ("csv", "gzip"), ("json", "snappy"), ("csv", "lz4")].map(|(format, codec)| {
            topic(
                &kafka,
                codec,
                2,
                &format!("format = '{format}'\nproperties.'compression.type' = '{codec}'"),
            )
        });
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(4);
    meters.write_spikes(4);
    mesh.start();
    let (thin, tables) =
        ("stage = [{ kind = 'systematic', every = 2 }]", topics.clone().map(|(_, table)| table));
    create(&mesh, "out", &[FROM_THE_BEGINNING, thin, &file("out.csv"), &tables.join("\n")]);
    for (number, (topic, _)) in topics.iter().enumerate() {
        let name = number.to_string();
        create(&mesh, &name, &[FROM_THE_BEGINNING, &source(&kafka, topic, ""), &file(&name)]);
    }
    caught_up(&mesh, meters.written.len(), "out", 0);
    let lines = |path: &str| {
        let mut lines: Vec<_> = output(&mesh, path).lines().map(String::from).collect();
        lines.sort();
        lines
    };
    assert!(output(&mesh, "out.csv").contains(",outlier,2\n"));
    for name in ["0", "1", "2", "3"] {
        assert_eq!(delivered(&mesh, name, meters.written.len() / 2)["dropped"], serde_json::json!({}));
        assert_eq!(lines(name), lines("out.csv"));
    }
    mesh.assert_stores(&meters.written);

    let mut read = Process::spawn(&mut mesh.cli(&["read", "meters.csv", "--plan", "0.toml"]));
    assert!(read.wait().success() && read.log().contains("only an aggregator"));
    assert_same(&readings(&read.output()), &meters.written);
    mesh.agent.configure("plan_file = '0.toml'");
    assert!(fails(mesh.agent.command().arg("--check")).contains("only an aggregator"));
}

#[test]
fn a_file_gets_each_message_once_through_kills_bad_messages_and_edits() {
    let Some(mut kafka) = Kafka::tansu() else { return };
    let ((first, _), (second, _)) = (topic(&kafka, "first", 3, ""), topic(&kafka, "second", 1, ""));
    let table = source(&kafka, &first, "columns = ['time', 'kw']");
    kafka.produce(&first, rows(6, 0..3000));
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    create(&mesh, "all", &[FROM_THE_BEGINNING, &table, &file("all.csv")]);
    create(&mesh, "new", &[&table, &file("new.csv")]);
    create(&mesh, "dated", &["delivery.start = 2024-01-03T01:00:00Z", &table, &file("dated.csv")]);
    until("some rows", || !output(&mesh, "all.csv").is_empty());
    mesh.aggregator.kill();
    mesh.aggregator.start();
    delivered(&mesh, "all", 18_000);
    delivered(&mesh, "dated", 360);

    mesh.run(&["plan", "stop", "all"]);
    kafka.produce(&first, rows(6, 3000..3010));
    until_equal("the lag", 60.into(), || destination(&mesh, "all", 0)["backlog"].take());
    delivered(&mesh, "new", 60);
    mesh.run(&["plan", "start", "all"]);
    if kafka.kill() {
        failing(&mesh, "all", 0, "cannot read");
        kafka.start();
    }
    kafka.produce(&first, [vec![("m0".into(), "nonsense".into())], rows(6, 3010..3020)].concat());
    let state = delivered(&mesh, "all", 18_120);
    let bad = kafka.read(&first).into_iter().find(|record| record.text() == "nonsense").unwrap();
    let place = format!("partition {}, offset {}: no line has a time", bad.partition, bad.offset);
    assert!(state["last_error"]["cause"].as_str().unwrap().contains(&place), "{state}");
    assert_eq!([&state["dropped"]["unreadable"], &state["backlog"]], [1, 0]);
    let mut by_meter = BTreeMap::<_, Vec<_>>::new();
    for reading in output_readings(&mesh, "all.csv") {
        by_meter.entry(reading.meter).or_default().push(f64::from_bits(reading.bits));
    }
    assert!(
        by_meter.len() == 6
            && by_meter.values().all(|values| values.iter().copied().eq((0..3020).map(f64::from)))
    );

    // Other hints keep its place. Another topic starts where `delivery.start` says.
    edit(&mesh, "new", &[&source(&kafka, &first, "columns = ['time', 'volts']"), &file("new.csv")]);
    kafka.produce(&second, rows(1, 0..7));
    edit(&mesh, "all", &[FROM_THE_BEGINNING, &source(&kafka, &second, ""), &file("all.csv")]);
    kafka.produce(&first, rows(1, 3020..3021));
    delivered(&mesh, "all", 18_127);
    until("the new unit", || {
        output(&mesh, "new.csv").ends_with("m0,voltage,2024-01-03T02:20:00Z,3020,V,,1\n")
    });
    delivered(&mesh, "new", 121);
    assert_eq!(mesh.stored(), 0);
}

#[test]
fn partitions_of_a_backlog_are_merged_so_that_no_window_ends_early() {
    let Some(kafka) = Kafka::tansu() else { return };
    let (topic, _) = topic(&kafka, "backlog", 4, "");
    let mut backlog = rows(12, 0..4800);
    backlog.sort_by(|(_, a), (_, b)| a.cmp(b));
    kafka.produce(&topic, backlog);
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    let hourly = bernoulli("size = 5, window = '1h'");
    create(&mesh, "hourly", &[FROM_THE_BEGINNING, &hourly, &source(&kafka, &topic, ""), &file("hourly.csv")]);
    until_equal("the backlog", 57_600.into(), || show(&mesh, "hourly")["stages"][0]["in"].take());
    finish(&mesh, "hourly");
    let text = output(&mesh, "hourly.csv");
    assert_eq!(text.lines().skip(1).map(|line| line.ends_with(",144")).collect::<Vec<_>>(), [true; 80 * 5]);
}
