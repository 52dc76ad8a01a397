//! Outages, imbalances and switching, from the agents' files to the alerts.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};
use wattmesh_tests::street::{self, DAY, Faults, Street};
use wattmesh_tests::{Api, Mesh, Node, until};

/// So that nothing is decided until the test has done all that it means to, however slow the machine.
pub const PATIENT: &str = "liveness.outage_after = '1h'";
pub const QUICK: &str = "liveness.outage_after = '1s'";

fn append(path: &Path, lines: &str) {
    let mut file = File::options().append(true).create(true).open(path).unwrap();
    let header = if file.metadata().unwrap().len() == 0 { "meter,channel,time,value,unit\n" } else { "" };
    file.write_all([header, lines].concat().as_bytes()).unwrap();
}

/// One whose file is yet to be written.
fn enrol(mesh: &mut Mesh, name: &str) -> Node {
    let agent = mesh.enrol_agent(name, 0).0;
    fs::remove_file(mesh.path(name).join("meters.csv")).unwrap();
    agent
}

/// Three weeks on the street, with meters of all kinds on two agents.
pub struct Story {
    street: Street,
    second: Node,
    readings: usize,
    bypassed: usize,
}

/// Each is a line, its first half-hour, and how many it lasts.
const SWITCHED: (&str, usize, usize) = ("LINE121", 14 * DAY + 20, 12);
const CUT: (&str, usize, usize) = ("LINE383", 15 * DAY + 30, 10);

impl Story {
    /// Call it with the mesh running. It returns once all is written, and yet to be stored.
    pub fn tell(street: &Street, mesh: &mut Mesh) -> Story {
        let (mut street, mut second) = (street.deal(1, true), enrol(mesh, "second"));
        fs::write(mesh.path("street.json"), street.snapshot.to_string()).unwrap();
        mesh.run(&["topology", "import", "street.json", "--at", "2012-12-01"]);
        // A home that uses more than most: the rates by size are in the topology crate's tests.
        let mut homes: Vec<_> = (0..55).collect();
        homes.sort_by_key(|&home| street.use_of(home, 17 * DAY..21 * DAY) as u32);
        let bypassed = homes[40];
        let (mut tables, mut readings) = ([String::new(), String::new()], 0);
        for slot in 0..21 * DAY {
            let dark = [SWITCHED, CUT]
                .into_iter()
                .find(|(_, start, length)| (*start..start + length).contains(&slot));
            let line = dark.and_then(|(name, ..)| street.lines.iter().find(|line| line.name == name));
            let cut = line.map(|line| line.homes.clone()).unwrap_or_default();
            let faults =
                Faults { cut, bypass: (slot >= 17 * DAY).then_some((bypassed, 0.0)), ..Faults::default() };
            for row in street.read(slot..slot + 1, &faults) {
                let (meter, time) = (&street.meters[row.meter], Timestamp::from_second(row.second).unwrap());
                let (channel, unit) = meter.style.channel_and_unit();
                tables[row.meter % 2] += &format!("{},{channel},{time},{},{unit}\n", meter.name, row.value);
                readings += 1;
            }
        }
        append(&mesh.path("meters.csv"), &tables[0]);
        append(&mesh.path("second/meters.csv"), &tables[1]);
        second.start();
        Story { street, second, readings, bypassed }
    }

    /// The record of the switching comes after all readings.
    pub fn record_switching(&mut self, mesh: &Mesh) {
        until("all readings", || mesh.stored() == self.readings);
        self.second.stop();
        let (name, start, length) = SWITCHED;
        let id = &self.street.lines.iter().find(|line| line.name == name).unwrap().id;
        for (position, slot) in [("open", start), ("closed", start + length)] {
            mesh.run(&["topology", "switch", id, position, "--at", &street::time(slot).to_string()]);
        }
    }

