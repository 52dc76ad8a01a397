//! Meshes of other shapes: two gateways, two agents, a broker on site, and an agent alone.

use wattmesh_tests::{Broker, Mesh, Node, Reading, assert_same, until};

fn fail_over(end: fn(&mut Node)) {
    let mut mesh = Mesh::init();
    let (mut meters, mut spare) = (mesh.meters(4), mesh.enrol_gateway("spare"));
    mesh.agent.configure(&format!("gateways = {:?}", [mesh.gateway.address(), spare.address()]));
    mesh.start();
    spare.start();
    mesh.assert_stores(&meters.written);
    assert_eq!(mesh.status()["agents"]["agent"]["gateway"], "gateway");

    meters.write(500);
    end(&mut mesh.gateway);
    meters.write(500);
    mesh.assert_stores(&meters.written);
    assert_eq!(mesh.status()["agents"]["agent"]["gateway"], "spare");
}

#[test]
fn an_agent_fails_over_when_its_gateway_stops() {
    fail_over(Node::stop);
}

#[test]
fn an_agent_fails_over_when_its_gateway_falls_silent() {
    fail_over(Node::kill);
}

#[test]
fn a_site_hears_its_alerts_while_the_aggregator_is_down_and_each_broker_hears_them_once() {
    let Some((central, site)) = Broker::running().zip(Broker::running()) else { return };
    let (at_centre, on_site, mut mesh) =
        (central.subscribe(), site.subscribe(), Mesh::publishing_to(&central));
    let mut meters = mesh.meters(4);
    mesh.gateway.configure(&format!("mqtt = {{ url = '{}', alerts = true }}", site.url()));
    mesh.gateway.start();
    mesh.agent.start();
    meters.write_spikes(3);
    on_site.assert_spikes_once(&meters.spikes);
    assert!(at_centre.alerts("spike").is_empty());

    mesh.aggregator.start();
    mesh.assert_stores(&meters.written);
    // Any repeat of the earlier ones would come before this one.
    meters.write_spikes(1);
    at_centre.assert_spikes_once(&meters.spikes);
    on_site.assert_spikes_once(&meters.spikes);
}

#[test]
fn an_agent_with_no_gateway_and_no_certificate_publishes_by_itself() {
    let Some(mut broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(4);
    mesh.cut_agent_loose();
    mesh.agent.start();
    meters.write_spikes(2);
    subscriber.wait_for_status("home", "online");
    subscriber.assert_spikes_once(&meters.spikes);

    broker.stop();
    meters.write_spikes(2);
    until("all to be read", || mesh.agent.dropped("readings", "no_gateway") == meters.written.len());
    mesh.agent.kill();
    broker.start();
    mesh.agent.start();
    subscriber.assert_spikes(&meters.spikes);
}

#[test]
fn two_agents_with_one_meter_name_are_kept_apart_and_an_alert_says_so() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let (ours, (mut annex, mut theirs)) = (mesh.meters(2), mesh.enrol_agent("annex", 1));
    mesh.start();
    mesh.assert_stores(&ours.written);

    // Who has the name must outlive a crash.
    mesh.tiers().into_iter().for_each(Node::kill);
    mesh.start();
    theirs.write_spikes(1);
    annex.start();
    let kept_apart = |readings: &[Reading]| -> Vec<_> {
        readings.iter().map(|reading| Reading { meter: "flat-0@annex".into(), ..reading.clone() }).collect()
    };
    mesh.assert_stores(&[ours.written, kept_apart(&theirs.written)].concat());
    assert_same(&mesh.query(&["--meter", "flat-0@annex"]), &kept_apart(&theirs.written));
    subscriber.assert_spikes_once(&kept_apart(&theirs.spikes));
    assert_eq!(subscriber.wait_for("wattmesh/alerts/flat-0/name/name_clash").json()["state"], "firing");
    assert_eq!(mesh.alerts("name_clash", &[]).len(), 1);
}
