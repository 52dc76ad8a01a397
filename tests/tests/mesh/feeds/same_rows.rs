//! One plan file gives the same rows wherever it runs.

use std::collections::BTreeSet;

use wattmesh_tests::{Mesh, Meters, assert_same, until_equal};

use super::*;

const STAGES: [&str; 10] = [
    "{ kind = 'systematic', every = 7 }",
    "{ kind = 'hash', rate = 0.2 }",
    "{ kind = 'ksample', rate = 0.2 }",
    "{ kind = 'uc_ksample', rate = 0.2 }",
    "{ kind = 'reservoir', size = 5, window = 40 }",
    "{ kind = 'priority', size = 5, window = '30m' }",
    "{ kind = 'bernoulli', size = 20, window = '30m' }",
    "{ kind = 'stratified', size = 12, window = '30m' }",
    "{ kind = 'cluster', clusters = 2, window = '30m' }",
    "{ kind = 'sigma', k = 10000 }, { kind = 'kalman' }, { kind = 'systematic', every = 3 }",
];
/// Every window that holds an earlier reading has ended by the last.
const SETTLED: &str = "2024-01-01T04:00:00Z";

fn plan(stages: &str, path: &str) -> String {
    format!("seed = 7\nheartbeat = '3650d'\nstage = [{stages}]\n{}", file(path))
}

fn rows(csv: &str) -> Vec<String> {
    let mut rows: Vec<_> = csv.lines().filter(|line| *line != HEADER).map(String::from).collect();
    rows.sort();
    rows
}

fn read(mesh: &Mesh, plan: &str) -> Vec<String> {
    rows(&mesh.run(&["read", "meters.csv", "--plan", plan, "--flags", "--weights"]))
}

/// In several frames, which end within windows.
fn write_in_parts(mesh: &Mesh, meters: &mut Meters) {
    meters.write_spikes(2);
    for _ in 0..3 {
        until_equal("all to be read", meters.written.len(), || mesh.agent.metric("readings_read_total"));
        until_equal("an empty spool", 0, || mesh.agent.metric("spool_readings"));
        meters.write(97);
    }
}

#[test]
fn the_aggregator_gives_what_read_gives() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(4);
    mesh.aggregator.start();
    let names: Vec<_> = (0..STAGES.len()).map(|number| format!("plan-{number}")).collect();
    names.iter().zip(STAGES).for_each(|(name, stages)| create(&mesh, name, &[&plan(stages, name)]));
    mesh.gateway.start();
    mesh.agent.start();
    write_in_parts(&mesh, &mut meters);
    mesh.assert_stores(&meters.written);

    // A restart leaves the windows open, and a stop ends them.
    mesh.aggregator.stop();
    mesh.aggregator.start();
    for name in &names {
        mesh.run(&["plan", "stop", name]);
        let expected = read(&mesh, &format!("{name}.toml"));
        assert!(expected.len() > 100 && expected.len() < meters.written.len());
        until_equal(name, expected.len(), || rows(&output(&mesh, name)).len());
        assert_eq!(rows(&output(&mesh, name)), expected, "{name}");
    }
    let stage = &show(&mesh, "plan-0")["stages"][0];
    assert_eq!((&stage["kind"], &stage["in"]), (&"systematic".into(), &meters.written.len().into()));
    assert_eq!(stage["out"], rows(&output(&mesh, "plan-0")).len());
}

#[test]
fn an_agent_gives_what_read_gives_and_the_outliers() {
    for stages in STAGES {
        let mut mesh = Mesh::init();
        let mut meters = mesh.meters(4);
        let path = save(&mesh, "plan", &[&plan(stages, "unused")]);
        mesh.agent.configure(&format!("plan_file = '{path}'"));
        mesh.start();
        write_in_parts(&mesh, &mut meters);

        let is_ordinary = |row: &String| row.split(',').nth(2) < Some(SETTLED) && !row.contains("outlier");
        let sample = |rows: Vec<String>| rows.into_iter().filter(is_ordinary).collect::<Vec<_>>();
        until_equal(stages, sample(read(&mesh, &path)), || {
            sample(rows(&mesh.run(&["query", "--flags", "--weights"])))
        });
        let outliers = if stages.contains("sigma") { &[][..] } else { &meters.spikes };
        assert_same(&mesh.query(&["--outliers"]), outliers);
    }
}

#[test]
fn outliers_go_to_a_file_of_their_own_beside_a_plan_for_the_rest() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(3);
    meters.write_spikes(3);
    mesh.start();
    for (name, test) in [("outliers", "has"), ("rest", "lacks")] {
        let stage = format!("stage = [{{ kind = 'query', where.flags.{test} = 'outlier' }}]");
        create(&mesh, name, &[FROM_THE_BEGINNING, &stage, &file(&format!("{name}/all.jsonl"))]);
        caught_up(&mesh, meters.written.len(), name, 0);
    }
    let lines = |name| output(&mesh, name).lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    assert!(
        lines("outliers/all.jsonl").iter().all(|line| line["flags"] == "outlier" && line["weight"] == 1.0)
    );
    let found = |name| lines(name).iter().map(json_reading).collect::<Vec<_>>();
    assert_same(&found("outliers/all.jsonl"), &meters.spikes);
    let rest: Vec<_> =
        meters.written.iter().filter(|reading| !meters.spikes.contains(reading)).cloned().collect();
    assert_same(&found("rest/all.jsonl"), &rest);
    assert_eq!(destination(&mesh, "outliers", 0)["dropped"]["thinned"], rest.len());
    mesh.assert_stores(&meters.written);
}

#[test]
fn a_plan_starts_now_or_where_it_says_and_leaves_out_replayed_meters() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    mesh.start();
    mesh.assert_stores(&meters.written);
    for (name, settings) in [
        ("now", ""),
        ("since", "delivery.start = 2024-01-01T01:00:00Z\nsource.meter = '*-1'"),
        ("replayed", "delivery.replayed = true"),
    ] {
        create(&mesh, name, &[settings, &file(name)]);
    }
    meters.write(5);
    mesh.assert_stores(&meters.written);
    mesh.run(&["replay", "meters.csv"]);
    for name in ["now", "since", "replayed"] {
        caught_up(&mesh, 2 * meters.written.len(), name, 0);
    }
    assert_same(&output_readings(&mesh, "now"), &meters.written[200..]);
    let since: Vec<_> =
        meters.written[120..].iter().filter(|reading| reading.meter == "flat-1").cloned().collect();
    assert_same(&output_readings(&mesh, "since"), &since);
    let names: BTreeSet<_> =
        output_readings(&mesh, "replayed").into_iter().map(|reading| reading.meter).collect();
    assert_eq!((names.len(), names.iter().filter(|name| name.starts_with("replay/")).count()), (4, 2));
}
