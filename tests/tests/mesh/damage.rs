//! Damage on disk costs only the record that it touches, and never stops a start.

use std::fs;
use std::path::{Path, PathBuf};

use wattmesh_tests::{Broker, Mesh, Meters, Node, Reading, assert_same, until_equal};

fn size(file: &Path) -> usize {
    file.metadata().unwrap().len() as usize
}

fn flip(file: &Path, offset: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[offset] ^= 0xFF;
    fs::write(file, bytes).unwrap();
}

fn only_segment(folder: &Path) -> PathBuf {
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let mut segments: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|end| end == "log")).collect();
    assert_eq!(segments.len(), 1);
    segments.remove(0)
}

/// Has `record` put three runs of readings in the log, each as one record, and damages the second.
/// Returns the readings that are left.
fn damage_middle_record(meters: &mut Meters, log: &Path, mut record: impl FnMut(usize)) -> Vec<Reading> {
    let [first, second, _] = [(); 3].map(|()| {
        meters.write(500);
        record(meters.written.len());
        (meters.written.len(), size(&only_segment(log)))
    });
    flip(&only_segment(log), first.1.midpoint(second.1));
    [&meters.written[..first.0], &meters.written[second.0..]].concat()
}

#[test]
fn a_damaged_spool_record_costs_only_its_own_readings() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(1);
    let left = damage_middle_record(&mut meters, &mesh.agent.state("spool"), |total| {
        mesh.agent.start();
        until_equal("the spool", total, || mesh.agent.metric("spool_readings"));
        mesh.agent.kill();
    });
    mesh.start();
    mesh.assert_stores(&left);
    assert_eq!(mesh.agent.dropped("readings", "damaged"), meters.written.len() - left.len());
}

#[test]
fn a_damaged_log_record_costs_only_its_own_readings_and_none_once_they_are_in_the_history() {
    for (end, is_in_history) in [(Node::stop as fn(&mut Node), true), (Node::kill, false)] {
        let mut mesh = Mesh::init();
        let mut meters = mesh.meters(1);
        let left = damage_middle_record(&mut meters, &mesh.aggregator.state("log"), |total| {
            mesh.start();
            until_equal("the log", total, || mesh.stored());
            mesh.agent.stop();
            mesh.gateway.stop();
            end(&mut mesh.aggregator);
        });
        let left = if is_in_history { meters.written.clone() } else { left };
        mesh.start();
        assert_same(&mesh.query(&[]), &left);
        assert_same(&mesh.query(&["--meter", "flat-0"]), &left);
        let lost = meters.written.len() - left.len();
        assert_eq!((mesh.stored(), mesh.aggregator.dropped("readings", "damaged")), (left.len(), lost));
        assert_eq!(mesh.status()["damaged_readings"], lost);

        let before = meters.written.len();
        meters.write(10);
        mesh.assert_stores(&[&left, &meters.written[before..]].concat());
        mesh.aggregator.stop();
        mesh.aggregator.start();
        assert_eq!((mesh.stored(), &mesh.status()["damaged_readings"]), (left.len() + 10, &lost.into()));
    }
}

fn damage_checkpoint(tier: fn(&mut Mesh) -> &mut Node) {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(3);
    meters.write_spikes(1);
    meters.begin_spike();
    mesh.start();
    mesh.assert_stores(&meters.written);
    until_equal("an empty outbox", 0, || mesh.aggregator.metric("outbox_findings"));
    mesh.tiers().into_iter().rev().for_each(Node::stop);

    let checkpoint = tier(&mut mesh).state("checkpoint");
    flip(&checkpoint, size(&checkpoint) / 2);
    // The agent then sends its whole spool again, which the aggregator must still know.
    fs::remove_file(mesh.agent.state("spool/released")).unwrap();
    meters.write(5);
    meters.write_spikes(1);
    mesh.start();
    tier(&mut mesh).process().wait_for_log("checkpoint is damaged");
    mesh.assert_stores(&meters.written);
    assert!(mesh.aggregator.dropped("batches", "duplicate") > 0);
    subscriber.assert_spikes_once(&meters.spikes);
}

