//! The same files give the same alerts: from `detect`, from a mesh and from an agent alone, crashes or not.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;

use serde_json::Value;
use wattmesh_tests::{Broker, Mesh, Node, Subscriber, faulty_flats, shared_data, until, until_equal};

/// The latest revision of each, by id.
fn latest(revisions: Vec<Value>) -> BTreeMap<String, Value> {
    revisions.into_iter().map(|alert| (alert["id"].to_string(), alert)).collect()
}

#[track_caller]
pub fn assert_same_alerts(found: Vec<Value>, expected: Vec<Value>) {
    let (found, expected) = (latest(found), latest(expected));
    let ids: BTreeSet<_> = found.keys().chain(expected.keys()).collect();
    let pairs = ids.into_iter().map(|id| (found.get(id), expected.get(id)));
    let differences: Vec<_> = pairs.filter(|(found, expected)| found != expected).collect();
    assert!(differences.is_empty() && !expected.is_empty(), "found and expected: {differences:#?}");
}

/// All that the node has published once it has sent the broker all that it has.
pub fn published(node: &Node, broker: &Broker, subscriber: &Subscriber) -> Vec<Value> {
    until_equal("an empty outbox", 0, || node.metric("outbox_findings"));
    broker.publish("wattmesh/end", "end", false);
    subscriber.wait_for("wattmesh/end");
    subscriber.revisions()
}

/// Returns once every reading has been judged, and the alerts are in an outbox.
pub fn read_to_the_end(mesh: &mut Mesh, readings: usize) {
    until_equal("all to be read", readings, || mesh.agent.metric("readings_read_total"));
    // An agent counts a record before it posts its alerts, and a stop does not come between the two.
    mesh.agent.stop();
    mesh.agent.start();
    until_equal("an empty spool", 0, || mesh.agent.metric("spool_readings"));
}

/// Starts the mesh or its agent alone on `meters.csv`, and expects what `detect` finds there.
fn assert_like_detect(table: &str, is_alone: bool) {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    fs::write(mesh.path("meters.csv"), table).unwrap();
    let (mut expected, readings) = (mesh.json_lines(&["detect", "meters.csv"]), table.lines().count() - 1);
    // A meter that stops before the files end is found live only once the wall clock has run as long.
    expected.retain(|alert| alert["kind"] != "silent" || alert["state"] == "resolved");
    if is_alone {
        mesh.cut_agent_loose();
    }
    mesh.start();
    read_to_the_end(&mut mesh, readings);
    let publisher = if is_alone { &mesh.agent } else { &mesh.aggregator };
    assert_same_alerts(published(publisher, &broker, &subscriber), expected);
}

#[test]
fn the_mesh_and_an_agent_alone_find_what_detect_finds_in_simulated_faults() {
    [false, true].into_iter().for_each(|is_alone| assert_like_detect(&faulty_flats().concat(), is_alone));
}

#[test]
fn the_mesh_and_an_agent_alone_find_what_detect_finds_in_real_homes() {
    let Some(folder) = shared_data("london") else { return };
    let files = ["MAC000002", "MAC000004", "MAC000008", "MAC000014"];
    let mesh = Mesh::init();
    let tables = files.map(|name| mesh.run(&["read", &format!("{}/{name}.csv", folder.display())]));
    // In order of time, as live meters would send them.
    let mut lines: Vec<_> = tables.iter().flat_map(|table| table.lines().skip(1)).collect();
    lines.sort_by_key(|line| line.split(',').nth(2));
    let table = format!("meter,channel,time,value,unit\n{}\n", lines.join("\n"));
    [false, true].into_iter().for_each(|is_alone| assert_like_detect(&table, is_alone));
}

