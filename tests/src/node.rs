//! One daemon: its settings, its process and its metrics.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use toml::{Table, Value};

use crate::{PATIENCE, Process, Signal, program};

pub struct Node {
    pub config: PathBuf,
    /// Variables for its next start.
    pub environment: Vec<(&'static str, String)>,
    role: &'static str,
    process: Option<Process>,
}

impl Node {
    pub fn new(role: &'static str, folder: &Path) -> Node {
        Node { config: folder.join(format!("{role}.toml")), environment: Vec::new(), role, process: None }
    }

    pub fn role(&self) -> &'static str {
        self.role
    }

    pub fn command(&self) -> Command {
        let mut command = program(&format!("wattmesh-{}", self.role));
        command.arg("--config").arg(&self.config).envs(self.environment.clone());
        command
    }

    /// Returns once it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the {} runs already", self.role);
        self.process.insert(Process::spawn(&mut self.command())).wait_for_log("is ready");
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process().stop();
        self.process = None;
    }

    /// Sends SIGKILL.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process().signal(Signal::KILL);
        self.process = None;
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("it is not running")
    }

    /// Lays this TOML over its settings. Tables are merged, and anything else is replaced.
    pub fn configure(&self, toml: &str) {
        let mut settings = self.settings();
        merge(&mut settings, toml.parse().unwrap());
        fs::write(&self.config, settings.to_string()).unwrap();
    }

    pub fn settings(&self) -> Table {
        fs::read_to_string(&self.config).unwrap().parse().unwrap()
    }

    pub fn address(&self) -> String {
        self.setting("listen")
    }

    /// That in an aggregator's `token_file`.
    pub fn token(&self) -> String {
        let file =
            self.config.with_file_name("").join(self.settings()["api"]["token_file"].as_str().unwrap());
        fs::read_to_string(file).unwrap().trim().into()
    }

    /// A file or a folder in its `state_dir`.
    pub fn state(&self, name: &str) -> PathBuf {
        self.config.with_file_name("").join(self.setting("state_dir")).join(name)
    }

    fn setting(&self, key: &str) -> String {
        self.settings()[key].as_str().unwrap().into()
    }

    /// A sample from its metrics, named without the `wattmesh_`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> usize {
        let (_, page) = http_get(&format!("http://{}/metrics", self.setting("metrics")), None);
        let sample = page.lines().find_map(|line| line.strip_prefix(&format!("wattmesh_{name} ")));
        sample.unwrap_or_else(|| panic!("no {name} in:\n{page}")).parse().unwrap()
    }

    #[track_caller]
    pub fn dropped(&self, what: &str, reason: &str) -> usize {
        self.metric(&format!("dropped_total{{what=\"{what}\",reason=\"{reason}\"}}"))
    }
}

fn merge(settings: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (settings.get_mut(&key), change) {
            (Some(Value::Table(table)), Value::Table(changes)) => merge(table, changes),
            (_, change) => _ = settings.insert(key, change),
        }
    }
}

/// The status and the body.
pub fn http_get(url: &str, authorization: Option<&str>) -> (u16, String) {
    let mut request = ureq::get(url);
    if let Some(authorization) = authorization {
        request = request.header("Authorization", authorization);
    }
    let request = request.config().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
    let mut response = request.build().call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}