#[test]
fn a_damaged_checkpoint_costs_the_agent_nothing() {
    damage_checkpoint(|mesh| &mut mesh.agent);
}

#[test]
fn a_damaged_checkpoint_costs_the_aggregator_nothing() {
    damage_checkpoint(|mesh| &mut mesh.aggregator);
}

#[test]
fn an_agent_that_lost_its_state_leaves_no_alert_firing() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(1);
    meters.begin_spike();
    mesh.start();
    subscriber.wait_for("wattmesh/alerts/flat-0/power/spike");
    mesh.agent.stop();

    fs::remove_dir_all(mesh.agent.state("")).unwrap();
    fs::write(mesh.path("meters.csv"), "meter,time,kw\n").unwrap();
    meters.write(5);
    mesh.agent.start();
    subscriber.assert_spikes_once(&meters.spikes);
}

#[test]
fn an_agent_alone_resolves_an_alert_that_its_stages_have_forgotten() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(1);
    mesh.cut_agent_loose();
    mesh.agent.start();
    until_equal("the history", meters.written.len(), || mesh.agent.metric("readings_read_total"));
    let segment = only_segment(&mesh.agent.state("spool"));
    let history = size(&segment);
    meters.begin_spike();
    subscriber.wait_for("wattmesh/alerts/flat-0/power/spike");
    mesh.agent.kill();

    // Without its history, the spike is no spike.
    flip(&segment, history / 2);
    mesh.agent.start();
    subscriber.assert_spikes(&meters.spikes);
}

#[test]
fn damage_to_the_smaller_logs_costs_no_reading_and_no_later_alert() {
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let mut meters = mesh.meters(4);
    meters.write_spikes(2);
    mesh.start();
    subscriber.assert_spikes(&meters.spikes);
    mesh.tiers().into_iter().for_each(Node::stop);

    let logs = ["control", "alerts", "outbox"].map(|log| mesh.aggregator.state(log));
    for log in logs.into_iter().chain([mesh.agent.state("outbox")]) {
        let segment = only_segment(&log);
        flip(&segment, size(&segment) / 2);
    }
    meters.write_spikes(2);
    mesh.start();
    mesh.assert_stores(&meters.written);
    subscriber.assert_spikes(&meters.spikes);
    assert_eq!(mesh.alerts("spike", &["--from", &meters.spikes[2].time]).len(), 2);
}

#[test]
fn a_damaged_or_deleted_index_is_rebuilt() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(8);
    mesh.start();
    for _ in 0..8 {
        meters.write_spikes(1);
        mesh.assert_stores(&meters.written);
    }
    mesh.agent.stop();
    let answers = |mesh: &Mesh| (mesh.query(&["--meter", "flat-3"]), mesh.alerts("spike", &[]));
    let before = answers(&mesh);
    assert_eq!((before.0.len(), before.1.len()), (meters.written.len() / 8, 8));

    let damages: [fn(&Path); 6] = [
        |index| flip_every(&index.join("db"), 997),
        |index| flip_every(&index.join("db"), 1),
        |index| flip_every(&index.join("conf"), 7),
        |index| fs::write(index.join("db"), "").unwrap(),
        |index| fs::write(index.join("snap.0000000000000001"), "not a snapshot").unwrap(),
        |index| fs::remove_dir_all(index).unwrap(),
    ];
    for damage in damages {
        mesh.aggregator.stop();
        damage(&mesh.aggregator.state("index"));
        mesh.aggregator.start();
        assert!(answers(&mesh) == before);
    }
}

fn flip_every(file: &Path, stride: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes.iter_mut().skip(stride - 1).step_by(stride).for_each(|byte| *byte ^= 0xFF);
    fs::write(file, bytes).unwrap();
}