/// Writes the flats a piece at a time, and has `interrupt` act while each piece is on its way.
fn feed(mesh: &mut Mesh, mut interrupt: impl FnMut(&mut Mesh, usize, usize)) -> Vec<Value> {
    let (lines, mut file) = (faulty_flats(), File::create(mesh.path("meters.csv")).unwrap());
    // Most pieces end amid a fault.
    let ends =
        [20.0, 36.15, 37.45, 38.5, 41.5, 45.5, 50.0].map(|day| lines.len().min((day * 576.0) as usize));
    let mut written = 0;
    for (turn, end) in ends.into_iter().enumerate() {
        file.write_all(lines[written..end].concat().as_bytes()).unwrap();
        interrupt(mesh, turn, end - written.max(1));
        written = end;
    }
    mesh.json_lines(&["detect", "meters.csv"])
}

/// A crash may repeat a message, but no revision may be missing or have two forms.
fn assert_whole_histories(revisions: &[Value]) {
    let mut histories: BTreeMap<String, BTreeMap<u64, &Value>> = BTreeMap::new();
    for alert in revisions {
        let history = histories.entry(alert["id"].to_string()).or_default();
        assert_eq!(*history.entry(alert["revision"].as_u64().unwrap()).or_insert(alert), alert);
    }
    for history in histories.values() {
        assert!(history.keys().copied().eq(1..=history.len() as u64), "{history:#?}");
    }
}

#[test]
fn the_aggregators_models_and_alerts_survive_kills_and_stops() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh, mut sent) = (broker.subscribe(), Mesh::publishing_to(&broker), 0);
    mesh.start();
    let expected = feed(&mut mesh, |mesh, turn, readings| {
        until("part of the piece", || mesh.stored() > sent);
        sent += readings;
        if turn == 2 {
            mesh.aggregator.stop()
        } else {
            mesh.aggregator.kill()
        }
        // A new gateway spares the test the wait for the old one's next pulse.
        mesh.gateway.stop();
        mesh.aggregator.start();
        mesh.gateway.start();
        until_equal("the piece", sent, || mesh.stored());
    });
    assert_same_alerts(mesh.json_lines(&["alerts"]), expected.clone());
    let heard = published(&mesh.aggregator, &broker, &subscriber);
    assert_whole_histories(&heard);
    assert_same_alerts(heard, expected);
}

#[test]
fn a_lone_agents_models_and_alerts_survive_kills_and_stops() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    mesh.cut_agent_loose();
    let expected = feed(&mut mesh, |mesh, turn, readings| {
        mesh.agent.start();
        until_equal("the piece", readings, || mesh.agent.metric("readings_read_total"));
        if turn == 2 { mesh.agent.stop() } else { mesh.agent.kill() }
    });
    mesh.agent.start();
    let heard = published(&mesh.agent, &broker, &subscriber);
    assert_whole_histories(&heard);
    assert_same_alerts(heard, expected);
}

#[test]
fn a_new_plan_keeps_what_the_aggregator_has_learned_and_ends_the_alerts_of_a_stage_that_is_gone() {
    let mut mesh = Mesh::init();
    let lines = faulty_flats();
    let (history, faults) = lines.split_at(35 * 576);
    fs::write(mesh.path("meters.csv"), history.concat()).unwrap();
    mesh.aggregator.configure("stage = [{ kind = 'limit', meter = 'flat-0', max = 0.1 }]");
    mesh.start();
    until_equal("the history", history.len() - 1, || mesh.stored());
    assert_eq!(mesh.alerts("limit", &["--firing"]).len(), 1);

    mesh.aggregator.kill();
    mesh.aggregator.configure("stage = []");
    mesh.aggregator.start();
    assert_eq!(mesh.alerts("limit", &["--firing"]).len(), 0);
    File::options()
        .append(true)
        .open(mesh.path("meters.csv"))
        .unwrap()
        .write_all(faults.concat().as_bytes())
        .unwrap();
    until_equal("the faults", lines.len() - 1, || mesh.stored());
    let mut found = mesh.json_lines(&["alerts"]);
    found.retain(|alert| alert["kind"] != "limit");
    assert_same_alerts(found, mesh.json_lines(&["detect", "meters.csv"]));
}