    /// Returns the alerts of the grid.
    pub fn check(&self, mesh: &Mesh) -> [Value; 2] {
        for kind in ["outage", "imbalance"] {
            until(kind, || !mesh.alerts(kind, &[]).is_empty());
        }
        let [outage, imbalance] = ["outage", "imbalance"].map(|kind| {
            let alerts = mesh.alerts(kind, &[]);
            assert_eq!(alerts.len(), 1, "{alerts:#?}");
            alerts[0].clone()
        });
        let mut words = outage["message"].as_str().unwrap().split([' ', ',', '.']);
        assert!(words.any(|word| word == CUT.0) && outage["state"] == "resolved", "{outage}");
        let ranked = imbalance["meters"].as_array().unwrap();
        assert!(ranked[..3].contains(&json!(format!("home-{}", self.bypassed))), "{imbalance}");
        assert_eq!((&imbalance["subject"], &imbalance["channel"]), (&json!("bus/1"), &json!("default")));
        for (name, start, length) in [SWITCHED, CUT] {
            let homes = &self.street.lines.iter().find(|line| line.name == name).unwrap().homes;
            let [from, to] = [start - 2, start + length].map(|slot| street::time(slot).to_string());
            let mut own = mesh.json_lines(&["alerts", "--from", &from, "--to", &to]);
            own.retain(|alert| homes.iter().any(|home| alert["meter"] == format!("home-{home}")));
            own.retain(|alert| alert["kind"] != "spike");
            assert!(
                own.is_empty()
                    && mesh
                        .alerts("dropout", &["--from", &from, "--to", &to])
                        .iter()
                        .all(|one| one["meters"].is_null()),
                "{own:#?}"
            );
        }
        [outage, imbalance]
    }
}

/// The alerts of one node that is killed while they wait.
pub fn on_one_node(street: &Street) -> [Value; 2] {
    let mut mesh = Mesh::init();
    mesh.aggregator.configure(PATIENT);
    mesh.start();
    let mut story = Story::tell(street, &mut mesh);
    story.record_switching(&mesh);
    mesh.aggregator.kill();
    mesh.aggregator.configure(QUICK);
    mesh.aggregator.start();
    let alerts = story.check(&mesh);
    mesh.aggregator.kill();
    mesh.aggregator.start();
    assert_eq!(story.check(&mesh), alerts);
    alerts
}

/// With Kafka, the test of a cluster runs this too.
#[cfg(not(feature = "kafka"))]
#[test]
fn a_cut_and_a_bypass_are_named_and_switching_is_not() {
    Street::load().inspect(|street| _ = on_one_node(street));
}

#[test]
fn agents_that_go_offline_together_are_one_outage_and_one_alone_is_not() {
    let mut mesh = Mesh::init();
    mesh.aggregator.configure("liveness = { offline_after = '1s', outage_after = '3s' }");
    mesh.start();
    let vertex = |id, kind| json!({ "id": id, "kind": kind });
    let line = |id, from, to| json!({ "id": id, "kind": "line", "from": from, "to": to });
    let grid = json!({
        "vertices": [vertex("s", "source"), vertex("pole", "bus"), vertex("a", "load"), vertex("b", "load")],
        "edges": [line("span", "s", "pole"), line("to-a", "pole", "a"), line("to-b", "pole", "b")],
        "meters": { "a1": "a", "a2": "a", "b1": "b" },
    });
    assert_eq!(Api::as_admin(&mesh.aggregator).send("POST topology/imports?at=2020-01-01", grid).status, 200);
    let mut other = enrol(&mut mesh, "other");
    let reading = |meter| format!("{meter},power,{:.0},1,kW\n", Timestamp::now());
    append(&mesh.path("meters.csv"), &(reading("a1") + &reading("a2")));
    append(&mesh.path("other/meters.csv"), &reading("b1"));
    other.start();
    until("the readings", || mesh.stored() == 3);

    mesh.agent.kill();
    other.kill();
    until("the outage", || !mesh.alerts("outage", &[]).is_empty());
    let outage = &mesh.alerts("outage", &[])[0];
    assert_eq!((&outage["subject"], &outage["meters"]), (&json!("span"), &json!(["a1", "a2", "b1"])));
    mesh.agent.start();
    other.start();
    until("its end", || mesh.alerts("outage", &["--firing"]).is_empty());
    until("both to be back", || mesh.status()["agents"]["other"]["offline"] == false);
    assert!(mesh.alerts("offline", &[]).is_empty());

    mesh.agent.kill();
    until("the agent's own alert", || mesh.alerts("offline", &["--firing"]).len() == 1);
    assert_eq!(mesh.alerts("outage", &[]).len(), 1);
}
