//! What the wall clock finds: silent meters, and agents and gateways that are out of reach.

use std::fs::File;
use std::io::Write;

use jiff::Timestamp;
use serde_json::json;
use wattmesh_tests::{Broker, Mesh, Signal, fails, until, until_equal};

const QUICK_OFFLINE: &str = "liveness.offline_after = '1s'";
const QUICK_SILENCE: &str = "stage = [{ kind = 'silence', after = '300ms' }]";
const PUMP_SILENT: &str = "wattmesh/alerts/pump/power/silent";

fn time(step: i64) -> Timestamp {
    Timestamp::from_millisecond(1_704_067_200_000 + 100 * step).unwrap()
}

/// Ten readings a second, by their own times.
fn lines(meter: &str, steps: std::ops::Range<i64>) -> String {
    steps.map(|step| format!("{meter},{},1\n", time(step))).collect()
}

fn write(mesh: &Mesh, lines: &str) {
    let mut file = File::options().append(true).create(true).open(mesh.path("meters.csv")).unwrap();
    let header = if file.metadata().unwrap().len() == 0 { "meter,time,kw\n" } else { "" };
    file.write_all([header, lines].concat().as_bytes()).unwrap();
}

/// A mesh, or its agent alone, that is quick to call a meter silent.
fn impatient(broker: &Broker, is_alone: bool) -> Mesh {
    let mesh = Mesh::publishing_to(broker);
    if is_alone {
        mesh.cut_agent_loose();
    }
    if is_alone { &mesh.agent } else { &mesh.aggregator }.configure(QUICK_SILENCE);
    mesh
}

#[test]
fn a_silent_meter_is_one_alert_that_outlives_a_crash_and_resolves_on_its_return() {
    for is_alone in [false, true] {
        let Some(broker) = Broker::running() else { return };
        let (subscriber, mut mesh) = (broker.subscribe(), impatient(&broker, is_alone));
        write(&mesh, &lines("pump", 0..50));
        mesh.start();
        subscriber.wait_for(PUMP_SILENT);

        mesh.tiers().into_iter().for_each(|node| node.kill());
        // Only a node that remembers the alert would resolve it, since no reading is missed.
        write(&mesh, &lines("pump", 50..51));
        mesh.start();
        let first = subscriber.heard_on(PUMP_SILENT)[0].json();
        until("its resolution", || {
            subscriber
                .alerts("silent")
                .iter()
                .any(|alert| alert["id"] == first["id"] && alert["end"] == json!(time(50)))
        });
    }
}

#[test]
fn a_backlog_that_is_still_arriving_is_not_a_silent_meter() {
    const OTHERS: i64 = 600_000;
    for is_alone in [false, true] {
        let Some(broker) = Broker::running() else { return };
        let (subscriber, mut mesh) = (broker.subscribe(), impatient(&broker, is_alone));
        write(&mesh, &[lines("pump", 0..50), lines("boiler", 0..OTHERS), lines("pump", 50..100)].concat());
        mesh.start();
        // It does fall silent in the end, after its last reading.
        assert_eq!(subscriber.wait_for(PUMP_SILENT).json()["start"], json!(time(100)));
    }
}

#[test]
fn a_lost_agent_is_one_alert_with_its_meters_and_none_of_them_is_silent() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    // Longer than the agent is up for, and shorter than it takes to miss it.
    mesh.aggregator.configure("liveness.offline_after = '6s'\nstage = [{ kind = 'silence', after = '5s' }]");
    write(&mesh, &[lines("boiler", 0..50), lines("pump", 0..50)].concat());
    mesh.start();
    until_equal("the readings", 100, || mesh.stored());
    mesh.agent.kill();
    let topic = "wattmesh/alerts/agent/agent/offline";
    let alert = subscriber.wait_for(topic).json();
    assert_eq!((&alert["subject"], &alert["meters"]), (&json!("agent"), &json!(["boiler", "pump"])));
    assert_eq!(mesh.status()["agents"]["agent"]["offline"], true);
    assert_eq!(mesh.json_lines(&["alerts"]), [alert]);

    mesh.aggregator.kill();
    mesh.aggregator.start();
    mesh.agent.start();
    subscriber.assert_episode(topic);
}

#[test]
fn a_lost_gateway_is_one_alert_that_covers_the_agents_that_did_not_fail_over() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let (mut spare, (mut annex, _), (mut shed, _)) =
        (mesh.enrol_gateway("spare"), mesh.enrol_agent("annex", 2), mesh.enrol_agent("shed", 0));
    write(&mesh, &lines("pump", 0..50));
    mesh.agent.configure(&format!("gateways = {:?}", [mesh.gateway.address(), spare.address()]));
    mesh.aggregator.configure("liveness.offline_after = '4s'");
    mesh.start();
    [&mut spare, &mut annex, &mut shed].into_iter().for_each(|node| node.start());
    until_equal("the readings", 250, || mesh.stored());
    until("the shed", || mesh.status()["agents"]["shed"]["gateway"] == "gateway");

    mesh.gateway.stop();
    let topic = "wattmesh/alerts/gateway/gateway/offline";
    let alert = subscriber.wait_for(topic).json();
    assert_eq!(alert["meters"], json!(["flat-0", "flat-1"]));
    assert_eq!(mesh.json_lines(&["alerts"]), [alert]);
    assert_eq!(mesh.status()["agents"]["agent"]["gateway"], "spare");
    mesh.gateway.start();
    subscriber.assert_episode(topic);
}

#[test]
fn a_gateway_that_dies_without_a_word_is_not_blamed_on_its_agent() {
    let mut mesh = Mesh::init();
    mesh.aggregator.configure(QUICK_OFFLINE);
    let meters = mesh.meters(1);
    mesh.start();
    mesh.assert_stores(&meters.written);
    mesh.gateway.kill();
    until("an alert", || !mesh.alerts("offline", &["--firing"]).is_empty());
    let subjects: Vec<_> =
        mesh.alerts("offline", &["--firing"]).iter().map(|alert| alert["subject"].clone()).collect();
    assert_eq!(subjects, ["gateway"]);
}

#[test]
fn retiring_a_meter_or_an_agent_resolves_its_alerts_for_good() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), impatient(&broker, false));
    mesh.aggregator.configure(QUICK_OFFLINE);
    write(&mesh, &[lines("boiler", 0..50), lines("pump", 0..50)].concat());
    mesh.start();
    until_equal("two silent meters", 2, || mesh.alerts("silent", &["--firing"]).len());
    mesh.run(&["retire", "meter", "pump"]);
    subscriber.assert_episode(PUMP_SILENT);

    mesh.agent.stop();
    until("the agent to be missed", || mesh.status()["agents"]["agent"]["offline"] == true);
    assert_eq!(mesh.alerts("offline", &["--firing"])[0]["meters"], json!(["boiler"]));
    mesh.run(&["retire", "agent", "agent"]);
    mesh.aggregator.kill();
    mesh.aggregator.start();
    let status = mesh.status();
    assert_eq!(
        [&status["alerts_firing"], &status["agents"], &status["readings"]],
        [&json!(0), &json!({}), &json!(100)]
    );
    assert!(fails(&mut mesh.cli(&["retire", "meter", "nobody"])).contains("404"));
}

#[test]
fn an_agent_alone_retires_the_meters_that_its_settings_name() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), impatient(&broker, true));
    write(&mesh, &lines("pump", 0..50));
    mesh.agent.start();
    subscriber.wait_for(PUMP_SILENT);
    mesh.agent.configure("retired = ['pump']");
    mesh.agent.process().signal(Signal::HUP);
    subscriber.assert_episode(PUMP_SILENT);
}
