//! A full spool: a file waits, and a live source drops its oldest readings and says so.

use rustix::fs::{CWD, Mode, mkfifoat};
use wattmesh_tests::{Broker, Mesh, Meters, until, until_equal};

const MAX_BYTES: usize = 64_000;

/// Waits until each reading is either queued, within the cap, or dropped. Returns how many were dropped.
fn wait_for_shedding(mesh: &Mesh, read: usize) -> usize {
    let dropped = || mesh.agent.dropped("readings", "spool_full");
    until("every reading to be accounted for", || {
        mesh.agent.metric("spool_readings") + dropped() == read
            && mesh.agent.metric("spool_bytes") <= MAX_BYTES
    });
    dropped()
}

#[test]
fn a_file_waits_for_room_and_loses_nothing() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(4);
    meters.write(12_000);
    mesh.agent.configure(&format!("spool.max_size = {MAX_BYTES}"));
    mesh.aggregator.start();
    mesh.agent.start();
    mesh.agent.process().wait_for_log("the spool is full");
    assert!(mesh.agent.metric("readings_read_total") < meters.written.len());

    mesh.gateway.start();
    mesh.assert_stores(&meters.written);
    assert_eq!(mesh.agent.dropped("readings", "spool_full"), 0);
}

#[test]
fn a_pipe_drops_its_oldest_readings_counts_each_and_keeps_their_alerts() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    mkfifoat(CWD, mesh.path("live"), Mode::RWXU).unwrap();
    mesh.agent
        .configure(&format!("spool.max_size = {MAX_BYTES}\nsource = [{{ kind = 'pipe', path = 'live' }}]"));
    mesh.aggregator.start();
    mesh.agent.start();
    let mut meters = Meters::new(&mesh.path("live"), 2);
    meters.write_spikes(1);
    meters.write(12_000);
    let read = meters.written.len();
    let dropped = wait_for_shedding(&mesh, read);
    assert!((1..read).contains(&dropped));

    mesh.gateway.start();
    let alert = subscriber.assert_episode("wattmesh/alerts/agent/spool/spool_full");
    assert!(alert["meter"].is_null() && alert["subject"] == "agent", "{alert}");
    mesh.assert_stores(&meters.written[dropped..]);
    assert_eq!(mesh.agent.metric("readings_read_total"), read);
    // The spike's readings are gone, and of its alert only the latest revision was kept.
    let spike = subscriber.wait_for("wattmesh/alerts/flat-0/power/spike").json();
    assert!(spike["start"] == meters.spikes[0].time && spike["state"] == "resolved", "{spike}");
}

#[test]
fn alerts_that_a_full_spool_cannot_keep_are_counted() {
    const ALERTS: usize = 300;
    let mut mesh = Mesh::init();
    let line =
        |minute, meter| format!("m{meter},2024-01-01 00:{minute:02},{}\n", if minute == 40 { 10 } else { 1 });
    let storm: String =
        (0..50).flat_map(|minute| (0..ALERTS).map(move |meter| line(minute, meter))).collect();
    std::fs::write(mesh.path("storm.csv"), format!("meter,time,kw\n{storm}")).unwrap();
    mkfifoat(CWD, mesh.path("live"), Mode::RWXU).unwrap();
    let sources = "source = [{ kind = 'file', path = 'storm.csv' }, { kind = 'pipe', path = 'live' }]";
    mesh.agent.configure(&format!("spool.max_size = {MAX_BYTES}\n{sources}"));
    mesh.aggregator.start();
    mesh.agent.start();
    until("the storm to be read", || mesh.agent.metric("readings_read_total") == 50 * ALERTS);
    let mut meters = Meters::new(&mesh.path("live"), 1);
    meters.write(5000);
    wait_for_shedding(&mesh, 50 * ALERTS + meters.written.len());

    mesh.gateway.start();
    until("an empty spool", || mesh.agent.metric("spool_readings") == 0);
    let dropped = mesh.agent.dropped("alerts", "spool_full");
    assert!((1..ALERTS).contains(&dropped));
    until_equal("the other alerts", ALERTS - dropped, || mesh.alerts("spike", &[]).len());
}

#[test]
fn sigterm_saves_live_readings_that_no_batch_holds_yet() {
    let mut mesh = Mesh::init();
    mkfifoat(CWD, mesh.path("live"), Mode::RWXU).unwrap();
    mesh.agent.configure("batch.interval = '1d'\nsource = [{ kind = 'pipe', path = 'live' }]");
    mesh.agent.start();
    let mut meters = Meters::new(&mesh.path("live"), 2);
    // Its report shows that the lines before it have been taken from the pipe.
    meters.write_text("flat-0,never,1\n");
    mesh.agent.process().wait_for_log("never");
    mesh.agent.stop();

    mesh.start();
    mesh.assert_stores(&meters.written);
}
