//! `wattmesh plan backtest`, and previews of a plan.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};
use wattmesh_tests::{Api, Mesh, fails, faulty_flats, shared_data, until};

use crate::datasets::request;

const LIMIT: &str = "[[stage]]\nkind = 'limit'\nmax = 5\n";

/// Only the aggregator runs, and has the flats' history.
pub fn with_history() -> Mesh {
    let mut mesh = Mesh::init();
    fs::write(mesh.path("old.csv"), faulty_flats().concat()).unwrap();
    mesh.aggregator.start();
    mesh.run(&["replay", "--backfill", "old.csv"]);
    mesh
}

pub fn backtest(mesh: &Mesh, plan: &str, flags: &[&str]) -> Value {
    fs::write(mesh.path("tried.toml"), plan).unwrap();
    mesh.run(&[&["plan", "backtest", "tried.toml", "--format=json"], flags].concat()).parse().unwrap()
}

/// All the alerts of one of the two plans, in the order that `detect` prints them.
fn side(result: &Value, plan: &str, only: &str) -> Vec<Value> {
    let shared = result["both"].as_array().unwrap().iter().map(|pair| &pair[plan]);
    let mut alerts: Vec<_> = shared.chain(result[only].as_array().unwrap()).cloned().collect();
    alerts
        .iter_mut()
        .filter(|alert| alert["subject"] == "history")
        .for_each(|alert| alert["subject"] = "files".into());
    sorted(alerts)
}

fn sorted(mut alerts: Vec<Value>) -> Vec<Value> {
    alerts.sort_by_key(|alert| alert["id"].to_string());
    alerts
}

fn topics(alerts: &Value) -> Vec<String> {
    let topic = |alert: &Value| format!("{} {}", alert["meter"], alert["kind"]).replace('"', "");
    alerts.as_array().unwrap().iter().map(topic).collect()
}

#[test]
fn a_backtest_agrees_with_detect_on_real_buildings_and_their_weather() {
    let Some(folder) = shared_data("cambridge") else { return };
    let mut mesh = Mesh::init();
    fs::create_dir(mesh.path("buildings")).unwrap();
    for name in ["b0", "b11", "b15", "b19"] {
        let year = folder.join("electricity").join(name).join("2019.csv");
        fs::copy(year, mesh.path(&format!("buildings/{name}.csv"))).unwrap();
    }
    let weather = &format!("{}/weather/2019.csv", folder.display());
    mesh.aggregator.configure(&format!("weather.path = '{weather}'"));
    mesh.aggregator.start();
    mesh.run(&["replay", "--backfill", "buildings"]);
    until("the weather", || mesh.aggregator.metric("weather_hours") > 8000);
    let before = mesh.status();

    let result = backtest(&mesh, "stage = [{ kind = 'parx' }, { kind = 'sigma', k = 3 }]", &[]);
    let detect = |flags: &[&str]| sorted(mesh.json_lines(&[&["detect", "buildings"], flags].concat()));
    assert_eq!(side(&result, "tried", "new"), detect(&["--plan=tried.toml", "--weather", weather]));
    assert_eq!(side(&result, "current", "lost"), detect(&["--weather", weather]));
    assert_ne!(side(&result, "tried", "new"), detect(&["--plan=tried.toml"]), "the weather counts");
    for list in ["both", "new", "lost"] {
        let counted: u64 =
            result["counts"].as_array().unwrap().iter().map(|row| row[list].as_u64().unwrap()).sum();
        assert!(counted > 0 && counted as usize == result[list].as_array().unwrap().len(), "{list}");
    }
    assert_eq!((&result["readings"], &mesh.status()), (&before["readings"], &before));
    assert_eq!(mesh.json_lines(&["alerts"]), [] as [Value; 0]);
}

