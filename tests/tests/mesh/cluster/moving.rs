//! A single node's readings move into a cluster, by an export and a back-fill.

use std::collections::BTreeSet;
use std::fs::{self, File};

use serde_json::json;
use wattmesh_history::file::Reader;
use wattmesh_protocol::{Series, SeriesKind};
use wattmesh_tests::{Api, Cluster, Kafka, Mesh, fails, faulty_flats};

use crate::backtests::backtest;
use crate::datasets::{replay, upload};
use crate::detection::read_to_the_end;

const FILE: &str = "readings-0001.parquet";
const AGENT: &str = "source = [
        { kind = 'file', path = 'meters.csv', labels = { site = 'north' } },
        { kind = 'file', path = 'gas.csv', series_kind = 'counter' },
    ]
    stage = [{ kind = 'range', max = 10 }, { kind = 'ksample', rate = 0.25, meter = 'flat-1' }]";
const GAS: &str =
    "time,m3\n2024-01-01T00:00Z,0.30000000000000004\n2024-01-01T01:00Z,5\n2024-01-01T01:00Z,6\n";

/// Sorted, and without those of replays.
fn lines(mesh: &Mesh, command: &[&str]) -> Vec<String> {
    let output = mesh.run(command);
    let mut lines: Vec<_> =
        output.lines().filter(|line| !line.starts_with("replay/")).map(String::from).collect();
    lines.sort();
    lines
}

/// Each description that an export gives of a series.
fn described(mesh: &Mesh) -> Vec<Series> {
    let chunks = Reader::new(File::open(mesh.path("export").join(FILE)).unwrap()).unwrap();
    let mut all: Vec<_> = chunks.flat_map(|chunk| chunk.unwrap().series).collect();
    all.retain(|series| !series.meter.starts_with("replay/"));
    all.sort_by_key(|series| series.meter.clone());
    all.dedup();
    all
}

#[test]
fn an_export_and_a_backfill_lose_nothing_and_train_the_cluster() {
    let (mut old, flats) = (Mesh::init(), faulty_flats());
    let place = flats.iter().position(|line| line.contains("02-13T12")).unwrap();
    fs::write(old.path("meters.csv"), flats[..place].concat()).unwrap();
    fs::write(old.path("gas.csv"), GAS).unwrap();
    old.agent.configure(AGENT);
    old.start();
    read_to_the_end(&mut old, place - 1 + 3);
    old.run(&["replay", "gas.csv"]);
    old.run(&["export", "export"]);
    let (export, stored) = (old.path("export"), lines(&old, &["query", "--flags", "--weights"]));
    let export = export.to_str().unwrap();
    for mark in ["outlier", "out_of_range", "repeated", ",4"] {
        assert!(
            stored.iter().any(|line| line.rsplit_once("Z,").is_some_and(|(_, rest)| rest.contains(mark))),
            "{mark}"
        );
    }

    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 3);
    cluster.nodes.iter_mut().for_each(|node| node.start());
    cluster.settle(&[0, 1]);
    let new = &cluster.mesh;
    let said = new.cli(&["replay", "--backfill", export]).output().unwrap();
    assert!(
        said.status.success() && String::from_utf8_lossy(&said.stderr).contains("Passed over 3 readings"),
        "{said:?}"
    );
    assert_eq!((lines(new, &["query", "--flags", "--weights"]), new.stored()), (stored, old.stored() - 3));
    new.run(&["export", "export"]);
    let series = described(&old);
    assert_eq!(described(new), series);
    assert!(
        series[1].thinned
            && series[1].label("site") == Some("north")
            && series[6].kind == SeriesKind::Counter
    );
    let plan = "[[stage]]\nkind = 'limit'\nmax = 5";
    assert_eq!(backtest(new, plan, &["--label=site=north"]), backtest(&old, plan, &["--label=site=north"]));

    // The meter reads low from its agent's first half day on, which only its history can show.
    let live = flats[place..].iter().filter(|line| line.starts_with("flat-5"));
    let (before, live) = (new.stored(), live.cloned().collect::<Vec<_>>());
    fs::write(new.path("meters.csv"), flats[0].clone() + &live.concat()).unwrap();
    cluster.mesh.gateway.start();
    cluster.mesh.agent.start();
    cluster.until_stored(before + live.len());
    let new = &cluster.mesh;
    let kinds = |command: &[&str]| {
        new.json_lines(command).iter().map(|alert| alert["kind"].to_string()).collect::<BTreeSet<_>>()
    };
    assert_eq!(kinds(&["alerts"]), ["\"under_reading\"".into()].into());
    assert!(!kinds(&["detect", "meters.csv"]).contains("\"under_reading\""));

    // A dataset is its node's own, and its replay is everyone's.
    let [own, other] = [0, 1].map(|node| Api::as_admin(&cluster.nodes[node]));
    let dataset = upload(&own, "name=export.parquet", fs::read(old.path("export").join(FILE)).unwrap());
    let before = new.stored();
    assert_eq!(replay(&own, &dataset, json!({}))["stored"], old.stored());
    assert_eq!((new.stored(), other.call(&format!("GET {dataset}")).status), (before + old.stored(), 404));
}

#[test]
fn every_command_reads_an_export_and_says_when_it_is_damaged() {
    let mesh = crate::backtests::with_history();
    mesh.run(&["export", "export"]);
    let file = &format!("export/{FILE}");
    assert_eq!(lines(&mesh, &["read", file]), lines(&mesh, &["read", "old.csv"]));
    let alerts = |input| mesh.json_lines(&["detect", input]);
    assert!(alerts("export") == alerts("old.csv") && alerts("export").len() >= 6);
    mesh.run(&["replay", "export", "--name=again"]);
    assert_eq!(mesh.query(&["--meter=replay/again/flat-0"]).len(), 50 * 96);

    fs::write(mesh.path("plan.toml"), "").unwrap();
    assert!(
        fails(&mut mesh.cli(&["replay", "--backfill", "export", "--plan=plan.toml"])).contains("no --plan")
    );
    let (mut bytes, before) = (fs::read(mesh.path(file)).unwrap(), mesh.stored());
    fs::write(mesh.path("cut.parquet"), &bytes[..bytes.len() / 2]).unwrap();
    bytes[100] ^= 1;
    fs::write(mesh.path("flipped.parquet"), bytes).unwrap();
    for name in ["cut.parquet", "flipped.parquet"] {
        let said = fails(&mut mesh.cli(&["replay", "--backfill", name]));
        assert!(said.contains(name) && said.contains("damaged") && mesh.stored() == before, "{said}");
    }
}
