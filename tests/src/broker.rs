//! A Mosquitto that keeps sessions and retained messages across a restart.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::subscriber::messages;
use crate::{Message, Ports, Process, Subscriber, installed, succeeds, until};

/// Mosquitto always has a retained message here.
const LAST_TOPIC: &str = "$SYS/broker/version";

pub struct Broker {
    process: Option<Process>,
    mosquitto: Command,
    /// The first is its listener's. The others are for a test's own settings.
    pub ports: Ports,
    folder: TempDir,
}

impl Broker {
    /// `None` if the test must be skipped.
    pub fn running() -> Option<Broker> {
        let mut broker = Broker::stopped()?;
        broker.start();
        Some(broker)
    }

    pub fn stopped() -> Option<Broker> {
        let mosquitto = installed("mosquitto_sub").and(installed("mosquitto"))?;
        let mut broker =
            Broker { process: None, mosquitto, ports: Ports::claim(), folder: TempDir::new().unwrap() };
        broker.configure("", "");
        let config = broker.path("mosquitto.conf");
        broker.mosquitto.current_dir(&broker.folder).arg("-c").arg(config);
        Some(broker)
    }

    /// Puts lines before and after the rig's own, which end with a listener that is open to all.
    pub fn configure(&self, before: &str, after: &str) {
        // Started as root, it would otherwise become a user who cannot enter its folder.
        let general = "user root\npersistence true\nmax_queued_messages 1000000\nconnection_messages false";
        let listener = format!("listener {} 127.0.0.1\nallow_anonymous true", self.ports.first);
        fs::write(self.path("mosquitto.conf"), [before, general, &listener, after, ""].join("\n")).unwrap();
    }

    /// A file in the folder that it runs in.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("mqtt://{}", self.ports.address(0))
    }

    pub fn start(&mut self) {
        self.process.insert(Process::spawn(&mut self.mosquitto)).wait_for_log(" running");
    }

    pub fn stop(&mut self) {
        self.process.take().expect("it is not running").stop();
    }

    /// Hears all that is published from now on, even across a restart. A broker has one at a time.
    pub fn subscribe(&self) -> Subscriber {
        Subscriber::start(|| self.client("wattmesh/#"))
    }

    /// What a newcomer to these topics is told.
    pub fn retained(&self, topics: &str) -> Vec<Message> {
        let newcomer = Process::spawn(self.client(topics).args(["-t", LAST_TOPIC]));
        until("the retained messages", || newcomer.output().contains(LAST_TOPIC));
        messages(&newcomer).into_iter().take_while(|message| message.topic != LAST_TOPIC).collect()
    }

    pub fn publish(&self, topic: &str, payload: &str, retain: bool) {
        let mut client = installed("mosquitto_pub").unwrap();
        client.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.ports.first.to_string(),
            "-q",
            "1",
            "-t",
            topic,
            "-m",
            payload,
        ]);
        succeeds(client.args(retain.then_some("-r")));
    }

    fn client(&self, topics: &str) -> Command {
        let mut client = installed("mosquitto_sub").unwrap();
        client.args(["-h", "127.0.0.1", "-p", &self.ports.first.to_string(), "-F", "%t\\t%p", "-t", topics]);
        client
    }
}
