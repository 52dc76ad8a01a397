//! Two years of fifteen real buildings go to one node, and to a cluster that is never left in peace.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;
use wattmesh_tests::{
    Broker, Cluster, Kafka, Mesh, Reading, Signal, Subscriber, assert_same, shared_data, until, until_equal,
};

use crate::detection::assert_same_alerts;

/// Each becomes one spool record, so that both meshes get the same frames.
const PIECES: usize = 60;
const EVERYTHING: &str = "delivery.start = 'beginning'\n[[destination]]\nkind = 'file'\npath = 'all.csv'";

struct Campus {
    /// Tables, in order of time.
    pieces: Vec<String>,
    weather: String,
}

/// What came of it.
struct Outcome {
    readings: Vec<Reading>,
    alerts: Vec<Value>,
    /// Each revision that the broker heard, once.
    heard: BTreeSet<String>,
    delivered: BTreeSet<String>,
}

impl Campus {
    fn load() -> Option<Campus> {
        let (folder, mut lines) = (shared_data("cambridge")?, Vec::new());
        let rows = |path: &Path| {
            fs::read_to_string(path).unwrap().lines().skip(1).map(String::from).collect::<Vec<_>>()
        };
        for building in fs::read_dir(folder.join("electricity")).unwrap().map(Result::unwrap) {
            for year in ["2018.csv", "2019.csv"] {
                let name = building.file_name().into_string().unwrap();
                lines.extend(rows(&building.path().join(year)).iter().map(|row| format!("{row},{name}\n")));
            }
        }
        lines.sort();
        let table = |lines: &[String]| format!("time,kwh,meter\n{}", lines.concat());
        let weather =
            format!("weather = {{ path = {:?}, timezone = 'UTC' }}", folder.join("weather/2018.csv"));
        Some(Campus { pieces: lines.chunks(lines.len().div_ceil(PIECES)).map(table).collect(), weather })
    }

    fn mesh(&self, broker: &Broker) -> Mesh {
        let mesh = Mesh::publishing_to(broker);
        mesh.agent.configure("source = [{ kind = 'file', path = 'piece-*.csv', timezone = 'UTC' }]");
        mesh.aggregator.configure("mqtt.max_per_second = 100000");
        fs::write(mesh.path("all.toml"), EVERYTHING).unwrap();
        mesh
    }

    /// Returns once the agent has spooled these pieces, which may be anywhere on their way.
    fn feed(&self, mesh: &Mesh, pieces: std::ops::Range<usize>) {
        for number in pieces {
            fs::write(mesh.path("draft"), &self.pieces[number]).unwrap();
            fs::rename(mesh.path("draft"), mesh.path(&format!("piece-{number:02}.csv"))).unwrap();
            until_equal("a piece to be spooled", self.readings(number + 1), || {
                mesh.agent.metric("readings_read_total")
            });
        }
    }

    fn readings(&self, pieces: usize) -> usize {
        self.pieces[..pieces].iter().map(|piece| piece.lines().count() - 1).sum()
    }

    fn outcome(&self, mesh: &Mesh, subscriber: &Subscriber, output: &Path) -> Outcome {
        until_equal("an empty spool", 0, || mesh.agent.metric("spool_readings"));
        let alerts = mesh.json_lines(&["alerts"]);
        until("the latest revisions to be heard", || {
            let heard: BTreeSet<_> = subscriber.revisions().iter().map(Value::to_string).collect();
            alerts.iter().all(|alert| heard.contains(&alert.to_string()))
        });
        until("the plan to catch up", || {
            let plan: Value = mesh.run(&["plan", "show", "all", "--format", "json"]).parse().unwrap();
            plan["destinations"][0]["backlog"] == 0
        });
        assert_eq!(mesh.stored(), self.readings(PIECES));
        Outcome {
            readings: mesh.query(&["--flags"]),
            alerts,
            heard: subscriber.revisions().iter().map(Value::to_string).collect(),
            delivered: fs::read_to_string(output.join("all.csv"))
                .unwrap()
                .lines()
                .map(String::from)
                .collect(),
        }
    }

    fn on_one_node(&self) -> Option<Outcome> {
        let broker = Broker::running()?;
        let (subscriber, mut mesh) = (broker.subscribe(), self.mesh(&broker));
        mesh.aggregator.configure(&self.weather);
        mesh.start();
        mesh.run(&["plan", "create", "all.toml"]);
        self.feed(&mesh, 0..PIECES);
        Some(self.outcome(&mesh, &subscriber, &mesh.aggregator.state("output")))
    }

