//! A disk that is full, read-only or failing.

use rustix::fs::{CWD, Mode, mkfifoat};
use wattmesh_tests::{
    Broker, Mesh, Meters, Reading, Signal, Subscriber, assert_same, readings, until, until_equal,
};

use super::card::Card;

const FAULT: &str = "wattmesh/alerts/agent/disk/disk_fault";
const FAULT_AT_HOME: &str = "wattmesh/alerts/home/disk/disk_fault";

#[track_caller]
fn assert_fault(subscriber: &Subscriber, topic: &str, causes: &[&str]) {
    let message = subscriber.wait_for(topic).json()["message"].to_string();
    assert!(causes.iter().any(|cause| message.contains(cause)), "{message}");
}

fn piped(mesh: &Mesh, more: &str) {
    mkfifoat(CWD, mesh.path("live"), Mode::RWXU).unwrap();
    mesh.agent.configure(&format!("source = [{{ kind = 'pipe', path = 'live' }}, {more}]"));
}

#[test]
fn a_full_disk_stops_no_reading_or_alert_and_a_kill_meanwhile_repeats_none() {
    let Some((broker, card)) = Broker::running().zip(Card::tmpfs()) else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(4);
    card.give_to(&mesh.agent);
    // So that what is delivered is soon forgotten.
    mesh.agent.configure("spool.max_size = '64 KB'");
    mesh.start();
    mesh.assert_stores(&meters.written);

    card.fill("card");
    meters.write_spikes(1);
    assert_fault(&subscriber, FAULT, &["full", "No space"]);
    subscriber.assert_spikes(&meters.spikes);
    for _ in 0..3 {
        meters.write(1000);
        mesh.assert_stores(&meters.written);
        // Some are stored and not yet acknowledged.
        let relayed = mesh.gateway.metric("readings_relayed_total");
        mesh.aggregator.process().signal(Signal::STOP);
        meters.write_spikes(1);
        until("readings past the gateway", || mesh.gateway.metric("readings_relayed_total") > relayed);
        mesh.agent.kill();
        mesh.aggregator.process().signal(Signal::CONT);
        card.fill("card");
        mesh.agent.start();
    }
    mesh.assert_stores(&meters.written);
    assert_eq!((mesh.agent.metric("disk_fault"), mesh.agent.dropped("readings", "damaged")), (1, 0));

    card.free("card");
    assert!(subscriber.assert_episode(FAULT)["message"].to_string().contains("works again"));
    mesh.agent.kill();
    meters.write(10);
    mesh.agent.start();
    mesh.assert_stores(&meters.written);
    subscriber.assert_spikes(&meters.spikes);
    assert_eq!((mesh.agent.metric("disk_fault"), mesh.agent.dropped("readings", "damaged")), (0, 0));
}

#[test]
fn with_no_disk_and_no_uplink_a_file_waits_a_pipe_drops_and_counts_and_the_site_still_hears() {
    let Some((site, card)) = Broker::running().zip(Card::tmpfs()) else { return };
    let (subscriber, mut mesh) = (site.subscribe(), Mesh::init());
    mesh.gateway.configure(&format!("mqtt = {{ url = '{}', alerts = true }}", site.url()));
    card.give_to(&mesh.agent);
    card.fill("card");
    piped(&mesh, "{ kind = 'file', path = 'old.csv' }");
    mesh.agent.configure("spool.max_size = '64 KB'");
    mesh.gateway.start();
    mesh.agent.start();
    assert_fault(&subscriber, FAULT, &["full"]);

    let mut live = Meters::new(&mesh.path("live"), 2);
    live.write(12_000);
    live.write_spikes(1);
    subscriber.assert_spikes(&live.spikes);
    until("its escalation", || subscriber.alerts("disk_fault").iter().any(|it| it["severity"] == "critical"));
    let lines: String = (0..50).map(|minute| format!("old,2020-01-01 00:{minute:02},1\n")).collect();
    std::fs::write(mesh.path("old.csv"), format!("meter,time,kw\n{lines}")).unwrap();
    let dropped = || mesh.agent.dropped("readings", "spool_full");
    until_equal("each reading", live.written.len(), || mesh.agent.metric("spool_readings") + dropped());
    let (dropped, bytes) = (dropped(), mesh.agent.metric("spool_bytes"));
    assert!(dropped > 0 && bytes < 64_000 + 140_000, "{dropped} were dropped, and it holds {bytes} bytes");

    mesh.aggregator.start();
    let kept = &live.written[..live.written.len() - dropped];
    until_equal("the rest", kept.len() + 50, || mesh.stored());
    assert_same(&mesh.query(&[]).into_iter().filter(|it| it.meter != "old").collect::<Vec<_>>(), kept);
    card.free("card");
    subscriber.assert_episode(FAULT);
    until_equal("the aggregator's alert", vec![true], || {
        mesh.alerts("disk_fault", &[]).iter().map(|alert| alert["state"] == "resolved").collect()
    });
}

