//! P1 and SML: captures, cables, sockets and the probe.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use wattmesh_tests::{
    Broker, Cable, Mesh, Process, Signal, Subscriber, p1_telegram, program, settings, shared_data, succeeds,
    until, until_equal,
};

const FAST: u32 = 115_200;
const OFFLINE: &str = "wattmesh/alerts/flat/device/offline";
const P1_ON_CABLE: &str =
    "{ kind = 'p1', meter = 'flat', port = 'port', offline_after = '1s', labels = { floor = '2' } }";
/// Of DSMR 2.2.
const OLD: &[u8] = b"/KMP5 ABC\r\n\r\n1-0:1.7.0(0000.68*kW)\r\n!\r\n";

fn ago(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap() - SignedDuration::from_secs(seconds)
}

/// As a port that is set to 8N1 gets 7E1.
fn with_parity(text: &[u8]) -> Vec<u8> {
    text.iter().map(|byte| byte | (byte.count_ones() as u8) << 7).collect()
}

/// Returns once the agent has the port open. What is sent before may be lost.
fn plug(mesh: &Mesh, name: &str) -> Cable {
    let cable = Cable::plug(&mesh.path(name));
    until_equal("the port to be opened", FAST, || cable.baud());
    cable
}

/// The cells of CSV with a header.
fn cells(csv: &str) -> Vec<Vec<&str>> {
    csv.lines().skip(1).map(|line| line.split(',').collect()).collect()
}

fn assert_only_one_alert(subscriber: &Subscriber) -> Value {
    let resolution = subscriber.assert_episode(OFFLINE);
    let ids: BTreeSet<_> = subscriber.revisions().iter().map(|alert| alert["id"].to_string()).collect();
    assert_eq!(ids.len(), 1, "{:#?}", subscriber.revisions());
    resolution
}

/// The channel that a key of `expected.json` is about, and the unit that it is in.
fn channel(key: &str) -> Option<(String, &str)> {
    let (name, unit) = key.rsplit_once('_').filter(|(_, unit)| ["kwh", "wh", "w"].contains(unit))?;
    let channel = match name {
        "power_export" => name.into(),
        _ if name.starts_with("power") => "power".into(),
        _ => name.replace("export", "energy_export").replace("import", "energy").replace("_total", ""),
    };
    Some((channel, unit))
}

#[test]
fn every_capture_gives_the_values_of_an_independent_decoder() {
    let Some(folder) = shared_data("captures") else { return };
    let expected: Value = fs::read_to_string(folder.join("expected.json")).unwrap().parse().unwrap();
    let files = expected["files"].as_object().unwrap().iter().filter(|(name, _)| !name.starts_with("mqtt/"));
    assert_eq!(files.clone().count(), 27);
    for (name, file) in files {
        let csv = succeeds(program("wattmesh").arg("read").arg(folder.join(name)));
        let rows = cells(&csv);
        let telegrams = file.get("telegrams").or(file.get("frames")).and_then(Value::as_array);
        let telegrams = telegrams.map_or(std::slice::from_ref(file), Vec::as_slice);
        for (number, telegram) in telegrams.iter().enumerate() {
            for (key, value) in telegram.as_object().unwrap() {
                let Some((channel, unit)) = channel(key) else { continue };
                let series: Vec<_> = rows.iter().filter(|row| row[1] == channel).collect();
                assert_eq!(series.len(), telegrams.len(), "{name}: {channel}");
                let [_, _, time, read, read_unit] = series[number][..] else { panic!("{name}") };
                let plain =
                    |value: f64, unit: &str| if unit.starts_with('k') { 1000.0 * value } else { value };
                let (read, value) =
                    (plain(read.parse().unwrap(), read_unit), plain(value.as_f64().unwrap(), unit));
                assert!((read - value).abs() <= 1e-12 * value, "{name}: {channel} is {read}, not {value}");
                assert_eq!(read_unit.to_lowercase().trim_start_matches('k'), unit.trim_start_matches('k'));
                assert_eq!(time, telegram["timestamp_utc"].as_str().unwrap_or(""), "{name}");
            }
        }
        let attached = rows.iter().filter(|row| ["gas", "water", "heat"].contains(&row[1]));
        let attached: Vec<_> =
            attached.map(|row| (row[2], row[3].parse().ok(), row[4].replace('³', "3"))).collect();
        // One with no unit is a placeholder.
        let expected = file["mbus"].as_array().into_iter().flatten().filter_map(|meter| {
            Some((
                meter["timestamp_utc"].as_str()?,
                meter["value"].as_f64(),
                meter["unit"].as_str()?.to_owned(),
            ))
        });
        assert_eq!(attached, expected.collect::<Vec<_>>(), "{name}");
    }
}

