//! A [`Mesh`] whose aggregators are the nodes of a cluster, set up with `wattmesh enrol`.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Kafka, Mesh, Node, Ports, Process, S3, Signal, until, until_equal};

/// The default.
const PARTITIONS: u8 = 8;

pub struct Cluster {
    /// Its own aggregator stays off. Its commands go to the node that was last [`ask`](Self::ask)ed.
    pub mesh: Mesh,
    pub nodes: Vec<Node>,
    pub kafka: Kafka,
    /// That of the cluster, as in the topic `wattmesh.NAME.log`.
    pub name: String,
    ports: Vec<Ports>,
}

impl Cluster {
    /// Nodes named `node-0` and so on, with a shared folder. Nothing runs yet.
    pub fn init(mesh: Mesh, kafka: Kafka, nodes: usize) -> Cluster {
        Cluster::split(mesh, kafka, nodes, PARTITIONS)
    }

    /// The same, with so many partitions beside home.
    pub fn split(mesh: Mesh, kafka: Kafka, nodes: usize, partitions: u8) -> Cluster {
        let (name, ports) = (kafka.unique("mesh"), (0..nodes).map(|_| Ports::claim()).collect());
        let mut cluster = Cluster { mesh, nodes: Vec::new(), kafka, name, ports };
        if cluster.kafka.is_mock() {
            for topic in ["log", "control"] {
                cluster.kafka.create_topic(&cluster.topic(topic), i32::from(partitions) + 1);
            }
        }
        fs::create_dir(cluster.mesh.path("storage")).unwrap();
        cluster.nodes = (0..nodes).map(|number| cluster.enrol(number)).collect();
        cluster.configure_nodes(&format!("cluster.partitions = {partitions}"));
        let addresses: Vec<_> = cluster.nodes.iter().map(Node::address).collect();
        cluster.mesh.gateway.configure(&format!("aggregators = {addresses:?}"));
        cluster.ask(0);
        cluster
    }

    fn enrol(&self, number: usize) -> Node {
        let (name, ports) = (format!("node-{number}"), &self.ports[number]);
        self.mesh.run(&["enrol", &name, "--role", "aggregator", "--upstream", self.kafka.address()]);
        let node = Node::new("aggregator", &self.mesh.path(&name));
        let [listen, api, metrics, fabric] = [1, 2, 5, 6].map(|offset| ports.address(offset));
        // Tansu is no good for takeovers, and on a busy machine it can be slow to take a heartbeat.
        let takeover = if self.kafka.is_mock() { "3s" } else { "20s" };
        node.configure(&format!(
            "listen = '{listen}'\napi.listen = '{api}'\nmetrics = '{metrics}'\nplans.output_dir = '../output'
            [cluster]\nname = '{}'\nlisten = '{fabric}'\nadvertise = '{fabric}'\nstorage_dir = '../storage'
            takeover_after = '{takeover}'",
            self.name
        ));
        if let Some(mqtt) = self.mesh.aggregator.settings().get("mqtt") {
            node.configure(&format!("mqtt = {mqtt}"));
        }
        node
    }

    /// The full name of `log` or `control`.
    pub fn topic(&self, which: &str) -> String {
        format!("wattmesh.{}.{which}", self.name)
    }

    /// A file or a folder in the cluster's part of the shared folder.
    pub fn stored(&self, name: &str) -> PathBuf {
        self.mesh.path("storage").join(&self.name).join(name)
    }

    pub fn configure_nodes(&self, toml: &str) {
        self.nodes.iter().for_each(|node| node.configure(toml));
    }

    /// Puts the storage in a folder `mesh` of the bucket. The nodes still need a login.
    pub fn store_in(&self, s3: &S3) {
        for node in &self.nodes {
            let mut settings = node.settings();
            settings["cluster"].as_table_mut().unwrap().remove("storage_dir");
            fs::write(&node.config, settings.to_string()).unwrap();
        }
        self.configure_nodes(&format!(
            "[cluster]\nstorage_url = 's3://{}/mesh'\nstorage_options = {{ endpoint = '{}', allow_http = true }}",
            S3::BUCKET,
            s3.endpoint()
        ));
    }

