//! `wattmesh-aggregator probe`, as real processes with the settings that `wattmesh init` writes.

use std::process::Command;

use wattmesh_tests::{Mesh, Ports, Process, fails, program, succeeds};

pub fn probe(mesh: &Mesh, side: &str, address: &str, transport: &str) -> Command {
    let mut command = program("wattmesh-aggregator");
    command.arg("probe").arg("--config").arg(&mesh.aggregator.config);
    command.args([side, address, "--transport", transport]);
    command
}

pub fn listening(mesh: &Mesh, address: &str, transport: &str) -> Process {
    let mut listener = Process::spawn(&mut probe(mesh, "--listen", address, transport));
    listener.wait_for_log("waiting for a probe");
    listener
}

/// Both sides report, and end cleanly.
pub fn complete(mesh: &Mesh, mut listener: Process, address: &str, transport: &str) {
    let report = succeeds(&mut probe(mesh, "--connect", address, transport));
    assert!(listener.wait().success());
    let figure = |report: &str, name| {
        let line = report.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    for report in [&report, &listener.output()] {
        assert!(report.contains(transport) && figure(report, "throughput") > 0.0, "{report}");
        assert_eq!(figure(report, "verified"), 16.0);
    }
    assert!(figure(&report, "latency") > 0.0, "{report}");
}

#[test]
fn a_probe_outwaits_a_stranger_and_works_beside_its_running_aggregator() {
    let (mut mesh, foreign, ports) = (Mesh::init(), Mesh::init(), Ports::claim());
    mesh.aggregator.start();
    let address = ports.address(0);
    let listener = listening(&mesh, &address, "quic");
    let log = fails(&mut probe(&foreign, "--connect", &address, "quic"));
    assert!(log.contains("invalid peer certificate"), "{log}");
    complete(&mesh, listener, &address, "quic");
}

#[test]
fn a_probe_says_why_it_cannot_run() {
    let (mesh, ports) = (Mesh::init(), Ports::claim());
    for side in ["--listen", "--connect"] {
        let log = fails(&mut probe(&mesh, side, &ports.address(0), "rdma"));
        assert!(log.contains("no RDMA"), "{log}");
    }
    let mut mistaken = Process::spawn(&mut probe(&mesh, "--listen", &ports.address(0), "auto"));
    assert_eq!(mistaken.wait().code(), Some(2));
    assert!(mistaken.log().contains("rdma or quic"));
    assert!(succeeds(program("wattmesh-aggregator").arg("--help")).contains("probe --config"));
}
