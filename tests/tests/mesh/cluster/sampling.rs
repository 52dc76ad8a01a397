//! `bernoulli` with the readings left at their partitions.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;

use serde_json::Value;
use wattmesh_protocol::Key;
use wattmesh_tests::{Cluster, Kafka, Mesh, until_equal};

use crate::feeds::{FROM_THE_BEGINNING, ask, bernoulli, caught_up, create, file, finish, json_reading, show};

/// The minutes between each meter's readings.
const PERIODS: [usize; 12] = [1, 1, 1, 2, 2, 3, 4, 5, 6, 10, 12, 15];
const EACH_HOUR: usize = 312;
const HOURS: usize = 96;
const ALL: usize = HOURS * EACH_HOUR;
const SIZE: usize = 40;
const COUNT: usize = 4000;
const START: usize = 1_704_067_200;

/// Meters and values, with their times. The values are skewed, and differ from meter to meter.
fn hour(hour: usize) -> impl Iterator<Item = (usize, usize, f64)> {
    (60 * hour..60 * hour + 60).flat_map(|minute| {
        let due = (0..PERIODS.len()).filter(move |&meter| minute % PERIODS[meter] == 0);
        due.map(move |meter| {
            let noise = ((minute * 12 + meter) as f64).sin().abs() * 43_758.545;
            (meter, START + 60 * minute, ((meter as f64 + 9.0 * noise.fract().powi(2)) * 1000.0).round())
        })
    })
}

fn write(mesh: &Mesh, hours: std::ops::Range<usize>) {
    let lines: String =
        hours.flat_map(hour).map(|(meter, time, w)| format!("m{meter},{time},{w}\n")).collect();
    File::options().append(true).open(mesh.path("meters.csv")).unwrap().write_all(lines.as_bytes()).unwrap();
}

fn rows(mesh: &Mesh, name: &str) -> Vec<Value> {
    let text = fs::read_to_string(mesh.path(&format!("output/{name}.jsonl"))).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn weight<'a>(rows: impl IntoIterator<Item = &'a Value>) -> usize {
    let sum: f64 = rows.into_iter().map(|row| row["weight"].as_f64().unwrap()).sum();
    assert!((sum - sum.round()).abs() < 1e-6, "{sum}");
    sum.round() as usize
}

/// With at most 7 degrees of freedom, a uniform draw fails this less than once in a million times.
fn assert_uniform(rows: &[Value]) {
    let partition = |meter: &str| usize::from(Key::of(meter).0) * 8 / Key::COUNT;
    let mut shares = BTreeMap::<usize, (f64, f64)>::new();
    for (meter, period) in PERIODS.iter().enumerate() {
        shares.entry(partition(&format!("m{meter}"))).or_default().0 +=
            (60 / period * rows.len()) as f64 / EACH_HOUR as f64;
    }
    rows.iter().for_each(|row| shares.get_mut(&partition(row["meter"].as_str().unwrap())).unwrap().1 += 1.0);
    let expected = || shares.values().map(|(expected, _)| *expected);
    assert!(
        shares.len() > 3 && expected().fold(0.0, f64::max) > 2.0 * expected().fold(f64::MAX, f64::min),
        "{shares:?}"
    );
    let misfit: f64 = shares.values().map(|(expected, found)| (found - expected).powi(2) / expected).sum();
    assert!(misfit < 42.0, "{shares:?}");
}

fn assert_intervals_hold_the_truth(mesh: &Mesh, name: &str) {
    let (mut held, mut widths) = ([0, 0], 0.0);
    for number in 0..HOURS {
        let time = jiff::Timestamp::from_second((START + 3600 * number) as i64).unwrap().to_string();
        let answer = ask(mesh, &["estimate", name, "--window", &time, "--quantiles", "0.5"]);
        let mut values: Vec<_> = hour(number).map(|(.., value)| value).collect();
        values.sort_by(f64::total_cmp);
        let (mean, estimate) = (values.iter().sum::<f64>() / EACH_HOUR as f64, &answer["estimates"][0]);
        let figures = [(&estimate["mean"], mean), (&estimate["quantiles"][0], values[EACH_HOUR / 2 - 1])];
        for (held, (figure, truth)) in held.iter_mut().zip(figures) {
            let [low, high] = [0, 1].map(|end| figure["interval"][end].as_f64().unwrap());
            widths += (high - low) / truth;
            *held += usize::from((low..=high).contains(&truth));
        }
    }
    // Of 96 intervals at 95%, fewer hold it less than once in a million times.
    assert!(held.iter().all(|&held| held >= 77), "{held:?}");
    // The values span over three times their mean, so an interval of them all would not pass.
    assert!(widths / ((2 * HOURS) as f64) < 0.8, "{widths}");
}

