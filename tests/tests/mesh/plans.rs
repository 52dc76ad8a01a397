//! An agent's stages: retuned while it runs, remembered across a crash, and counted when they thin.

use std::fs;

use wattmesh_tests::{Broker, Mesh, Signal, assert_same, readings, until_equal};

const DEAF: &str = "stage = [{ kind = 'sigma', k = 10000 }]";

#[test]
fn sighup_retunes_sigma_with_no_gap_and_no_new_warm_up() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(2);
    mesh.agent.configure(DEAF);
    mesh.start();
    meters.write_spikes(1);
    mesh.assert_stores(&meters.written);

    mesh.agent.configure("stage = [{ kind = 'sigma', k = 4 }]");
    meters.write(5);
    mesh.agent.process().signal(Signal::HUP);
    meters.write(5);
    mesh.agent.process().wait_for_log("reloaded");
    meters.write_spikes(1);
    mesh.assert_stores(&meters.written);
    subscriber.assert_spikes_once(&meters.spikes[1..]);
    assert!(!mesh.agent.process().log().contains("no link"));
}

#[test]
fn a_refused_reload_changes_nothing() {
    let mut mesh = Mesh::init();
    let (mut meters, sound) = (mesh.meters(2), fs::read(&mesh.agent.config).unwrap());
    mesh.start();
    for (mistake, cause) in
        [("colour = 1", "unknown field `colour`"), ("state_dir = 'new'", "needs a restart")]
    {
        mesh.agent.configure(&format!("{mistake}\n{DEAF}"));
        mesh.agent.process().signal(Signal::HUP);
        mesh.agent.process().wait_for_log(cause);
        meters.write_spikes(1);
        mesh.assert_stores(&meters.written);
        fs::write(&mesh.agent.config, &sound).unwrap();
    }
    assert_same(&mesh.query(&["--outliers"]), &meters.spikes);
}

#[test]
fn sighup_does_not_end_the_tiers_that_cannot_reload() {
    let mut mesh = Mesh::init();
    let meters = mesh.meters(1);
    for node in [&mut mesh.aggregator, &mut mesh.gateway] {
        node.start();
        node.process().signal(Signal::HUP);
        node.process().wait_for_log("keeping the running settings");
    }
    mesh.agent.start();
    mesh.assert_stores(&meters.written);
}

#[test]
fn sigmas_window_and_its_open_alert_survive_a_kill() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(1);
    mesh.start();
    mesh.assert_stores(&meters.written);

    mesh.agent.kill();
    meters.begin_spike();
    mesh.agent.start();
    subscriber.wait_for("wattmesh/alerts/flat-0/power/spike");

    mesh.agent.kill();
    meters.write(20);
    mesh.agent.start();
    subscriber.assert_spikes_once(&meters.spikes);
}

#[test]
fn deadband_counts_what_it_leaves_out_and_passes_outliers_and_heartbeats() {
    let plan = "stage = [{ kind = 'deadband', band = 100, heartbeat = '30m' }]";
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(1);
    meters.write_spikes(1);
    meters.write(20);
    mesh.agent.configure(plan);
    mesh.start();

    let kept = [0, 30, 60, 90, 100, 130].map(|minute| meters.written[minute].clone());
    assert_eq!(kept[4], meters.spikes[0]);
    until_equal("all to be read", meters.written.len(), || mesh.agent.metric("readings_read_total"));
    mesh.assert_stores(&kept);
    assert_eq!(mesh.agent.dropped("readings", "thinned"), meters.written.len() - kept.len());

    fs::write(mesh.path("plan.toml"), plan).unwrap();
    assert_same(&readings(&mesh.run(&["read", "meters.csv", "--plan", "plan.toml"])), &kept);
}