#[test]
fn noise_and_an_unplugged_cable_cost_no_whole_telegram_and_raise_one_alert() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let other = "{ kind = 'p1', meter = 'shop', port = 'other', offline_after = '10m' }";
    mesh.agent.configure(&format!("source = [{P1_ON_CABLE}, {other}]"));
    // Impatient enough to call the flat silent while its cable is out.
    mesh.aggregator.configure("stage = [{ kind = 'silence', meter = 'flat', after = '5s' }]");
    let cable = Cable::plug(&mesh.path("port"));
    mesh.start();
    until_equal("the port to be opened", FAST, || cable.baud());
    let (shop, start) = (plug(&mesh, "other"), ago(100));
    let telegram = |second: u8| p1_telegram(start + Duration::from_secs(second.into()), second.into(), "");

    let marked = String::from_utf8(telegram(3)).unwrap().replace("1.7.0", "1!7.0");
    for part in [
        &telegram(0)[30..],
        &telegram(1),
        b"\xff\0/!\n!",
        &telegram(2)[..50],
        marked.as_bytes(),
        &telegram(4),
    ] {
        part.chunks(7).for_each(|bytes| cable.send(FAST, bytes));
    }
    until_equal("two readings", 2, || mesh.stored());
    assert_eq!(["cut", "checksum"].map(|reason| mesh.agent.dropped("telegrams", reason)), [1, 1]);

    drop(cable);
    let alert = subscriber.wait_for(OFFLINE).json();
    let cause = format!("cannot open {}: there is no such port", mesh.path("port").display());
    assert!(alert["message"].as_str().unwrap().starts_with(&format!("flat is offline: {cause}")), "{alert}");
    shop.send(FAST, &telegram(50));
    until_equal("the other source's reading", 3, || mesh.stored());

    let cable = plug(&mesh, "port");
    (60..64).for_each(|second| cable.send(FAST, &telegram(second)));
    until_equal("all readings", 7, || mesh.stored());
    assert_only_one_alert(&subscriber);
    assert_eq!(mesh.alerts("silent", &[]), [""; 0]);
    let values: Vec<_> = mesh.query(&["--meter", "flat"]).iter().map(|it| f64::from_bits(it.bits)).collect();
    assert_eq!(values, [1.0, 4.0, 60.0, 61.0, 62.0, 63.0]);
}

#[test]
fn a_silent_port_is_one_alert_of_an_agent_alone_across_a_crash() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    mesh.cut_agent_loose();
    mesh.agent
        .configure(&format!("source = [{P1_ON_CABLE}]\nstage = [{{ kind = 'silence', after = '20s' }}]"));
    let cable = Cable::plug(&mesh.path("port"));
    mesh.agent.start();
    until_equal("the port to be opened", FAST, || cable.baud());
    cable.send(FAST, &p1_telegram(ago(200), 1.0, ""));
    let alert = subscriber.wait_for(OFFLINE).json();
    assert!(alert["message"].as_str().unwrap().contains("is open but silent"), "{alert}");

    mesh.agent.kill();
    drop(cable);
    mesh.agent.start();
    until_equal("a device that is down", 1, || mesh.agent.metric("devices_down"));
    let cable = plug(&mesh, "port");
    (0..3).rev().for_each(|age| cable.send(FAST, &p1_telegram(ago(age), 1.0, "")));
    until_equal("three readings", 3, || mesh.agent.metric("readings_read_total"));
    assert!(
        assert_only_one_alert(&subscriber)["message"].as_str().unwrap().starts_with("flat is back after")
    );
}

