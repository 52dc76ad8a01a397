//! The checks of `doctor` that all daemons share. They change nothing, and may run beside the daemon.

use std::fmt::Display;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::net::TcpStream;
use tokio::time::timeout;
use wattmesh_protocol::{DAY, Millis, timestamp};

use crate::clock::{self, PLAUSIBLE, TOLERANCE};
use crate::config;
use crate::daemon::Daemon;
use crate::identity::Identity;
use crate::link::{self, Address, Choice, Connection, Dialer};
use crate::mqtt::{Heard, Listener, Mqtt};

pub const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const LEAST_FREE: u64 = 100 << 20;

/// Prints a line for each check, and below each fault what to do about it.
#[derive(Default)]
pub struct Checkup {
    problems: usize,
}

/// A closed pipe, as in `doctor | head`, would make `println!` panic.
fn say(line: impl Display) {
    _ = writeln!(io::stdout(), "{line}");
}

impl Checkup {
    pub async fn examine<D: Daemon>(&mut self, path: &Path) {
        say(D::NAME);
        match config::load(path).and_then(|config| D::check(&config).map(|()| config)) {
            Ok(config) => {
                self.good("settings", path.display());
                D::examine(&config, self).await;
            }
            Err(error) => self.problem(
                "settings",
                error,
                "Correct them. If a file cannot be read, try again with sudo.",
            ),
        }
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.problems == 0, "{} of these checks failed", self.problems);
        Ok(())
    }

    pub fn good(&mut self, what: &str, found: impl Display) {
        say(format_args!("  ok       {what}: {found}"));
    }

    pub fn warning(&mut self, what: &str, found: impl Display, advice: impl Display) {
        say(format_args!("  warning  {what}: {found:#}\n           {advice}"));
    }

    pub fn problem(&mut self, what: &str, found: impl Display, advice: impl Display) {
        self.problems += 1;
        say(format_args!("  PROBLEM  {what}: {found:#}\n           {advice}"));
    }

    /// Against the aggregator's time, if that is known.
    pub fn clock(&mut self, aggregator: Option<Millis>) {
        let now = clock::now().device;
        let (time, advice) =
            (timestamp(now), "Set it with `timedatectl set-ntp true`, and let NTP (UDP 123) out.");
        match aggregator {
            Some(theirs) if theirs.abs_diff(now) > TOLERANCE.unsigned_abs() => {
                let found = format!("it says {time:.0}, and the aggregator {:.0}", timestamp(theirs));
                self.problem("clock", found, advice);
            }
            Some(_) => self.good("clock", "it agrees with the aggregator's"),
            None if PLAUSIBLE.contains(&now) => self.good("clock", format!("it says {time:.0}")),
            None => self.problem("clock", format!("it says {time:.0}"), advice),
        }
    }

    pub fn disk(&mut self, state_dir: &Path) {
        let folder = state_dir.display();
        let disk = match statvfs(state_dir.ancestors().find(|folder| folder.exists()).unwrap_or(state_dir)) {
            Ok(disk) => disk,
            Err(error) => return self.problem("disk", format!("{folder}: {error}"), "Check `state_dir`."),
        };
        let free = disk.f_bavail * disk.f_frsize;
        let found = format!("{} MB are free for {folder}", free / 1_000_000);
        if disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
            let advice = "Look in `dmesg`: a card that has turned read-only by itself must be replaced.";
            self.problem("disk", format!("{folder} is read-only"), advice);
        } else if disk.f_files > 0 && disk.f_favail == 0 {
            self.problem(
                "disk",
                format!("no more files fit on the disk of {folder}"),
                "Delete some; `df -i` counts them.",
            );
        } else if free < LEAST_FREE {
            self.problem("disk", found, "Make room, or move `state_dir` to a larger disk.");
        } else {
            self.good("disk", found);
        }
    }

    /// `remedy` is for one that has expired, or soon will.
    pub fn certificate(&mut self, identity: &Identity, remedy: &str) {
        let (name, end) = (&identity.name, timestamp(identity.expires));
        let left = identity.expires - clock::now().device;
        match identity.check_issuer() {
            Err(error) => self.problem(
                "certificate",
                error,
                "It must come from the authority in `ca_file`. Enrol again.",
            ),
            Ok(()) if left <= 0 => self.problem("certificate", format!("it expired at {end}"), remedy),
            Ok(()) if left <= 14 * DAY => {
                self.warning("certificate", format!("it expires at {end}"), remedy);
            }
            Ok(()) => self.good("certificate", format!("{name}, until {end}")),
        }
    }

    /// By a TCP port that it listens on.
    pub async fn running(&mut self, service: &str, address: Option<SocketAddr>) {
        let Some(address) = address else { return };
        match timeout(ANSWER_WITHIN, TcpStream::connect(address)).await {
            Ok(Ok(_)) => self.good("service", format!("it listens on {address}")),
            _ => self.problem(
                "service",
                format!("nothing listens on {address}"),
                format!("Start it with `systemctl enable --now {service}`; `journalctl -u {service}` says why it stopped."),
            ),
        }
    }

    /// Tries both transports, and returns a connection over the better one that works.
    pub async fn link(&mut self, role: &str, dialer: &Dialer, address: &Address) -> Option<Connection> {
        let over = async |choice| {
            ensure!([Choice::Auto, choice].contains(&dialer.choice), "`transport` rules it out");
            dialer.clone().over(choice).connect(address).await.map(|(connection, _)| connection)
        };
        let what = &format!("{role} {address}");
        match tokio::join!(over(Choice::Quic), over(Choice::Tcp)) {
            (Ok(connection), _) => {
                self.good(what, format!("it answers over QUIC in {} ms", connection.rtt().as_millis()));
                Some(connection)
            }
            (_, Ok(connection)) if dialer.choice == Choice::Tcp => {
                self.good(what, format!("it answers over TCP in {} ms", connection.rtt().as_millis()));
                Some(connection)
            }
            (_, Ok(connection)) => {
                let advice = "Let UDP through to that port, with packets of 1,280 bytes.";
                self.warning(what, "it answers only over TCP, which costs more bytes", advice);
                Some(connection)
            }
            (Err(udp), Err(tcp)) => {
                let advice = if link::is_refusal(&udp) || link::is_refusal(&tcp) {
                    format!("Both ends need certificates from one authority, and that end a {role}'s.")
                } else {
                    format!(
                        "Check the name, that the {role} runs and listens beyond loopback, and firewalls."
                    )
                };
                self.problem(what, format!("QUIC: {udp:#}; TCP: {:#}", tcp.root_cause()), advice);
                None
            }
        }
    }

    pub async fn broker(&mut self, settings: Option<&Mqtt>) {
        let Some(settings) = settings else { return };
        let login = async {
            let mut listener = Listener::new(settings, &["wattmesh/status/+".into()], None)?;
            match timeout(ANSWER_WITHIN, listener.next()).await.ok().context("no answer")? {
                Heard::Lost(cause) => Err(anyhow::Error::msg(cause)),
                _ => Ok(()),
            }
        };
        let what = &format!("broker {}", settings.url);
        match login.await {
            Ok(()) => self.good(what, "it takes this login"),
            Err(error) => self.problem(what, error, "Check that it runs, and the `url` and login in [mqtt]."),
        }
    }
}
