//! Child processes that never outlive their test.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::RwLock;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use crate::until;

/// How much of its log a process shows in a test that fails.
const LINES_SHOWN: usize = 60;

/// Held for writing, it keeps every test from starting a process.
pub(crate) static SPAWNING: RwLock<()> = RwLock::new(());

pub struct Process {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let _spawning = SPAWNING.read();
        Process { child: command.spawn().unwrap(), command: format!("{command:?}"), stdout, stderr }
    }

    /// The whole lines on its standard output so far.
    pub fn output(&self) -> String {
        whole_lines(&self.stdout)
    }

    /// The whole lines on its standard error so far.
    pub fn log(&self) -> String {
        whole_lines(&self.stderr)
    }

    /// How many threads and how many open files it has.
    pub fn holdings(&self) -> [usize; 2] {
        ["task", "fd"].map(|kind| fs::read_dir(format!("/proc/{}/{kind}", self.child.id())).unwrap().count())
    }

    /// So that a test that fails does not show it.
    pub fn forget_log(&self) {
        self.stderr.as_file().set_len(0).unwrap();
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        until(&format!("{text:?} in the log of {}", self.command), || {
            let ended = self.child.try_wait().unwrap();
            let is_there = self.log().contains(text);
            assert!(is_there || ended.is_none(), "{} ended with {ended:?} before {text:?}", self.command);
            is_there
        });
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has ended by itself", self.command);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        until(&format!("the end of {}", self.command), || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0), "{}", self.command);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if self.command.contains("libfaketime") {
            // The library removes these only at a clean exit.
            for name in ["sem.faketime_sem", "faketime_shm"] {
                let _ = fs::remove_file(format!("/dev/shm/{name}_{}", self.child.id()));
            }
        }
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        if !lines.is_empty() {
            // The harness shows this only if the test fails, which may be long after this process ended.
            eprintln!(
                "--- {}\n{}",
                self.command,
                lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
            );
        }
    }
}

fn whole_lines(file: &NamedTempFile) -> String {
    let mut bytes = fs::read(file).unwrap_or_default();
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
    String::from_utf8_lossy(&bytes).into()
}

/// Starts a command whose output is read at the test's own pace.
pub fn piped(command: &mut Command) -> Child {
    let _spawning = SPAWNING.read();
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Runs the command to a clean exit, and returns its output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait().code(), Some(0), "{command:?}");
    process.output()
}

/// Runs the command to an exit with an error, and returns its log.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait().code(), Some(1), "{command:?}");
    process.log()
}