    /// Starts nodes 0 and 1 of three. `trouble` must feed it all the pieces, and leave it settled.
    fn assert_like_one_node(&self, kafka: Kafka, trouble: impl FnOnce(&mut Cluster)) {
        static ON_ONE_NODE: OnceLock<Option<Outcome>> = OnceLock::new();
        let Some(expected) = ON_ONE_NODE.get_or_init(|| self.on_one_node()) else { return };
        let Some(broker) = Broker::running() else { return };
        let (subscriber, mut cluster) = (broker.subscribe(), Cluster::init(self.mesh(&broker), kafka, 3));
        cluster.configure_nodes(&format!("{}\ncluster.checkpoint_every = '4s'", self.weather));
        cluster.start(&[0, 1]);
        cluster.mesh.run(&["plan", "create", "all.toml"]);
        trouble(&mut cluster);
        cluster.until_stored(self.readings(PIECES));
        let found = self.outcome(&cluster.mesh, &subscriber, &cluster.mesh.path("output"));
        assert_same(&found.readings, &expected.readings);
        assert!(expected.alerts.len() > 50, "only {} alerts", expected.alerts.len());
        assert_same_alerts(found.alerts, expected.alerts.clone());
        assert_eq!(found.heard.symmetric_difference(&expected.heard).next(), None);
        assert_eq!(found.delivered.symmetric_difference(&expected.delivered).next(), None);
    }
}

#[test]
fn nodes_that_are_added_killed_and_paused_change_no_reading_and_no_alert() {
    let Some(campus) = Campus::load() else { return };
    campus.assert_like_one_node(Kafka::mock(), |cluster| {
        let others = |node| -> Vec<_> { (0..3).filter(|other| *other != node).collect() };
        campus.feed(&cluster.mesh, 0..8);
        cluster.nodes[2].start();
        campus.feed(&cluster.mesh, 8..16);
        cluster.settle(&[0, 1, 2]);

        // It comes back with an empty disk.
        let home = cluster.home();
        campus.feed(&cluster.mesh, 16..24);
        cluster.nodes[home].kill();
        fs::remove_dir_all(cluster.nodes[home].state("")).unwrap();
        campus.feed(&cluster.mesh, 24..28);
        cluster.settle(&others(home));
        cluster.until_stored(campus.readings(28));
        cluster.nodes[home].start();
        cluster.settle(&[0, 1, 2]);

        // It wakes with calls half done, as the owner of partitions that have moved on.
        let home = cluster.home();
        campus.feed(&cluster.mesh, 28..36);
        cluster.signal(home, Signal::STOP);
        campus.feed(&cluster.mesh, 36..40);
        cluster.settle(&others(home));
        cluster.until_stored(campus.readings(40));
        campus.feed(&cluster.mesh, 40..44);
        cluster.signal(home, Signal::CONT);
        campus.feed(&cluster.mesh, 44..52);
        cluster.settle(&[0, 1, 2]);

        let is_down = cluster.kafka.kill();
        campus.feed(&cluster.mesh, 52..56);
        if is_down {
            cluster.kafka.start();
        }
        campus.feed(&cluster.mesh, 56..PIECES);
        cluster.settle(&[0, 1, 2]);
    });
}

#[test]
fn a_broker_that_is_killed_and_nodes_that_come_and_go_change_no_reading_and_no_alert() {
    let Some((campus, kafka)) = Campus::load().zip(Kafka::tansu()) else { return };
    campus.assert_like_one_node(kafka, |cluster| {
        campus.feed(&cluster.mesh, 0..10);
        cluster.nodes[2].start();
        campus.feed(&cluster.mesh, 10..20);
        cluster.settle(&[0, 1, 2]);

        campus.feed(&cluster.mesh, 20..30);
        let is_killed = cluster.kafka.kill();
        campus.feed(&cluster.mesh, 30..36);
        if is_killed {
            // Nothing is acknowledged that Kafka does not have.
            assert!(cluster.mesh.agent.metric("spool_readings") >= campus.readings(36) - campus.readings(30));
            cluster.kafka.start();
        }
        cluster.until_stored(campus.readings(36));

        campus.feed(&cluster.mesh, 36..46);
        cluster.nodes[0].stop();
        campus.feed(&cluster.mesh, 46..PIECES);
        cluster.settle(&[1, 2]);
    });
}
