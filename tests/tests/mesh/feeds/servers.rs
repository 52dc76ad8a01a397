//! Real Mosquitto, InfluxDB and Alertmanager take what is sent.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;
use wattmesh_tests::{Broker, Ports, Process, assert_same, http_get, installed};

use super::*;

fn wait_for_port(address: &str) {
    until(address, || TcpStream::connect(address).is_ok());
}

#[test]
fn mosquitto_gets_each_reading_on_its_series_topic_after_an_outage() {
    let Some(mut broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(1);
    meters.write_text("a/b+#,2024-01-01T00:00:00Z,2.5\n");
    broker.stop();
    mesh.start();
    let own = format!("topic = 'wattmesh/own'\nretain = true\nbroker.url = '{}'", broker.url());
    let mqtt = "[[destination]]\nkind = 'mqtt'";
    create(&mesh, "all", &[FROM_THE_BEGINNING, mqtt, mqtt, &own]);
    failing(&mesh, "all", 0, "cannot publish to");
    broker.start();

    for topic in ["wattmesh/readings", "wattmesh/own"] {
        assert_eq!(subscriber.wait_for(&format!("{topic}/a%2Fb%2B%23/power")).json()["meter"], "a/b+#");
        let heard = || subscriber.heard_on(&format!("{topic}/flat-0/power"));
        until_equal(topic, meters.written.len(), || heard().len());
        assert_same(
            &heard().iter().map(|message| json_reading(&message.json())).collect::<Vec<_>>(),
            &meters.written,
        );
    }
    assert_eq!(
        (broker.retained("wattmesh/readings/#").len(), broker.retained("wattmesh/own/#").len()),
        (0, 2)
    );
}

/// With further settings for its `[http]`.
fn start_influxdb(mut influxd: Command, mesh: &Mesh, ports: &Ports, http: &str) -> Process {
    let (address, admin, folder) =
        (ports.address(0), ports.address(1), mesh.path("influx").display().to_string());
    let settings = format!(
        "reporting-disabled = true\nreporting-enabled = false\nbind-address = '{admin}'\n\
         [meta]\ndir = '{folder}/meta'\n[data]\ndir = '{folder}/data'\nwal-dir = '{folder}/wal'\n\
         [http]\nbind-address = '{address}'\n{http}"
    );
    let process = Process::spawn(
        influxd.current_dir(mesh.path("")).args(["-config", &save(mesh, "influx", &[&settings])]),
    );
    wait_for_port(&address);
    process
}

#[test]
fn https_reaches_only_a_server_that_it_trusts() {
    let Some(influxd) = installed("influxd") else { return };
    let (ports, mut mesh) = (Ports::claim(), Mesh::init());
    let meters = mesh.meters(20);
    mesh.aggregator.configure("plans.secrets_dir = '.'");
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
    fs::write(mesh.path("server.pem"), own.cert.pem()).unwrap();
    fs::write(mesh.path("server.key"), own.signing_key.serialize_pem()).unwrap();
    let https = "https-enabled = true\nhttps-certificate = 'server.pem'\nhttps-private-key = 'server.key'";
    // Its own statistics give it a database, since this test's client has no TLS to create one with.
    let _influxd =
        start_influxdb(influxd, &mesh, &ports, &format!("{https}\n[monitor]\nstore-interval = '1s'"));
    mesh.start();
    let trusting = |authority: &str| {
        let settings = format!("database = '_internal'\nauth.ca_file = '{authority}'");
        server("influx", &format!("https://{}", ports.address(0)), &settings)
    };
    create(&mesh, "all", &[FROM_THE_BEGINNING, &trusting("pki/ca.pem")]);
    failing(&mesh, "all", 0, "certificate");
    edit(&mesh, "all", &[&trusting("server.pem")]);
    let status = caught_up(&mesh, meters.written.len(), "all", 0);
    assert!(
        status["last_error"]["cause"].as_str().unwrap().contains("partial write: points beyond"),
        "{status}"
    );
    assert_eq!(status["dropped"]["refused"], meters.written.len());
}

#[test]
fn influxdb_gives_back_awkward_names_once_its_database_exists() {
    let Some(influxd) = installed("influxd") else { return };
    let (ports, mut mesh) = (Ports::claim(), Mesh::init());
    let (address, _influxd) =
        (ports.address(0), start_influxdb(influxd, &mesh, &ports, "auth-enabled = true"));
    let ask = |query: &str| -> Value {
        let request = ureq::post(format!("http://{address}/query?db=site&u=ann&p=p:ss")).config().proxy(None);
        request
            .build()
            .send_form([("q", query)])
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap()
            .parse()
            .unwrap()
    };
    ask("CREATE USER ann WITH PASSWORD 'p:ss' WITH ALL PRIVILEGES");

    let names = ["a b,c=d", r#"say "hi""#, r"back\slash", "Küche #1"];
    let mut meters = mesh.meters(1);
    for name in names.iter().chain(&["ends in\\"]) {
        meters.write_text(&format!("\"{}\",2024-01-01T00:00:00.250Z,1e-7\n", name.replace('"', "\"\"")));
    }
    mesh.start();
    let settings =
        "database = 'site'\nmeasurement = 'my readings'\nauth = { username = 'ann', password = 'p:ss' }";
    create(&mesh, "all", &[FROM_THE_BEGINNING, &server("influx", &format!("http://{address}"), settings)]);
    failing(&mesh, "all", 0, "404");
    ask("CREATE DATABASE site; CREATE DATABASE brief WITH DURATION 1d");

    assert_eq!(caught_up(&mesh, 105, "all", 0)["dropped"], json!({ "unfit": 1 }));
    let answer = ask(r#"SELECT meter, channel, unit, value FROM "my readings""#);
    let reading = |row: &Value| {
        json_reading(
            &json!({ "time": row[0], "meter": row[1], "channel": row[2], "unit": row[3], "value": row[4] }),
        )
    };
    let found: Vec<_> =
        answer["results"][0]["series"][0]["values"].as_array().unwrap().iter().map(reading).collect();
    let (time, bits) = ("2024-01-01T00:00:00.25Z", 1e-7_f64.to_bits());
    let awkward = names.map(|name| Reading {
        meter: name.into(),
        time: time.into(),
        bits,
        ..meters.written[0].clone()
    });
    assert_same(&found, &[&meters.written[..], &awkward].concat());

    // All of them are older than this database keeps.
    let brief = server("influx", &format!("http://{address}"), &settings.replace("site", "brief"));
    create(&mesh, "brief", &[FROM_THE_BEGINNING, &brief]);
    assert_eq!(caught_up(&mesh, 105, "brief", 0)["dropped"], json!({ "refused": 104, "unfit": 1 }));
}

#[test]
fn alertmanager_shows_an_alert_fire_and_resolve_and_is_reminded_after_its_restart() {
    let Some(mut program) = installed("prometheus-alertmanager") else { return };
    let (ports, mut mesh) = (Ports::claim(), Mesh::init());
    let address = ports.address(0);
    fs::write(mesh.path("alertmanager.yml"), "route: {receiver: none}\nreceivers: [{name: none}]").unwrap();
    program
        .current_dir(mesh.path(""))
        .args(["--config.file=alertmanager.yml", "--storage.path=alertmanager"]);
    program.args(["--cluster.listen-address=", &format!("--web.listen-address={address}")]);
    let mut start = || {
        let process = Process::spawn(&mut program);
        wait_for_port(&address);
        process
    };
    let firing = || -> BTreeSet<String> {
        let alerts: Vec<Value> =
            serde_json::from_str(&http_get(&format!("http://{address}/api/v2/alerts"), None).1).unwrap();
        let labels =
            |alert: &Value| ["alertname", "meter", "channel"].map(|key| alert["labels"][key].to_string());
        alerts.iter().map(|alert| labels(alert).join(" ").replace('"', "")).collect()
    };

    let alertmanager = start();
    let mut meters = mesh.meters(1);
    mesh.start();
    create(&mesh, "pager", &[&server("alertmanager", &format!("http://{address}"), "resend = '200ms'")]);
    meters.begin_spike();
    let spike = BTreeSet::from(["spike flat-0 power".to_string()]);
    until_equal("the alert", spike.clone(), firing);
    drop(alertmanager);
    let _alertmanager = start();
    until_equal("the reminder", spike, firing);
    meters.write(20);
    until_equal("its end", BTreeSet::new(), firing);
}
