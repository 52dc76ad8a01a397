//! What goes wrong on a device in the field.

mod brokers;
mod budgets;
mod card;
mod clocks;
mod disks;
mod soak;

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use wattmesh_tests::Node;

/// Says whether the test may go on: mounts and network namespaces need root.
fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs root");
        let _ = writeln!(io::stderr(), "skipped: this test needs root");
    }
    is_root
}

/// A number from one of the running daemon's files in `/proc`.
fn figure(node: &Node, file: &str, name: &str) -> usize {
    let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let config = node.config.as_os_str().as_bytes();
    let is_it = |arguments: Vec<u8>| arguments.split(|&byte| byte == 0).any(|argument| argument == config);
    let process = processes.find(|process| fs::read(process.join("cmdline")).is_ok_and(is_it)).unwrap();
    let text = fs::read_to_string(process.join(file)).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}