#[test]
fn each_window_has_one_exact_uniform_sample_though_a_coordinator_and_a_site_are_killed() {
    let mut cluster = Cluster::init(Mesh::init(), Kafka::mock(), 3);
    fs::write(cluster.mesh.path("meters.csv"), "meter,time,watts\n").unwrap();
    cluster.start(&[0, 1, 2]);
    // A node has three partitions, so four plans in a row are never all on one.
    let [hourly, counted] =
        [("hourly", "'1h'".into()), ("counted", COUNT.to_string())].map(|(kind, window)| {
            [0, 1, 2, 3].map(|seed| {
                let (name, stage) =
                    (format!("{kind}-{seed}"), bernoulli(&format!("size = {SIZE}, window = {window}")));
                create(
                    &cluster.mesh,
                    &name,
                    &[&format!("seed = {seed}"), &stage, &file(&format!("{name}.jsonl"))],
                );
                name
            })
        });
    let runs_one = |node: usize, names: &[String]| {
        names.iter().find(|name| show(&cluster.mesh, name)["node"] == format!("node-{node}")).cloned()
    };
    let (victim, moved) =
        (0..3).find_map(|node| Some((node, runs_one(node, &counted).and(runs_one(node, &hourly))?))).unwrap();
    let others: Vec<_> = (0..3).filter(|node| *node != victim).collect();
    for piece in 0..HOURS / 2 {
        write(&cluster.mesh, 2 * piece..2 * piece + 2);
        if piece == HOURS / 4 {
            cluster.nodes[victim].kill();
            cluster.settle(&others);
        }
        cluster.until_stored((2 * piece + 2) * EACH_HOUR);
        if piece % 8 == 7 {
            caught_up(&cluster.mesh, (2 * piece + 2) * EACH_HOUR, &moved, 0);
        }
    }

    let mesh = &cluster.mesh;
    let stored: HashSet<_> = mesh.query(&[]).into_iter().map(|one| (one.meter, one.time, one.bits)).collect();
    for name in hourly.iter().chain(&counted) {
        caught_up(mesh, ALL, name, 0);
        let (plan, rows) = (finish(mesh, name), rows(mesh, name));
        let drawn: HashSet<_> =
            rows.iter().map(json_reading).map(|one| (one.meter, one.time, one.bits)).collect();
        assert!(drawn.len() == rows.len() && drawn.is_subset(&stored), "{name}");
        assert_eq!([&plan["stages"][0]["in"], &plan["stages"][0]["out"]], [ALL, rows.len()]);
        assert_eq!(plan["destinations"][0]["dropped"]["thinned"], ALL - rows.len());
        assert_uniform(&rows);
        let fetched = plan["traffic"]["fetched"].as_u64().unwrap() as usize;
        if hourly.contains(name) {
            let mut hours = BTreeMap::<_, Vec<_>>::new();
            rows.iter()
                .for_each(|row| hours.entry(&row["time"].as_str().unwrap()[..13]).or_default().push(row));
            let counts: Vec<_> = hours.into_values().map(|rows| (rows.len(), weight(rows))).collect();
            assert_eq!((counts, fetched), (vec![(SIZE, EACH_HOUR); HOURS], 0), "{name}");
            continue;
        }
        assert!(fetched < ALL / 2 && rows.len() == ALL.div_ceil(COUNT) * SIZE, "{plan}");
        for first in (0..ALL).step_by(COUNT) {
            cluster.ask(others[first / COUNT % 2]);
            let sample = ask(mesh, &["sample", name, "--window", &first.to_string()]);
            let sample = sample["readings"].as_array().unwrap();
            assert_eq!((sample.len(), weight(sample)), (SIZE, COUNT.min(ALL - first)));
            assert!(sample.iter().all(|row| rows.contains(row)));
        }
    }
    assert_intervals_hold_the_truth(mesh, &moved);
}

#[test]
fn a_million_readings_take_few_messages() {
    let Some(kafka) = Kafka::tansu() else { return };
    let mut cluster = Cluster::init(Mesh::init(), kafka, 3);
    // One meter has more than a reply can hold.
    let line = |number: usize| {
        let meter = if number.is_multiple_of(10) { 0 } else { number % 50 };
        format!("m{meter},{},{}\n", START + number / 10, number % 1000)
    };
    cluster.start(&[0, 1, 2]);
    let (mesh, all) = (&cluster.mesh, 1_000_000);
    let stage = bernoulli("size = 100, window = '7d'");
    create(mesh, "live", &[&stage]);
    fs::write(
        mesh.path("meters.csv"),
        String::from("meter,time,watts\n") + &(0..all).map(line).collect::<String>(),
    )
    .unwrap();
    cluster.until_stored(all);
    create(mesh, "stored", &[FROM_THE_BEGINNING, &stage]);
    create(
        mesh,
        "large",
        &[FROM_THE_BEGINNING, "source.meter = 'm0'", &bernoulli("size = 100000, window = '7d'")],
    );
    let [live, stored, large] = ["live", "stored", "large"].map(|name| {
        caught_up(mesh, all, name, 0);
        let traffic = finish(mesh, name)["traffic"].take();
        println!("{name}: {traffic}");
        assert_eq!(traffic["fetched"], 0);
        ["calls", "replies", "offers"].map(|kind| traffic[kind].as_u64().unwrap() as usize)
    });
    assert!(stored.iter().sum::<usize>() < 1000 && live[2] < 5000 && large[0] > stored[0]);
    let offers = || cluster.nodes.iter().map(|node| node.metric("plan_site_offers_total")).sum();
    until_equal("the metric", live[2] + stored[2] + large[2], offers);
    // A ticket depends on where a reading is stored, and not on the steps.
    let sample = ask(mesh, &["sample", "live"]);
    assert!(sample == ask(mesh, &["sample", "stored"]) && sample["window"]["seen"] == all);
    let whole = ask(mesh, &["estimate", "large"]);
    assert_eq!([&whole["window"]["seen"], &whole["window"]["sampled"]], [100_000; 2]);
    assert_eq!(whole["estimates"][0]["mean"]["value"], 495.0);
}