#[test]
fn a_backtest_says_what_is_new_and_what_is_lost() {
    let mesh = with_history();
    mesh.run(&["replay", "old.csv", "--name=apart"]);
    let same = backtest(&mesh, "", &[]);
    assert_eq!((&same["meters"], &same["new"], &same["lost"]), (&json!(6), &json!([]), &json!([])));
    assert!(same["both"].as_array().unwrap().len() >= 6);
    assert_eq!(backtest(&mesh, "delivery.replayed = true", &[])["meters"], 12);

    let limited = backtest(&mesh, LIMIT, &["--meter=flat-0"]);
    assert_eq!([topics(&limited["new"]), topics(&limited["lost"])], [["flat-0 limit"], ["flat-0 spike"]]);
    let table = mesh.run(&["plan", "backtest", "tried.toml", "--meter=flat-0"]);
    assert!(table.contains("0 alerts in both, 1 new and 1 lost, in 4,800 readings of 1 meter"), "{table}");
    assert_eq!(backtest(&mesh, LIMIT, &["--from=2024-01-02", "--to=2024-01-03"])["readings"], 6 * 96);
    assert_eq!(backtest(&mesh, LIMIT, &["--label=feeder=none"])["readings"], 0);

    fs::write(mesh.path("fuse.toml"), format!("{LIMIT}[[destination]]\nkind = 'file'\npath = 'out.csv'"))
        .unwrap();
    mesh.run(&["plan", "create", "fuse.toml"]);
    assert_eq!(topics(&backtest(&mesh, "", &["--against=fuse"])["lost"]), ["flat-0 limit"]);
    let refusal = fails(&mut mesh.cli(&["plan", "backtest", "tried.toml", "--against=other"]));
    assert!(refusal.contains("no plan named other"), "{refusal}");
}

#[test]
fn backtests_are_few_at_a_time_and_end_with_their_clients() {
    let mesh = with_history();
    mesh.run(&["replay", "old.csv", "--densify=50"]);
    // Left to run, so many stages on so many readings would outlast the test's patience.
    let stages = "{ kind = 'limit', max = 99 },".repeat(1000);
    let slow = json!({"text": format!("delivery.replayed = true\nstage = [{stages}]")}).to_string();
    let start = |_| {
        let mut client = request(&mesh.aggregator, "backtests", slow.len());
        client.write_all(slow.as_bytes()).unwrap();
        client
    };
    let quick = json!({"text": "", "readings": {"meter": "none"}});
    let status = || Api::as_admin(&mesh.aggregator).send("POST backtests", quick.clone()).status;
    let mut clients: Vec<TcpStream> = Vec::new();
    until("a refusal", || {
        clients.extend((0..2).map(start));
        status() == 429
    });
    drop(clients);
    until("room again", || status() == 200);
}

#[test]
fn a_preview_counts_what_each_stage_does_to_an_excerpt() {
    let mesh = with_history();
    let ask = |body| Api::as_admin(&mesh.aggregator).send("POST plan-previews", body);
    let text = "source.meter = 'flat-?'\nstage = [{ kind = 'systematic', every = 10, meter = 'flat-3' }, { kind = 'kalman' }]";
    let preview = ask(json!({"text": text})).json();
    assert_eq!(preview["stages"][0], json!({"kind": "systematic", "in": 6000, "out": 5100, "held": 0}));
    assert_eq!(
        [&preview["in"], &preview["out"], &preview["cut"]],
        [&json!(6000), &json!(10_200), &json!(true)]
    );
    assert!(preview["series"][0]["chart"].as_str().unwrap().contains("<svg"));

    let day = json!({"meter": "flat-3", "from": "2024-01-02T00:00Z", "to": "2024-01-03T00:00Z"});
    let preview = ask(json!({"text": "", "readings": day})).json();
    assert_eq!([&preview["in"], &preview["out"], &preview["cut"]], [&json!(96), &json!(96), &json!(false)]);
    let preview = ask(json!({"text": "stage = [{ kind = 'range', max = 0 }]", "readings": day})).json();
    assert_eq!(preview["series"][0]["flagged"], 96);
    ask(json!({"text": "[[stage]]\nkind = 'hash'"})).assert_refused(400, "stage 1 (hash)");
}
