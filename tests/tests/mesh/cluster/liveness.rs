//! The wall clock finds what it finds on one node, and blames nobody for the cluster's own troubles.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use wattmesh_tests::{Cluster, Kafka, Mesh, until, until_equal};

const METERS: usize = 9;
const STEP: Duration = Duration::from_millis(100);
/// Each trouble lasts longer than either.
const IMPATIENT: &str = "liveness.offline_after = '4s'\nstage = [{ kind = 'silence', after = '3s' }]";

/// Meters that report as time passes, for as long as this lives. The first so many are silent.
struct Street(Arc<AtomicUsize>);

impl Street {
    fn start(mesh: &Mesh) -> Street {
        let (silent, mut file) =
            (Arc::new(AtomicUsize::new(0)), File::create(mesh.path("meters.csv")).unwrap());
        let street = Street(silent.clone());
        file.write_all(b"meter,time,kw\n").unwrap();
        thread::spawn(move || {
            for step in (0..).take_while(|_| Arc::strong_count(&silent) > 1) {
                let time = Timestamp::from_second(1_704_067_200).unwrap() + STEP * step;
                let lines =
                    (silent.load(Ordering::Relaxed)..METERS).map(|meter| format!("flat-{meter},{time},1\n"));
                file.write_all(lines.collect::<String>().as_bytes()).unwrap();
                thread::sleep(STEP);
            }
        });
        street
    }

    fn silence(&self, meters: usize) {
        self.0.store(meters, Ordering::Relaxed);
    }
}

/// Waits for the backlog and for a second's readings more.
#[track_caller]
fn assert_no_alerts(cluster: &Cluster, nodes: &[usize]) {
    cluster.settle(nodes);
    cluster.until_stored(cluster.mesh.agent.metric("readings_read_total") + 10 * METERS);
    assert_eq!(cluster.mesh.json_lines(&["alerts"]), [] as [Value; 0]);
}

#[test]
fn no_takeover_outage_or_moved_session_raises_an_alert() {
    const SPARE: usize = 3;
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 4, 2);
    cluster.configure_nodes(&format!("{IMPATIENT}\ncluster.takeover_after = '6s'"));
    cluster.nodes[..SPARE].iter_mut().for_each(|node| node.start());
    cluster.settle(&[0, 1, 2]);
    let [home, first, second] = cluster.owners().into_iter().flatten().collect::<Vec<_>>()[..] else {
        panic!()
    };
    // The fourth node is off, so the session starts on home's.
    let ways_in = [home, SPARE].map(|node| cluster.nodes[node].address());
    cluster.mesh.gateway.configure(&format!("aggregators = {ways_in:?}"));
    let _street = Street::start(&cluster.mesh);
    cluster.mesh.gateway.start();
    cluster.mesh.agent.start();
    cluster.until_stored(30 * METERS);

    // Home runs on, and hears nothing of a session that waits for another partition.
    cluster.nodes[first].kill();
    assert_no_alerts(&cluster, &[home, second]);

    cluster.nodes[SPARE].start();
    cluster.nodes[home].kill();
    assert_no_alerts(&cluster, &[second, SPARE]);

    if cluster.kafka.kill() {
        until("eight seconds' readings to wait", || {
            cluster.mesh.agent.metric("spool_readings") > 80 * METERS
        });
        cluster.kafka.start();
    }
    assert_no_alerts(&cluster, &[second, SPARE]);
}

#[test]
fn a_silent_meter_a_silent_street_and_a_lost_agent_are_one_alert_each() {
    let mut cluster = Cluster::split(Mesh::init(), Kafka::mock(), 2, 3);
    cluster.configure_nodes(IMPATIENT);
    let street = Street::start(&cluster.mesh);
    cluster.start(&[0, 1]);
    cluster.until_stored(50 * METERS);
    let partitions = cluster.status()["cluster"]["partitions"].clone();
    assert!((1..=3).all(|number| partitions[number]["readings"] != 0), "{partitions}");
    let firing = |mesh: &Mesh| {
        let whom =
            |alert: &Value| json!([alert["kind"], alert["meter"], alert["meters"].as_array().map(Vec::len)]);
        mesh.json_lines(&["alerts", "--firing"]).iter().map(whom).collect::<Vec<_>>()
    };

    for (silent, alert) in
        [(1, json!(["silent", "flat-0", null])), (METERS - 1, json!(["silent", null, METERS - 1]))]
    {
        street.silence(silent);
        until_equal("the alert", vec![alert], || firing(&cluster.mesh));
        street.silence(0);
        until_equal("its resolution", Vec::new(), || firing(&cluster.mesh));
    }
    cluster.mesh.agent.kill();
    until_equal("the agent to be missed", vec![json!(["offline", null, METERS])], || firing(&cluster.mesh));
    assert_eq!(cluster.status()["agents"]["agent"]["offline"], true);
    assert_eq!(cluster.mesh.json_lines(&["alerts"]).len(), 3);
}
