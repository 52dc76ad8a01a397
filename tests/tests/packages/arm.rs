//! The ARM packages, emulated, with this machine's gateway and aggregator.

use std::fs;

use wattmesh_tests::{
    Mesh, Process, Reading, assert_same, installed, program, readings, shared_data, succeeds, until,
};

use crate::{package, unpack};

const ZONE: &str = "America/New_York";

fn by_series(mut readings: Vec<Reading>) -> Vec<Reading> {
    // As text, a time with milliseconds would come before the whole second.
    let time = |reading: &Reading| reading.time.parse::<jiff::Timestamp>().unwrap();
    readings.sort_by_cached_key(|reading| (reading.meter.clone(), reading.channel.clone(), time(reading)));
    readings
}

fn delivers_real_readings(arch: &str, emulator: &str, libraries: &str) {
    let Some((data, mut agent)) = shared_data("").zip(installed(emulator)) else { return };
    let (root, mut mesh) = (unpack(&package("wattmesh-agent", arch)), Mesh::init());
    let control = fs::read_to_string(root.path().join("DEBIAN/control")).unwrap();
    assert!(control.contains("Depends: libc6 (>= 2.") && control.contains(", libgcc-s1 (>= "), "{control}");
    let files = ["umass/Apt1_2015.csv", "umass/Apt2_2015.csv", "captures/p1/nl_dsmr5_serial_stream.p1"];
    // Times that 32 bits of seconds cannot hold.
    fs::write(mesh.path("late.csv"), "time,kw\n2040-01-01T00:00:00Z,0.1\n2110-01-01T00:00:00Z,0.2\n")
        .unwrap();
    let (mut sources, mut expected) = (String::new(), Vec::new());
    for file in files.map(|file| data.join(file)).into_iter().chain([mesh.path("late.csv")]) {
        let (path, zone) = (file.to_str().unwrap(), file.extension().unwrap() == "csv");
        let zone = if zone { ZONE } else { "Europe/Amsterdam" };
        sources += &format!("[[source]]\nkind = 'file'\npath = '{path}'\ntimezone = '{zone}'\n");
        expected.extend(readings(&mesh.run(&["read", "--timezone", zone, path])));
    }
    mesh.agent.configure(&sources);
    agent.args(["-L", libraries]).arg(root.path().join("usr/bin/wattmesh-agent"));
    agent.arg("--config").arg(&mesh.agent.config);

    // All of it goes through the spool and a restart.
    let mut first = Process::spawn(&mut agent);
    first.wait_for_log("is ready");
    until("all readings in the spool", || mesh.agent.metric("spool_readings") == expected.len());
    first.stop();
    mesh.aggregator.start();
    mesh.gateway.start();
    let mut second = Process::spawn(&mut agent);
    second.wait_for_log("is ready");
    until("an empty spool", || mesh.stored() >= expected.len() && mesh.agent.metric("spool_readings") == 0);
    second.stop();
    assert!(expected.len() > 100_000);
    assert_same(&by_series(mesh.query(&[])), &by_series(expected));
    assert!(!mesh.alerts("spike", &[]).is_empty());
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn the_arm64_agent_delivers_real_readings_bit_for_bit() {
    delivers_real_readings("arm64", "qemu-aarch64", "/usr/aarch64-linux-gnu");
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn the_arm64_command_finds_the_same_alerts() {
    let Some((file, mut emulated)) = shared_data("umass/Apt1_2015.csv").zip(installed("qemu-aarch64")) else {
        return;
    };
    let (root, arguments) =
        (unpack(&package("wattmesh", "arm64")), ["detect", "--format", "jsonl", "--timezone", ZONE]);
    emulated.args(["-L", "/usr/aarch64-linux-gnu"]).arg(root.path().join("usr/bin/wattmesh"));
    let alerts = succeeds(emulated.args(arguments).arg(&file));
    assert!(!alerts.is_empty());
    assert_eq!(alerts, succeeds(program("wattmesh").args(arguments).arg(&file)));
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn the_armhf_agent_delivers_real_readings_bit_for_bit() {
    delivers_real_readings("armhf", "qemu-arm", "/usr/arm-linux-gnueabihf");
}
