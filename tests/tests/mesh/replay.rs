//! `wattmesh replay` against a running aggregator.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use wattmesh_tests::{
    Broker, Mesh, Node, Process, Reading, Signal, assert_same, fails, faulty_flats, readings, until,
    until_equal,
};

use crate::detection::{assert_same_alerts, published, read_to_the_end};

/// A steady meter's readings at these minutes of 2024.
fn table(meter: &str, minutes: impl Iterator<Item = i64>, kw: impl Fn(i64) -> f64) -> String {
    let time = |minute| Timestamp::from_second(1_704_067_200 + minute * 60).unwrap();
    let lines = minutes.map(|minute| format!("{meter},{},{}\n", time(minute), kw(minute)));
    format!("meter,time,kw\n{}", lines.collect::<String>())
}

fn steady(minute: i64) -> f64 {
    1.0 + (minute % 7) as f64 / 100.0
}

/// Only the aggregator runs, and `old.csv` has this.
fn aggregator_with(mut mesh: Mesh, old: &str) -> Mesh {
    fs::write(mesh.path("old.csv"), old).unwrap();
    mesh.aggregator.start();
    mesh
}

fn as_replayed(mesh: &Mesh, name: &str, flags: &[&str]) -> Vec<Reading> {
    let read = readings(&mesh.run(&[&["read", "old.csv"], flags].concat())).into_iter();
    read.map(|reading| Reading { meter: format!("replay/{name}/{}", reading.meter), ..reading }).collect()
}

fn firing(mesh: &Mesh) -> usize {
    mesh.json_lines(&["alerts", "--firing"]).len()
}

#[test]
fn a_replay_is_stored_once_beside_the_live_meters_and_alerts_as_an_agent_does() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh, lines) = (broker.subscribe(), Mesh::publishing_to(&broker), faulty_flats());
    ["old.csv", "meters.csv"].iter().for_each(|file| fs::write(mesh.path(file), lines.concat()).unwrap());
    mesh.start();
    read_to_the_end(&mut mesh, lines.len() - 1);
    mesh.run(&["replay", "old.csv", "--name", "trial"]);

    let live = readings(&mesh.run(&["read", "old.csv", "--flags"]));
    assert_same(&mesh.query(&["--flags"]), &[live, as_replayed(&mesh, "trial", &["--flags"])].concat());
    let heard = published(&mesh.aggregator, &broker, &subscriber);
    let raised = |prefix: &str| {
        let first = heard.iter().filter(|alert| alert["revision"] == 1);
        let told = |alert: &Value| {
            let flat = alert["meter"].as_str()?.strip_prefix(prefix)?;
            Some(format!("{flat} {} {}", alert["kind"], alert["start"]))
        };
        first.filter_map(told).collect::<BTreeSet<_>>()
    };
    assert!(raised("flat-").len() >= 6);
    assert_eq!(raised("replay/trial/flat-"), raised("flat-"));
    assert_eq!(mesh.alerts("name_clash", &[]), [] as [Value; 0]);
    assert_eq!(mesh.status()["agents"].as_object().unwrap().len(), 1);
}

#[test]
fn a_replay_leaves_no_alert_firing_even_when_it_is_killed() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    mesh.aggregator.configure("liveness.offline_after = '500ms'");
    let spiking = table("flat", 0..601, |minute| if minute < 600 { steady(minute) } else { 20.0 });
    let mesh = aggregator_with(mesh, &spiking);
    mesh.run(&["replay", "old.csv", "--name", "whole"]);
    assert_eq!(firing(&mesh), 0);
    subscriber.assert_episode("wattmesh/alerts/replay%2Fwhole%2Fflat/power/spike");

    fs::write(mesh.path("later.csv"), table("shed", [9_000_000].into_iter(), steady)).unwrap();
    let mut replay =
        Process::spawn(&mut mesh.cli(&["replay", "old.csv", "later.csv", "--name=cut", "--speed=1e5"]));
    until_equal("the spike", 1, || firing(&mesh));
    replay.signal(Signal::KILL);
    subscriber.assert_episode("wattmesh/alerts/replay%2Fcut%2Fflat/power/spike");
    assert_eq!(broker.retained("wattmesh/alerts/#"), []);
    assert_eq!(mesh.json_lines(&["alerts"]).len(), 2);
}

#[test]
fn a_paced_replay_is_never_early_and_merges_files_by_time() {
    let mesh = aggregator_with(Mesh::init(), &table("flat", (0..40).step_by(2), steady));
    fs::write(mesh.path("odd.csv"), table("flat", (1..41).step_by(2), steady)).unwrap();
    for pace in ["--speed=6000", "--rate=100"] {
        let started = Instant::now();
        mesh.run(&["replay", "old.csv", "odd.csv", pace]);
        assert!(started.elapsed() >= Duration::from_millis(390));
    }
    let stored = mesh.query(&[]);
    assert_eq!(stored.len(), 80);
    assert!(stored[..40].is_sorted_by_key(|reading| &reading.time));
    assert_ne!(stored[0].meter, stored[40].meter);
}