#[test]
fn a_frozen_clock_over_tcp_loses_nothing_and_gas_comes_once() {
    let (mut mesh, reader) = (Mesh::init(), TcpListener::bind("127.0.0.1:0").unwrap());
    mesh.agent.configure(&format!(
        "source = [{{ kind = 'p1', meter = 'flat', address = '{}' }}]",
        reader.local_addr().unwrap()
    ));
    let before = ago(0).to_string();
    mesh.start();
    let gas = "0-1:24.2.1(000101010000W)(00001.500*m3)\r\n";
    for (power, stored) in [(1.0, 2), (2.0, 3), (3.0, 4)] {
        // The reader hangs up each time.
        reader
            .accept()
            .unwrap()
            .0
            .write_all(&p1_telegram("2000-01-01T00:00:00Z".parse().unwrap(), power, gas))
            .unwrap();
        until_equal("the readings", stored, || mesh.stored());
    }
    let csv = mesh.run(&["query", "--flags"]);
    let rows = cells(&csv);
    assert!(rows.iter().all(|row| row[2][..19] >= before[..19] && row[5] == "restamped"), "{csv}");
    let values: Vec<_> = rows.iter().map(|row| (row[1], row[3])).collect();
    assert_eq!(values, [("gas", "1.5"), ("power", "1"), ("power", "2"), ("power", "3")]);
}

#[test]
fn a_live_source_pushes_old_readings_out_of_a_full_spool_and_is_not_reloaded() {
    let (mut mesh, reader) = (Mesh::init(), TcpListener::bind("127.0.0.1:0").unwrap());
    let source = format!("source = [{{ kind = 'p1', address = '{}' }}]", reader.local_addr().unwrap());
    mesh.agent.configure(&format!("{source}\nspool.max_size = '64 KB'\nbatch.interval = '1ms'"));
    mesh.agent.start();
    let (mut line, mut sent) = (reader.accept().unwrap().0, 0);
    let meters =
        (1..=100).map(|bus| format!("0-{bus}:24.2.1(000101010000W)(NUMBER*m3)\r\n")).collect::<String>();
    until("dropped readings", || {
        sent += 1;
        line.write_all(&p1_telegram(ago(0), 1.0, &meters.replace("NUMBER", &sent.to_string()))).unwrap();
        mesh.agent.dropped("readings", "spool_full") > 0
    });
    until_equal("all to be read", 101 * sent, || mesh.agent.metric("readings_read_total"));

    mesh.agent.configure(&source.replace("p1", "sml"));
    mesh.agent.process().signal(Signal::HUP);
    mesh.agent.process().wait_for_log("a change to a live source needs a restart");
}

#[test]
fn the_agent_finds_an_old_meters_speed() {
    let mut mesh = Mesh::init();
    mesh.agent.configure("source = [{ kind = 'p1', port = 'port' }]");
    let cable = Cable::plug(&mesh.path("port"));
    mesh.agent.start();
    until("a reading", || {
        cable.send(9600, &with_parity(OLD));
        mesh.agent.metric("readings_read_total") > 0
    });
}

/// Runs the probe while the meter repeats itself. Returns its log and its output, if it succeeds.
fn probe(mesh: &Mesh, baud: u32, telegram: &[u8], arguments: &[&str]) -> (String, Option<String>) {
    let cable = Cable::plug(&mesh.path("port"));
    let mut probe = Process::spawn(mesh.cli(&["probe", "./port", "--wait", "3s"]).args(arguments));
    until("the probe's answer", || {
        if cable.baud() == FAST || cable.baud() == baud {
            cable.send(baud, telegram);
        }
        probe.log().to_lowercase().contains("found")
    });
    let is_found = probe.wait().success();
    (probe.log(), is_found.then(|| probe.output()))
}

