//! `doctor` finds each kind of fault, and says what to do.

use std::process::Command;

use wattmesh_tests::{Broker, Detour, Mesh, Node, Process, fake_time};

/// Its lines that are not good, each with the advice below it.
fn faults(mut command: Command) -> Vec<String> {
    let mut process = Process::spawn(&mut command);
    let (is_well, output) = (process.wait().success(), process.output().replace("\n           ", " -> "));
    assert_eq!(is_well, !output.contains("PROBLEM"), "{output}");
    output.lines().filter(|line| line.contains(" -> ")).map(|line| line.trim().into()).collect()
}

fn of(node: &Node) -> Command {
    let mut command = node.command();
    command.arg("doctor");
    command
}

#[track_caller]
fn assert_finds(command: Command, expected: &[[&str; 2]]) {
    let found = faults(command);
    let fits = |(line, words): (&String, &[&str; 2])| words.iter().all(|word| line.contains(word));
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{found:#?}");
}

#[test]
fn a_healthy_mesh_passes_undisturbed_and_each_missing_hop_is_named() {
    let Some(mut broker) = Broker::running() else { return };
    let mut mesh = Mesh::publishing_to(&broker);
    let meters = mesh.meters(2);
    mesh.start();
    mesh.assert_stores(&meters.written);
    assert_finds(mesh.cli(&["doctor"]), &[]);
    assert!(!mesh.agent.process().log().contains("no link"));

    broker.stop();
    mesh.run(&["revoke", "agent", "agent"]);
    let no_broker = ["PROBLEM  broker", "[mqtt]"];
    assert_finds(of(&mesh.agent), &[["revoked", "wattmesh-agent enrol TOKEN"], no_broker]);
    mesh.aggregator.stop();
    mesh.agent.stop();
    std::fs::remove_file(mesh.path("meters.csv")).unwrap();
    assert_finds(
        of(&mesh.agent),
        &[
            ["service", "systemctl"],
            ["nothing at", "meters.csv"],
            ["does not reach one", "wattmesh-gateway doctor"],
            no_broker,
        ],
    );
}

#[test]
fn blocked_udp_a_wrong_clock_a_foreign_certificate_and_wrong_settings_are_found() {
    let Some(fake_time) = fake_time() else { return };
    let (mut mesh, foreign) = (Mesh::init(), Mesh::init());
    let (meters, detour) = (mesh.meters(1), Detour::to(&mesh.gateway.address()));
    mesh.start();
    mesh.assert_stores(&meters.written);
    detour.narrow(0);
    mesh.agent.configure(&format!("gateways = ['{}']", detour.address));
    let mut in_the_future = of(&mesh.agent);
    in_the_future.envs(fake_time).env("FAKETIME", "@2090-06-01 00:00:00");
    assert_finds(
        in_the_future,
        &[["certificate", "expired"], ["only over TCP", "Let UDP"], ["clock: it says 2090", "timedatectl"]],
    );

    let [cert, key] = ["pem", "key"].map(|suffix| foreign.path(&format!("pki/gateway.{suffix}")));
    mesh.gateway.configure(&format!("identity = {{ cert_file = {cert:?}, key_file = {key:?} }}"));
    let found = faults(of(&mesh.gateway));
    assert!(found.len() == 2 && found[0].contains("from the authority in `ca_file`"), "{found:#?}");

    mesh.aggregator.configure("lisen = 1");
    let mut doctor = Process::spawn(&mut of(&mesh.aggregator));
    assert!(!doctor.wait().success() && doctor.output().contains("unknown field `lisen`"));
}