#[test]
fn a_replay_densifies_and_runs_a_plan_to_its_last_window() {
    let mesh = aggregator_with(Mesh::init(), &table("flat", 0..50, steady));
    fs::write(mesh.path("plan.toml"), "stage = [{ kind = 'reservoir', size = 3, window = 40 }]").unwrap();
    for (name, flags, count) in [
        ("between", &["--densify=4"][..], 49 * 4 + 1),
        ("copies", &["--densify=4", "--densify-by=multiplication"], 200),
        ("sample", &["--plan=plan.toml"], 6),
    ] {
        mesh.run(&[&["replay", "old.csv", "--name", name], flags].concat());
        assert_eq!(mesh.query(&["--meter", &format!("replay/{name}/flat")]).len(), count, "{name}");
    }
}

#[test]
fn an_interrupted_replay_says_exactly_what_was_stored() {
    let mesh = aggregator_with(Mesh::init(), &table("flat", 0..1000, steady));
    let mut replay = Process::spawn(&mut mesh.cli(&["replay", "old.csv", "--densify=60000"]));
    until("some readings", || mesh.stored() > 0);
    replay.signal(Signal::INT);
    assert_eq!(replay.wait().code(), Some(130));
    let summary = replay.output().replace(',', "");
    assert!(summary.starts_with(&format!("Stopped having stored {} readings", mesh.stored())), "{summary}");
}

#[test]
fn a_replay_outlasts_restarts_of_the_aggregator() {
    let mut mesh = aggregator_with(Mesh::init(), &table("flat", 0..4000, steady));
    let mut replay = Process::spawn(&mut mesh.cli(&["replay", "old.csv", "--name=a", "--rate=1500"]));
    for end in [Node::kill, Node::stop] {
        let before = mesh.stored();
        until("more readings", || mesh.stored() > before || before == 4000);
        end(&mut mesh.aggregator);
        mesh.aggregator.start();
    }
    assert_eq!(replay.wait().code(), Some(0));
    assert!(replay.output().starts_with("Stored 4,000 readings"));
    assert_same(&mesh.query(&[]), &as_replayed(&mesh, "a", &[]));
}

#[test]
fn a_backfill_beside_a_live_agent_is_only_stored() {
    let (mut mesh, lines) = (Mesh::init(), faulty_flats());
    let (old, new) = lines.split_at(1 + 6 * 96 * 5);
    fs::write(mesh.path("old.csv"), old.concat()).unwrap();
    let (early, late) = new.split_at(6 * 96 * 30);
    fs::write(mesh.path("meters.csv"), lines[0].clone() + &early.concat()).unwrap();
    mesh.start();
    until_equal("the first weeks", early.len(), || mesh.stored());
    mesh.run(&["replay", "--backfill", "old.csv"]);
    let mut file = fs::File::options().append(true).open(mesh.path("meters.csv")).unwrap();
    file.write_all(late.concat().as_bytes()).unwrap();
    until_equal("the rest", lines.len() - 1, || mesh.stored());

    assert_eq!(mesh.query(&["--meter=flat-0"]).len(), 50 * 96);
    assert_same_alerts(mesh.json_lines(&["alerts"]), mesh.json_lines(&["detect", "meters.csv"]));
}

#[test]
fn a_backfill_pages_nobody_and_trains_the_model_for_an_agent_that_comes_later() {
    let lines = faulty_flats();
    let place = |day: &str| lines.iter().position(|line| line.contains(day)).unwrap();
    // Four faults are history. After a gap of hours the agent has ten days, with the last two.
    let mut mesh = aggregator_with(Mesh::init(), &lines[..place("02-09T12")].concat());
    mesh.run(&["replay", "--backfill", "old.csv"]);
    let (history, live) = (mesh.stored(), &lines[place("02-09T20")..]);
    mesh.aggregator.kill();
    fs::write(mesh.path("meters.csv"), lines[0].clone() + &live.concat()).unwrap();
    mesh.start();
    until_equal("the live readings", history + live.len(), || mesh.stored());

    let alerts = mesh.json_lines(&["alerts"]);
    let meters: BTreeSet<_> = alerts.iter().map(|alert| alert["meter"].as_str()).collect();
    assert!(meters.into_iter().eq([Some("flat-4"), Some("flat-5")]), "{alerts:#?}");
    assert_eq!(mesh.alerts("under_reading", &[]).len(), 1, "{alerts:#?}");
    assert_eq!(mesh.query(&["--meter=flat-0"]).len(), 50 * 96 - 32);
}

#[test]
fn a_replay_that_cannot_work_says_why() {
    let mut mesh = aggregator_with(Mesh::init(), &table("replay/a/flat", 0..5, steady));
    assert!(
        fails(&mut mesh.cli(&["replay", "--backfill", "old.csv"])).contains("cannot write under replay/")
    );
    assert!(fails(&mut mesh.cli(&["replay", "missing.csv"])).contains("missing.csv"));
    assert_eq!(mesh.stored(), 0);
    mesh.aggregator.stop();
    assert!(fails(&mut mesh.cli(&["replay", "old.csv"])).contains("no answer from an aggregator"));
}

#[test]
fn an_agent_and_an_aggregator_take_a_suggested_plan_as_it_is() {
    let mut mesh = aggregator_with(Mesh::init(), &table("flat", 0..500, steady));
    fs::write(mesh.path("plan.toml"), mesh.run(&["plan", "suggest", "old.csv"])).unwrap();
    assert!(mesh.run(&["plan", "create", "plan.toml"]).contains("suggested"));
    mesh.agent.configure("plan_file = 'plan.toml'");
    mesh.agent.start();
}
