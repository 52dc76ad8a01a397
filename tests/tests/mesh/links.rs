//! Links as they are in the field: no UDP, small packets, new addresses, little speed.

use std::time::Instant;

use serde_json::Value;
use wattmesh_tests::{Broker, Detour, Mesh, Meters, until, until_equal};

fn detour(mesh: &Mesh) -> Detour {
    let detour = Detour::to(&mesh.gateway.address());
    mesh.agent.configure(&format!("gateways = ['{}']", detour.address));
    detour
}

/// What the aggregator knows of the first agent.
pub fn contact(mesh: &Mesh) -> Value {
    mesh.run(&["fleet", "agents", "--format", "json"]).parse::<Value>().unwrap()[0].clone()
}

#[test]
fn with_udp_blocked_both_hops_go_over_tcp_and_return_to_quic_when_it_is_back() {
    let mut mesh = Mesh::init();
    let (mut meters, detours) = (mesh.meters(20), [detour(&mesh), Detour::to(&mesh.aggregator.address())]);
    mesh.gateway.configure(&format!("aggregators = ['{}']", detours[1].address));
    detours.iter().for_each(|detour| detour.narrow(0));
    meters.write(3000);
    mesh.start();
    mesh.assert_stores(&meters.written);
    assert_eq!((&contact(&mesh)["transport"], mesh.agent.metric("uplink_over_tcp")), (&"tcp".into(), 1));
    mesh.gateway.process().wait_for_log("over TCP");

    detours.iter().for_each(|detour| detour.narrow(usize::MAX));
    until_equal("QUIC", "quic".into(), || contact(&mesh)["transport"].take());
    mesh.gateway.process().wait_for_log("over QUIC");
    meters.write(10);
    mesh.assert_stores(&meters.written);
}

#[test]
fn over_tcp_a_killed_gateway_is_missed_at_once_and_nothing_is_lost() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(5);
    mesh.agent.configure("transport = 'tcp'");
    mesh.start();
    mesh.assert_stores(&meters.written);
    mesh.gateway.kill();
    mesh.agent.process().wait_for_log("no link");
    meters.write(100);
    mesh.gateway.start();
    mesh.assert_stores(&meters.written);
    assert!(!mesh.agent.process().log().contains("QUIC"));
}

#[test]
fn quic_outlasts_a_new_address_and_packets_of_1200_bytes_and_smaller_ones_go_over_tcp() {
    let mut mesh = Mesh::init();
    let (mut meters, detour) = (mesh.meters(20), detour(&mesh));
    mesh.agent.configure("transport = 'quic'");
    mesh.start();
    mesh.assert_stores(&meters.written);
    detour.move_client();
    meters.write(200);
    mesh.assert_stores(&meters.written);
    assert!(!mesh.agent.process().log().contains("no link"));

    detour.narrow(1200);
    meters.write(500);
    mesh.assert_stores(&meters.written);

    mesh.agent.stop();
    mesh.agent.configure("transport = 'auto'");
    detour.narrow(1100);
    meters.write(200);
    mesh.agent.start();
    mesh.assert_stores(&meters.written);
    assert_eq!(mesh.agent.metric("uplink_over_tcp"), 1);
}

#[test]
fn both_ends_count_an_agents_bytes() {
    let mut mesh = Mesh::init();
    let (meters, detour) = (mesh.meters(50), detour(&mesh));
    mesh.start();
    mesh.assert_stores(&meters.written);
    let passed = detour.udp_bytes();
    assert!(passed > mesh.agent.metric("uplink_frame_bytes_total"));
    let is_near = |counted: usize| (passed * 9 / 10..=detour.udp_bytes() + 3000).contains(&counted);
    until("the agent's count", || is_near(mesh.agent.metric("uplink_bytes_total")));
    until("the gateway's count", || is_near(contact(&mesh)["bytes"].as_u64().unwrap() as usize));
}

/// However much waits to be sent, and however slow the machine: each pause is at least twice the least before it.
#[test]
fn an_agent_that_is_refused_again_and_again_backs_off_in_one_loop() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(10);
    meters.write_spikes(10);
    mesh.aggregator.start();
    mesh.gateway.start();
    mesh.run(&["revoke", "agent", "agent"]);
    let started = Instant::now();
    mesh.agent.start();
    until("six attempts", || {
        meters.write(1);
        let attempts = mesh.gateway.dropped("connections", "refused");
        assert!(attempts as f64 <= 1.0 + (1.0 + started.elapsed().as_secs_f64() / 0.1).log2(), "{attempts}");
        attempts >= 6
    });
    assert!(mesh.agent.metric("uplink_bytes_total") > 6 * 2400);
    assert_eq!(mesh.agent.process().log().matches("no link").count(), 1);
}

#[test]
fn a_live_alert_overtakes_a_backlog_and_still_fires_only_once() {
    let Some(broker) = Broker::running() else { return };
    let (mut mesh, subscriber) = (Mesh::publishing_to(&broker), broker.subscribe());
    let (mut meters, detour) = (Meters::until_now(&mesh.path("meters.csv"), 20, 10_000), detour(&mesh));
    meters.begin_spike();
    mesh.agent.start();
    until_equal("the spool", meters.written.len(), || mesh.agent.metric("spool_readings"));
    detour.slow(40_000);
    mesh.aggregator.start();
    mesh.gateway.start();
    let alert = subscriber.wait_for("wattmesh/alerts/flat-0/power/spike").json();
    assert!(alert["state"] == "firing" && mesh.stored() < meters.written.len());

    detour.slow(0);
    mesh.assert_stores(&meters.written);
    assert_eq!(mesh.alerts("spike", &["--firing"])[0]["revision"], 1);
    meters.write(20);
    subscriber.assert_spikes_once(&meters.spikes);
}
