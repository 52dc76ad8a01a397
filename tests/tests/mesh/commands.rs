//! The commands that ask an aggregator, and the token that guards it.

use std::fs;

use wattmesh_tests::{Mesh, Meters, Reading, assert_same, fails, http_get, readings, until};

/// `flat-0` has had a spike, `flat-1` is having one, and `flat-2` has had none.
fn mesh_with_alerts() -> (Mesh, Meters) {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(3);
    meters.write_spikes(1);
    meters.begin_spike();
    mesh.start();
    mesh.assert_stores(&meters.written);
    (mesh, meters)
}

#[test]
fn query_filters_by_meter_channel_time_and_outlier() {
    let (mesh, meters) = mesh_with_alerts();
    let expect = |filter: &[&str], wanted: &dyn Fn(&Reading) -> bool| {
        let expected: Vec<_> = meters.written.iter().filter(|reading| wanted(reading)).cloned().collect();
        assert_same(&mesh.query(filter), &expected);
    };
    let (from, to) = ("2024-01-01T00:30:00Z", "2024-01-01T01:00:00Z");
    expect(&["--meter", "flat-1"], &|reading| reading.meter == "flat-1");
    expect(&["--meter", "flat"], &|_| false);
    expect(&["--channel", "power"], &|_| true);
    expect(&["--channel", "voltage"], &|_| false);
    expect(&["--from", from], &|reading| *reading.time >= *from);
    expect(&["--to", "2024-01-01T02:00+01:00"], &|reading| *reading.time < *to);
    expect(&["--from", to, "--to", from], &|_| false);
    expect(&["--meter", "flat-2", "--from", from, "--to", to], &|reading| {
        reading.meter == "flat-2" && (from..to).contains(&&*reading.time)
    });
    expect(&["--outliers"], &|reading| meters.spikes.contains(reading));
}

#[test]
fn query_and_read_print_the_same_flags() {
    let (mesh, mut meters) = mesh_with_alerts();
    let again = meters.written.last().unwrap().clone();
    meters.write_text(&format!("flat-2,{},{}\n", again.time, f64::from_bits(again.bits)));
    mesh.assert_stores(&[meters.written, vec![again]].concat());

    let stored = mesh.query(&["--flags"]);
    assert_same(&stored, &readings(&mesh.run(&["read", "meters.csv", "--flags"])));
    let flagged = stored.iter().filter(|reading| !reading.flags.is_empty());
    let mut flagged: Vec<_> = flagged.map(|reading| format!("{} {}", reading.meter, reading.flags)).collect();
    flagged.sort();
    assert_eq!(flagged, ["flat-0 outlier", "flat-1 outlier", "flat-2 repeated"]);
}

#[test]
fn alerts_are_listed_oldest_first_and_filtered() {
    let (mesh, meters) = mesh_with_alerts();
    let listed = |filter: &[&str]| -> Vec<_> {
        let alerts = mesh.alerts("spike", filter).into_iter();
        alerts.map(|alert| ["meter", "state"].map(|key| alert[key].as_str().unwrap()).join(" ")).collect()
    };
    assert_eq!(listed(&[]), ["flat-0 resolved", "flat-1 firing"]);
    assert_eq!(listed(&["--firing"]), ["flat-1 firing"]);
    assert_eq!(listed(&["--meter", "flat-0"]), ["flat-0 resolved"]);
    assert_eq!(listed(&["--from", &meters.spikes[1].time]), ["flat-1 firing"]);
    assert_eq!(listed(&["--to", &meters.spikes[1].time]), ["flat-0 resolved"]);
    for (format, heading, kind) in [("table", "START", " spike "), ("csv", "id,state,", ",spike,")] {
        let text = mesh.run(&["alerts", "--format", format]);
        assert!(text.starts_with(heading), "{text}");
        assert_eq!(text.lines().filter(|line| line.contains(kind)).count(), 2, "{text}");
    }
}

#[test]
fn status_tells_what_is_stored_and_who_is_connected() {
    let (mut mesh, meters) = mesh_with_alerts();
    let (status, total) = (mesh.status(), meters.written.len());
    assert_eq!([&status["readings"], &status["meters"], &status["series"]], [&total, &3, &3]);
    assert_eq!(status["agents"]["agent"]["readings"], total);
    assert!(status["alerts_firing"].as_u64() >= Some(1) && status["mqtt_connected"].is_null(), "{status}");
    let table = mesh.run(&["status"]);
    assert!(table.contains(&total.to_string()) && table.contains("through gateway"), "{table}");

    mesh.agent.stop();
    until("the agent's link to be down", || mesh.status()["agents"]["agent"]["gateway"].is_null());
    mesh.aggregator.stop();
    assert!(fails(&mut mesh.cli(&["status"])).contains("no answer from an aggregator"));
}

#[test]
fn every_call_needs_the_token() {
    let mut mesh = Mesh::init();
    mesh.aggregator.start();
    let (settings, token_file) = (mesh.aggregator.settings(), mesh.path("pki/api.token"));
    let (api, token) =
        (settings["api"]["listen"].as_str().unwrap(), fs::read_to_string(&token_file).unwrap());
    let (right, wrong) = (format!("Bearer {}", token.trim()), format!("Bearer {}", "0".repeat(64)));
    let refused = [None, Some("Bearer"), Some(&wrong), Some(&right[..right.len() - 1]), Some(token.trim())];
    for path in ["status", "readings", "alerts", "silences"] {
        let url = format!("http://{api}/api/v1/{path}");
        assert_eq!(refused.map(|offered| http_get(&url, offered).0), [401; 5], "{path}");
        assert_eq!(http_get(&url, Some(&right)).0, 200, "{path}");
    }
    assert_eq!(mesh.aggregator.dropped("requests", "wrong_token"), 4 * refused.len());

    fs::write(token_file, "0".repeat(64)).unwrap();
    assert!(fails(&mut mesh.cli(&["query"])).contains("the token is missing or wrong"));
}