#[test]
fn the_probe_tells_p1_from_sml_and_prints_settings_that_work() {
    let Some(sml) = shared_data("captures/sml/ITRON_OpenWay-3.HZ_with_PIN.bin") else { return };
    for (baud, telegram, found, power) in [
        (FAST, p1_telegram(ago(0), 1.25, ""), "DSMR 5.0 meter ABC5\\test at 115200 baud, 8N1", "1.25 kW"),
        (9600, with_parity(OLD), "P1 meter KMP5 ABC at 9600 baud, 7E1", "0.68 kW"),
        (9600, fs::read(sml).unwrap(), "SML meter by ITR at 9600 baud, 8N1", "542 W"),
    ] {
        let mut mesh = Mesh::init();
        let (log, toml) = probe(&mesh, baud, &telegram, &[]);
        assert!(log.contains(found) && log.contains(power), "{log}");
        mesh.agent.configure(&toml.unwrap());
        let cable = Cable::plug(&mesh.path("port"));
        mesh.agent.start();
        until("a reading", || {
            cable.send(baud, &telegram);
            mesh.agent.metric("readings_read_total") > 0
        });
    }
}

#[test]
fn the_probe_sets_up_a_household_from_cable_to_home_assistant() {
    let Some(broker) = Broker::running() else { return };
    let mut mesh = Mesh::init();
    let (_, toml) = probe(&mesh, FAST, &p1_telegram(ago(0), 1.25, ""), &["--mqtt", &broker.url()]);
    fs::write(&mesh.agent.config, toml.unwrap()).unwrap();
    mesh.agent.configure("state_dir = 'state'");
    let (subscriber, cable) = (broker.subscribe(), Cable::plug(&mesh.path("port")));
    mesh.agent.start();
    until_equal("the port to be opened", FAST, || cable.baud());
    cable.send(FAST, &p1_telegram(ago(0), 1.25, ""));
    until("the power", || {
        subscriber
            .heard_on("wattmesh/meters/home/home/state")
            .iter()
            .any(|state| state.json()["power"] == 1250.0)
    });
}

#[test]
fn a_key_is_asked_for_and_used_and_never_shown() {
    const KEY: &str = "000102030405060708090A0B0C0D0E0F";
    // `OLD`, by Python's `cryptography`.
    let frame = "db08534147313233343538300000010252b39f1ffacd8ab67a4ba7897b1e4c63025284\
                 c0a2140abddb8b0ae56fcd198c399777f40f6fc3b5c06b181aba5cfd92bb226f";
    let frame: Vec<u8> =
        (0..frame.len()).step_by(2).map(|at| u8::from_str_radix(&frame[at..at + 2], 16).unwrap()).collect();
    let mut mesh = Mesh::init();
    let (log, toml) = probe(&mesh, FAST, &frame, &[]);
    assert!(toml.is_none() && log.contains("--key-file"), "{log}");

    fs::write(mesh.path("p1.key"), &KEY[1..]).unwrap();
    let source = "source = [{ kind = 'p1', port = 'port', key_file = 'p1.key' }]";
    settings::assert_refused(&mesh.agent, source, "32 hexadecimal digits");
    mesh.agent.configure(source);
    for (key, sign) in [(KEY.replace('A', "B"), "does not decrypt"), (KEY.into(), "reading the P1 meter")] {
        fs::write(mesh.path("p1.key"), &key).unwrap();
        mesh.agent.start();
        let cable = plug(&mesh, "port");
        cable.send(FAST, &frame);
        mesh.agent.process().wait_for_log(sign);
        assert!(!mesh.agent.process().log().contains(&KEY[..12]));
        mesh.agent.stop();
    }
}
