//! The three tiers that `wattmesh init` sets up, in a temporary folder.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Broker, Meters, Node, Ports, Reading, assert_same, program, readings, succeeds, until};

/// The file that the agent follows.
const INPUT: &str = "meters.csv";
/// So that a test need not wait for a batch to grow old.
const SHORT_BATCHES: &str = "batch.interval = '50ms'";

pub struct Mesh {
    pub agent: Node,
    pub gateway: Node,
    pub aggregator: Node,
    ports: Vec<Ports>,
    folder: TempDir,
}

impl Mesh {
    /// With no broker. Nothing runs yet.
    pub fn init() -> Mesh {
        Mesh::init_with(&[])
    }

    pub fn publishing_to(broker: &Broker) -> Mesh {
        Mesh::init_with(&["--mqtt", &broker.url()])
    }

    /// Passes further arguments to `wattmesh init`.
    pub fn init_with(arguments: &[&str]) -> Mesh {
        let (folder, ports) = (TempDir::new().unwrap(), Ports::claim());
        let mut init = program("wattmesh");
        init.current_dir(&folder).args(["init", ".", "--follow", INPUT, "--port", &ports.first.to_string()]);
        succeeds(init.args(arguments));
        let [agent, gateway, aggregator] =
            ["agent", "gateway", "aggregator"].map(|role| Node::new(role, folder.path()));
        agent.configure(SHORT_BATCHES);
        Mesh { agent, gateway, aggregator, ports: vec![ports], folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Meters that write to the file that the agent follows.
    pub fn meters(&self, count: usize) -> Meters {
        Meters::new(&self.path(INPUT), count)
    }

    /// Each comes after the one that it connects to.
    pub fn tiers(&mut self) -> [&mut Node; 3] {
        [&mut self.aggregator, &mut self.gateway, &mut self.agent]
    }

    pub fn start(&mut self) {
        self.tiers().into_iter().for_each(Node::start);
    }

    /// Takes away the agent's gateway and certificate, and names it `home`.
    pub fn cut_agent_loose(&self) {
        let mut settings = self.agent.settings();
        settings.retain(|key, _| !["gateways", "identity"].contains(&key));
        std::fs::write(&self.agent.config, format!("name = 'home'\n{settings}")).unwrap();
    }

    /// A further agent of the gateway, and its meters.
    pub fn enrol_agent(&mut self, name: &str, meters: usize) -> (Node, Meters) {
        let agent = self.enrol("agent", name, &self.gateway.address());
        agent.configure(&format!("{SHORT_BATCHES}\nsource = [{{ kind = 'file', path = '{INPUT}' }}]"));
        (agent, Meters::new(&self.path(name).join(INPUT), meters))
    }

    pub fn enrol_gateway(&mut self, name: &str) -> Node {
        let gateway = self.enrol("gateway", name, &self.aggregator.address());
        gateway.configure(&format!("listen = '{}'", self.spare_address()));
        gateway
    }

    fn enrol(&mut self, role: &'static str, name: &str, upstream: &str) -> Node {
        self.run(&["enrol", name, "--role", role, "--upstream", upstream, "--out", name]);
        let node = Node::new(role, &self.path(name));
        node.configure(&format!("metrics = '{}'", self.spare_address()));
        node
    }

    pub fn spare_address(&mut self) -> String {
        self.ports.push_mut(Ports::claim()).address(0)
    }

    /// The `wattmesh` command, in the mesh's folder and with its settings.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = program("wattmesh");
        command.current_dir(&self.folder).args(["--config", "cli.toml"]).args(arguments);
        command
    }

    /// The output of a `wattmesh` command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        succeeds(&mut self.cli(arguments))
    }

    pub fn status(&self) -> Value {
        self.run(&["status", "--format", "json"]).parse().unwrap()
    }

    pub fn stored(&self) -> usize {
        self.status()["readings"].as_u64().unwrap() as usize
    }

    pub fn query(&self, filter: &[&str]) -> Vec<Reading> {
        readings(&self.run(&[&["query"], filter].concat()))
    }

    /// The latest revision of each alert of this kind.
    pub fn alerts(&self, kind: &str, filter: &[&str]) -> Vec<Value> {
        let alerts = self.json_lines(&[&["alerts"], filter].concat());
        alerts.into_iter().filter(|alert| alert["kind"] == kind).collect()
    }

    /// The output of a `wattmesh` command that takes `--format jsonl`.
    pub fn json_lines(&self, arguments: &[&str]) -> Vec<Value> {
        let lines = self.run(&[arguments, &["--format", "jsonl"]].concat());
        lines.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Waits for these readings and for an agent with nothing more to send, then expects each of them
    /// exactly once, in order and bit for bit.
    #[track_caller]
    pub fn assert_stores(&self, expected: &[Reading]) {
        until(&format!("{} stored readings", expected.len()), || self.stored() >= expected.len());
        until("an empty spool", || self.agent.metric("spool_readings") == 0);
        assert_same(&self.query(&[]), expected);
        assert_eq!(self.stored(), expected.len());
    }
}