#[test]
fn the_spool_leaves_its_reserve_and_takes_to_the_disk_again_once_it_has_drained() {
    const RESERVE: u64 = 8 << 20;
    let Some(card) = Card::tmpfs() else { return };
    let mut mesh = Mesh::init();
    card.give_to(&mesh.agent);
    // Each batch carries its series' labels, so few readings take much room.
    let labels = super::budgets::heavy_labels();
    mesh.agent.configure(&format!(
        "spool = {{ reserve = {RESERVE}, max_size = '5 MB' }}
        source = [{{ kind = 'file', path = 'meters.csv', labels = {labels} }}]"
    ));
    let mut meters = mesh.meters(50);
    mesh.aggregator.start();
    mesh.agent.start();
    until("the reserve", || {
        meters.write(1);
        mesh.agent.metric("disk_fault") == 1
    });
    assert!((RESERVE - 8192..RESERVE + (1 << 20)).contains(&card.free_bytes()), "{}", card.free_bytes());

    mesh.gateway.start();
    mesh.assert_stores(&meters.written);
    until_equal("the disk to be used again", 0, || mesh.agent.metric("disk_fault"));
}

#[test]
fn an_agent_alone_starts_on_a_read_only_disk_alerts_and_takes_to_it_when_it_can() {
    let Some((broker, card)) = Broker::running().zip(Card::tmpfs()) else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(2);
    mesh.cut_agent_loose();
    card.give_to(&mesh.agent);
    card.remount("ro");
    mesh.agent.start();
    assert_fault(&subscriber, FAULT_AT_HOME, &["read-only"]);
    meters.write_spikes(1);
    subscriber.assert_spikes(&meters.spikes);

    card.remount("rw");
    subscriber.assert_episode(FAULT_AT_HOME);
    mesh.agent.kill();
    mesh.agent.start();
    let before = meters.written.len();
    meters.write_spikes(1);
    subscriber.assert_spikes(&meters.spikes);
    until_equal("only the new lines", meters.written.len() - before, || {
        mesh.agent.metric("readings_read_total")
    });
}

#[test]
fn the_alert_of_a_read_only_disk_resolves_after_the_restart_that_cures_it() {
    let Some((broker, card)) = Broker::running().zip(Card::tmpfs()) else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    mesh.cut_agent_loose();
    card.give_to(&mesh.agent);
    card.remount("ro");
    mesh.agent.start();
    subscriber.wait_for(FAULT_AT_HOME);
    mesh.agent.stop();
    card.remount("rw");
    mesh.agent.start();
    subscriber.assert_episode(FAULT_AT_HOME);
}

#[test]
fn a_kill_on_a_disk_that_turned_read_only_loses_no_line_and_its_repeats_are_flagged() {
    let Some(card) = Card::tmpfs() else { return };
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    card.give_to(&mesh.agent);
    mesh.start();
    mesh.assert_stores(&meters.written);
    let saved = meters.written.len();
    // The agent must first let go of its files.
    card.fill("card");
    meters.write(1);
    mesh.assert_stores(&meters.written);
    until("its alert", || !mesh.alerts("disk_fault", &[]).is_empty());
    card.remount("ro");
    meters.write(50);
    mesh.assert_stores(&meters.written);

    mesh.agent.kill();
    mesh.agent.start();
    until_equal("the repeats", 2 * meters.written.len() - saved - 2, || mesh.stored());
    let stored = readings(&mesh.run(&["query", "--flags"]));
    let first = stored.into_iter().filter(|reading| !reading.flags.contains("repeated"));
    assert_same(&first.map(|it| Reading { flags: String::new(), ..it }).collect::<Vec<_>>(), &meters.written);
}

#[test]
fn a_device_whose_writes_fail_costs_no_reading() {
    let Some((broker, card)) = Broker::running().zip(Card::ext4()) else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    card.give_to(&mesh.agent);
    piped(&mesh, "");
    mesh.start();
    let mut meters = Meters::new(&mesh.path("live"), 4);
    mesh.assert_stores(&meters.written);

    mesh.gateway.stop();
    card.fill("medium");
    until("a write to fail", || {
        meters.write(50);
        mesh.agent.metric("disk_fault") == 1
    });
    meters.write_spikes(1);
    card.free("medium");
    until_equal("the disk to be used again", (0, meters.written.len()), || {
        (mesh.agent.metric("disk_fault"), mesh.agent.metric("readings_read_total"))
    });
    mesh.agent.kill();
    mesh.gateway.start();
    mesh.agent.start();
    mesh.assert_stores(&meters.written);
    assert_fault(&subscriber, FAULT, &["os error"]);
    // Such a device may take a write now and then, so there can be more than one episode.
    until_equal("the alert's end", Vec::new(), || broker.retained(FAULT));
}

#[test]
fn an_aggregator_with_a_full_disk_acknowledges_nothing_that_it_has_not_stored() {
    let Some(card) = Card::tmpfs() else { return };
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(4);
    let mut aggregator = card.run(&mesh.aggregator);
    mesh.gateway.start();
    mesh.agent.start();
    mesh.assert_stores(&meters.written);
    card.fill("card");
    meters.write(2000);
    assert!(!aggregator.wait().success());
    until("readings that wait", || mesh.agent.metric("spool_readings") > 0);

    card.free("card");
    let _restarted = card.run(&mesh.aggregator);
    until_equal("all to be acknowledged", meters.written.len(), || {
        mesh.agent.metric("readings_acknowledged_total")
    });
    mesh.assert_stores(&meters.written);
}
