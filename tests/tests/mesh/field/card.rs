//! A small file system for a daemon's state. It is mounted in a namespace of its own, and goes with the test.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use wattmesh_tests::{Node, Process, installed, succeeds};

pub struct Card {
    _holder: Process,
    pid: String,
    folder: TempDir,
}

impl Card {
    /// Of 16 MiB. `None` if the test must be skipped.
    pub fn tmpfs() -> Option<Card> {
        Card::mount("mount -t tmpfs -o size=16m card card")
    }

    /// On a device whose blocks are only made as they are written, in the file system at `medium`.
    pub fn ext4() -> Option<Card> {
        installed("mkfs.ext4")?;
        Card::mount(
            "mkdir medium; mount -t tmpfs -o size=24m medium medium; truncate -s 64m medium/image
            PATH=$PATH:/usr/sbin mkfs.ext4 -q -b 4096 -O ^has_journal -E lazy_itable_init=0,nodiscard medium/image
            mount -o loop,errors=continue medium/image card",
        )
    }

    fn mount(script: &str) -> Option<Card> {
        let (mut unshare, folder) =
            (installed("unshare").filter(|_| super::is_root())?, TempDir::new().unwrap());
        let script = format!("mkdir card\n{script}\necho $$; echo mounted >&2; exec sleep 1800");
        let mut holder = Process::spawn(unshare.current_dir(&folder).args(["--mount", "sh", "-ec", &script]));
        holder.wait_for_log("mounted");
        Some(Card { pid: holder.output().trim().into(), _holder: holder, folder })
    }

    /// As any process can reach it.
    pub fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/cwd", self.pid)).join(name)
    }

    pub fn give_to(&self, node: &Node) {
        node.configure(&format!("state_dir = '{}'", self.path("card/state").display()));
    }

    /// Takes the last byte of `card` or of `medium`.
    pub fn fill(&self, which: &str) {
        let mut filler =
            File::options().create(true).append(true).open(self.path(which).join("filler")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut filler).unwrap_err().kind(), ErrorKind::StorageFull);
    }

    pub fn free(&self, which: &str) {
        fs::remove_file(self.path(which).join("filler")).unwrap();
    }

    pub fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(self.path("card")).unwrap();
        disk.f_bavail * disk.f_frsize
    }

    /// Runs the daemon in the card's namespace, for one that must have a path with no link in it.
    pub fn run(&self, node: &Node) -> Process {
        node.configure(&format!("state_dir = '{}'", self.folder.path().join("card/state").display()));
        let daemon = node.command();
        let mut process = Process::spawn(self.inside().arg(daemon.get_program()).args(daemon.get_args()));
        process.wait_for_log("is ready");
        process
    }

    /// `ro` fails while a file on it is open for writing.
    pub fn remount(&self, mode: &str) {
        let options = format!("remount,{mode}");
        succeeds(self.inside().args(["mount", "-o", &options]).arg(self.folder.path().join("card")));
    }

    fn inside(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.pid]);
        command
    }
}
