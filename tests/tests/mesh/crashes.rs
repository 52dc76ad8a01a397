//! A tier dies or stops in mid-stream, and nothing is lost or stored twice.

use wattmesh_tests::{Broker, Mesh, Node, Signal, fails, until};

/// The aggregator is frozen first, so the kill is sure to find readings and alerts on their way.
fn kill_with_readings_in_flight(tier: fn(&mut Mesh) -> &mut Node) {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(12);
    mesh.start();
    meters.write_spikes(3);
    meters.begin_spike();
    mesh.assert_stores(&meters.written);
    let (stored, relayed) = (meters.written.len(), mesh.gateway.metric("readings_relayed_total"));

    mesh.aggregator.process().signal(Signal::STOP);
    meters.write(20);
    meters.write_spikes(4);
    until("readings past the gateway", || mesh.gateway.metric("readings_relayed_total") > relayed);
    assert_eq!(mesh.agent.metric("readings_acknowledged_total"), stored);
    tier(&mut mesh).kill();

    meters.write_spikes(4);
    tier(&mut mesh).start();
    mesh.aggregator.process().signal(Signal::CONT);
    mesh.assert_stores(&meters.written);
    subscriber.assert_spikes(&meters.spikes);
    assert_eq!(broker.retained("wattmesh/alerts/+/+/spike"), []);
}

#[test]
fn the_agent_is_killed_with_readings_in_flight() {
    kill_with_readings_in_flight(|mesh| &mut mesh.agent);
}

#[test]
fn the_gateway_is_killed_with_readings_in_flight() {
    kill_with_readings_in_flight(|mesh| &mut mesh.gateway);
}

#[test]
fn the_aggregator_is_killed_with_readings_in_flight() {
    kill_with_readings_in_flight(|mesh| &mut mesh.aggregator);
}

/// Here nothing is frozen: each tier is ended wherever it happens to be, while the meters keep writing.
fn end_each_tier_while_meters_write(rounds: usize, end: fn(&mut Node)) {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(6 * rounds);
    mesh.start();
    for tier in (0..3).cycle().take(3 * rounds) {
        let before = meters.written.len();
        meters.write_spikes(1);
        until("fresh readings to be stored", || {
            meters.write(10);
            mesh.stored() > before
        });
        meters.begin_spike();
        meters.write(200);
        end(mesh.tiers()[tier]);
        meters.write(10);
        mesh.tiers()[tier].start();
    }
    mesh.assert_stores(&meters.written);
    subscriber.assert_spikes(&meters.spikes);
    assert_eq!(broker.retained("wattmesh/alerts/+/+/spike"), []);
}

#[test]
fn each_tier_is_killed_while_meters_write() {
    end_each_tier_while_meters_write(2, Node::kill);
}

#[test]
fn each_tier_stops_cleanly_on_sigterm_while_meters_write() {
    end_each_tier_while_meters_write(1, Node::stop);
}

#[test]
fn what_a_killed_aggregator_stored_is_not_stored_again_when_it_is_resent() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(4);
    mesh.start();
    mesh.assert_stores(&meters.written);
    // So little was acknowledged that the agent has not yet noted it on disk.
    mesh.tiers().into_iter().for_each(Node::kill);

    meters.write(10);
    mesh.start();
    mesh.assert_stores(&meters.written);
    assert!(mesh.aggregator.dropped("batches", "duplicate") > 0);
}

#[test]
fn a_second_process_cannot_use_the_same_state() {
    let mut mesh = Mesh::init();
    mesh.start();
    for node in [&mesh.agent, &mesh.aggregator] {
        assert!(fails(&mut node.command()).contains("another process is using"));
    }
}