    /// The port that the node's fabric listens on.
    pub fn fabric_port(&self, node: usize) -> u16 {
        self.ports[node].first + 6
    }

    /// Points the mesh's commands at a node.
    pub fn ask(&self, node: usize) {
        let path = self.mesh.path("cli.toml");
        let mut settings: toml::Table = fs::read_to_string(&path).unwrap().parse().unwrap();
        settings.insert("api".into(), self.ports[node].address(2).into());
        fs::write(path, settings.to_string()).unwrap();
    }

    /// Starts these nodes, waits until they share all partitions, and starts the gateway and the agent.
    pub fn start(&mut self, nodes: &[usize]) {
        for (count, &node) in (1..).zip(nodes) {
            self.nodes[node].start();
            // Tansu does not wait for all members before it shares out, so those that join together push each other about.
            if !self.kafka.is_mock() || count == nodes.len() {
                self.settle(&nodes[..count]);
            }
        }
        self.mesh.gateway.start();
        self.mesh.agent.start();
    }

    /// The status, whether or not it is complete.
    pub fn status(&self) -> Value {
        let mut command = Process::spawn(&mut self.mesh.cli(&["status", "--format", "json"]));
        command.wait();
        let status = command.output().parse().unwrap_or_else(|_| panic!("{}", command.log()));
        command.forget_log();
        status
    }

    /// By partition: the node that answers for it.
    pub fn owners(&self) -> Vec<Option<usize>> {
        let owner = |partition: &Value| {
            let name = partition["node"].as_str().filter(|_| partition["unavailable"].is_null())?;
            name.strip_prefix("node-")?.parse().ok()
        };
        self.status()["cluster"]["partitions"].as_array().unwrap().iter().map(owner).collect()
    }

    /// Waits until these nodes share all partitions evenly, as each of them sees it. The last stays asked.
    #[track_caller]
    pub fn settle(&self, nodes: &[usize]) {
        // With Tansu a rebalance can pass through an even share, and members hear of its next round by heartbeat.
        let steady = Duration::from_secs(if self.kafka.is_mock() || nodes.len() == 1 { 0 } else { 4 });
        let (mut seen, mut since) = (Vec::new(), Instant::now());
        until(&format!("nodes {nodes:?} to share the partitions"), || {
            let is_even = nodes.iter().all(|&asked| {
                self.ask(asked);
                let owners = self.owners();
                if owners != seen {
                    (seen, since) = (owners.clone(), Instant::now());
                }
                let shares =
                    nodes.iter().map(|&node| owners.iter().filter(|one| **one == Some(node)).count());
                shares.clone().sum::<usize>() == owners.len()
                    && shares.min() == Some(owners.len() / nodes.len())
            });
            is_even && since.elapsed() >= steady
        });
    }

    /// Waits until the status gives this as the reason why the partition is unavailable, and returns all of it.
    #[track_caller]
    pub fn until_unavailable(&self, partition: usize, cause: &str) -> String {
        let mut found = String::new();
        until_equal(&format!("partition {partition} to be unavailable"), cause.to_string(), || {
            found = self.status()["cluster"]["partitions"][partition]["unavailable"].to_string();
            if found.contains(cause) { cause.into() } else { found.clone() }
        });
        found
    }

    /// The node that has the home partition.
    pub fn home(&self) -> usize {
        self.owners()[0].expect("home is unavailable")
    }

    pub fn signal(&mut self, node: usize, signal: Signal) {
        self.nodes[node].process().signal(signal);
    }

    /// Waits until so many readings are stored, through any faults.
    #[track_caller]
    pub fn until_stored(&self, readings: usize) {
        until(&format!("{readings} stored readings"), || {
            let status = self.status();
            status["complete"] == true && status["readings"].as_u64().unwrap() >= readings as u64
        });
    }
}
