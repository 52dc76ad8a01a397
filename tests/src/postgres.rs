//! A PostgreSQL on loopback, which takes only TLS and passwords there.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::checkout::or_skip;
use crate::{Ports, Process, Signal, succeeds};

/// It refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    process: Option<Process>,
    programs: PathBuf,
    ports: Ports,
    folder: TempDir,
}

impl Postgres {
    /// `None` if the test must be skipped.
    pub fn running(cert_file: &Path, key_file: &Path) -> Option<Postgres> {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let programs =
            versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
        let programs = or_skip("PostgreSQL", programs.max())?;
        let mut server =
            Postgres { process: None, programs, ports: Ports::claim(), folder: TempDir::new().unwrap() };
        let (folder, user) = (server.folder.path(), rustix::process::getuid().is_root().then_some(NOBODY));
        chown(folder, user, user).unwrap();
        let program = |name: &str| {
            let mut command = Command::new(server.programs.join(name));
            command.current_dir(folder).env_clear().args(["-D", "data"]);
            user.into_iter().for_each(|user| _ = command.uid(user).gid(user));
            command
        };
        succeeds(program("initdb").args([
            "--no-sync",
            "--username",
            "rig",
            "--auth",
            "trust",
            "--encoding",
            "UTF8",
        ]));
        for (from, to) in [(cert_file, "data/server.crt"), (key_file, "data/server.key")] {
            fs::copy(from, folder.join(to)).and_then(|_| chown(folder.join(to), user, user)).unwrap();
            fs::set_permissions(folder.join(to), Permissions::from_mode(0o600)).unwrap();
        }
        let rules = "local all rig trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
        fs::write(folder.join("data/pg_hba.conf"), rules).unwrap();
        let mut command = program("postgres");
        command
            .args(["-F", "-l", "-h", "127.0.0.1", "-p", &server.ports.first.to_string(), "-k"])
            .arg(folder);
        server.process.insert(Process::spawn(&mut command)).wait_for_log("ready to accept connections");
        Some(server)
    }

    pub fn address(&self) -> String {
        self.ports.address(0)
    }

    /// The rows that the SQL gives, as a superuser.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.env_clear().args([
            "-XAt",
            "-U",
            "rig",
            "-d",
            "postgres",
            "-p",
            &self.ports.first.to_string(),
            "-h",
        ]);
        succeeds(psql.arg(self.folder.path()).args(["-c", sql]))
    }
}

impl Drop for Postgres {
    /// A kill would leave its shared memory behind.
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.signal(Signal::INT);
            process.wait();
        }
    }
}
