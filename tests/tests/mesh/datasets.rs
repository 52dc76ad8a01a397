//! Files that are uploaded to an aggregator, looked at and replayed.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use wattmesh_tests::{
    Api, Mesh, Node, PATIENCE, Reading, assert_same, faulty_flats, readings, shared_data, until, until_equal,
};

/// Nothing in it says whether the day or the month comes first.
pub const UNCLEAR: &str = "time;kW\n01.02.2024 00:00;1,5\n01.02.2024 00:15;oops\n01.02.2024 00:30;2,5\n";

/// Starts a POST whose body is so long, and has yet to be sent.
pub fn request(aggregator: &Node, path: &str, length: usize) -> TcpStream {
    let (address, token) = (Api::of(aggregator).address, aggregator.token());
    let mut stream = TcpStream::connect(&address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = format!(
        "Host: {address}\r\nAuthorization: Bearer {}\r\nContent-Type: application/json",
        token.trim()
    );
    write!(stream, "POST /api/v1/{path} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n").unwrap();
    stream
}

/// The path of its calls.
pub fn upload(api: &Api, query: &str, content: impl Into<Vec<u8>>) -> String {
    let answer = api.send_bytes(&format!("POST datasets?{query}"), content.into());
    format!("datasets/{}", answer.json()["id"].as_str().unwrap_or_else(|| panic!("{answer:?}")))
}

/// Its progress at the end.
pub fn replay(api: &Api, dataset: &str, settings: Value) -> Value {
    assert_eq!(api.send(&format!("POST {dataset}/replay"), settings).status, 200);
    until("the replay's end", || progress(api, dataset)["state"] != "running");
    progress(api, dataset)
}

fn progress(api: &Api, dataset: &str) -> Value {
    api.call(&format!("GET {dataset}")).json()["replay"].take()
}

fn started(settings: &str) -> (Mesh, Api) {
    let mut mesh = Mesh::init();
    mesh.aggregator.configure(settings);
    mesh.aggregator.start();
    let api = Api::as_admin(&mesh.aggregator);
    (mesh, api)
}

fn files(mesh: &Mesh) -> usize {
    fs::read_dir(mesh.aggregator.state("datasets")).unwrap().count()
}

#[test]
fn a_dataset_is_replayed_just_as_the_command_replays_it() {
    let ((mesh, api), table) = (started(""), faulty_flats().concat());
    fs::write(mesh.path("flats.csv"), &table).unwrap();
    mesh.run(&["replay", "flats.csv", "--name=a", "--densify=2"]);
    let done =
        replay(&api, &upload(&api, "name=flats.csv", table.clone()), json!({"name": "b", "densify": 2}));
    assert_eq!(
        [&done["state"], &done["stored"], &done["bytes"]],
        [&json!("done"), &json!(mesh.stored() / 2), &json!(table.len())]
    );

    let stored = mesh.query(&["--flags"]);
    let [a, b] = ["replay/a/", "replay/b/"].map(|prefix| {
        let own = |reading: &Reading| {
            Some(Reading { meter: reading.meter.strip_prefix(prefix)?.into(), ..reading.clone() })
        };
        let alerts = mesh.json_lines(&["alerts"]).into_iter();
        let told = |alert: Value| {
            Some(format!(
                "{} {} {}",
                alert["meter"].as_str()?.strip_prefix(prefix)?,
                alert["start"],
                alert["state"]
            ))
        };
        (
            stored.iter().filter_map(own).collect::<Vec<_>>(),
            alerts.filter_map(told).collect::<std::collections::BTreeSet<_>>(),
        )
    });
    assert_same(&a.0, &b.0);
    assert!(a.1 == b.1 && a.1.len() >= 6, "{:?}", [a.1, b.1]);
}

#[test]
fn real_exports_are_understood_as_read_understands_them() {
    let Some(folder) = shared_data("exports") else { return };
    let (mesh, api) = started("");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for (path, number) in paths.filter(|path| !path.to_str().unwrap().contains("LICENSE")).zip(0..) {
        let query = format!("name={}&timezone=Europe/Paris", path.file_name().unwrap().display());
        let dataset = upload(&api, &query, fs::read(&path).unwrap());
        let read = readings(&mesh.run(&["read", path.to_str().unwrap(), "--timezone=Europe/Paris"]));
        let preview = api.call(&format!("GET {dataset}/preview")).json();
        let first = &preview["first_readings"][0];
        assert_eq!(
            json!([preview["readings"], first["meter"], first["time"]]),
            json!([read.len(), read[0].meter, read[0].time])
        );
        assert_eq!(
            replay(&api, &dataset, json!({"name": format!("r{number}")}))["stored"],
            read.len(),
            "{query}"
        );
    }
}

#[test]
fn hints_change_the_preview_and_outlast_a_crash() {
    let (mut mesh, api) = started("");
    let dataset = upload(&api, "name=..%2F..%2F%3Cb%3Eshed.csv&date_order=mdy", UNCLEAR);
    let preview = || api.call(&format!("GET {dataset}/preview")).json();
    let first = || json!([preview()["first_readings"][0]["meter"], preview()["first_readings"][0]["time"]]);
    assert_eq!(first(), json!(["<b>shed", "2024-01-02T00:00:00Z"]));
    assert!(preview()["first_bad_lines"][0].as_str().unwrap().starts_with("line 3: "));

    let set = |hints| api.send(&format!("POST {dataset}/hints"), hints);
    set(json!({"timezone": "Mars"})).assert_refused(400, "`timezone`");
    set(json!({"colour": "red"})).assert_refused(400, "unknown field");
    assert_eq!(set(json!({"timezone": "Europe/Berlin", "date_order": "dmy"})).status, 200);
    let mut cut_short = request(&mesh.aggregator, "datasets?name=half", 100);
    cut_short.write_all(b"time,kw\n").unwrap();
    until_equal("the upload to begin", 3, || files(&mesh));
    mesh.aggregator.kill();
    mesh.aggregator.start();
    assert_eq!((first(), files(&mesh)), (json!(["<b>shed", "2024-01-31T23:00:00Z"]), 2));
    assert_eq!(api.call("GET datasets").json()["datasets"][0]["name"], "../../<b>shed.csv");

    assert_eq!(api.call(&format!("DELETE {dataset}")).status, 200);
    assert_eq!(files(&mesh), 0);
    api.call(&format!("GET {dataset}/preview")).assert_refused(404, "no such dataset");
    api.call("DELETE datasets/..%2Flock").assert_refused(404, "no such dataset");
}

#[test]
fn an_upload_past_a_limit_is_refused_before_it_is_sent() {
    let (mesh, api) = started("datasets = { max_size = 1000, max_total = 1500 }");
    let status_line = |length| {
        let answer = BufReader::new(request(&mesh.aggregator, "datasets?name=a", length));
        answer.lines().next().unwrap().unwrap()
    };
    assert!(status_line(1001).contains("413"));
    let under_way = request(&mesh.aggregator, "datasets?name=a", 1000);
    let used = || api.call("GET datasets").json()["used"].as_u64();
    until_equal("its room to be held", Some(1000), used);
    assert!(status_line(501).contains("507"));
    drop(under_way);
    until_equal("its room to be free", (Some(0), 0), || (used(), files(&mesh)));

    upload(&api, "name=a", vec![b'\n'; 1000]);
    api.send_bytes("POST datasets?name=a", Vec::new()).assert_refused(400, "empty");
    api.send_bytes("POST datasets?name=a%0Ab", "1".into()).assert_refused(400, "`name`");
}

#[test]
fn a_cancelled_replay_says_exactly_what_was_stored() {
    let (mesh, api) = started("");
    let dataset = upload(&api, "name=flats.csv", faulty_flats().concat());
    let start = |settings| api.send(&format!("POST {dataset}/replay"), settings);
    start(json!({"speed": 0})).assert_refused(400, "`speed`");
    start(json!({"name": "a/b"})).assert_refused(400, "");
    let mut stored = 0;
    // One is busy, and the other is waiting for a reading that is due in a quarter of an hour.
    for settings in [json!({"densify": 60000}), json!({"speed": 1})] {
        start(settings);
        until("some readings", || progress(&api, &dataset)["stored"] != 0);
        start(json!({})).assert_refused(409, "already");
        let end = api.call(&format!("DELETE {dataset}/replay")).json()["replay"].take();
        stored += end["stored"].as_u64().unwrap() as usize;
        assert_eq!((&end["state"], mesh.stored()), (&json!("cancelled"), stored));
    }
    let garbled = replay(&api, &upload(&api, "name=a.zip", b"PK\x03\x04\0\0\0\0".repeat(50)), json!({}));
    assert!(garbled["state"] == "failed" && garbled["error"].is_string(), "{garbled}");
}
