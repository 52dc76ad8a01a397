//! Real verbs with no hardware: a test runs itself again in a guest that has a Soft-RoCE device.

use std::net::IpAddr;
use std::process::Command;
use std::{env, fs, thread};

use crate::{checkout, installed};

pub struct SoftRoce {
    /// The device's address. RDMA does not work on loopback.
    pub host: IpAddr,
}

impl SoftRoce {
    /// Start a test with `let Some(roce) = SoftRoce::enter() else { return };`, on the test's own thread.
    /// Outside the guest it returns `None`, once the test has passed inside or was skipped.
    ///
    /// Each call boots a guest, which takes some 8 s. The test is root there, on an emulated and slow
    /// machine with a network of its own, and its files are gone afterwards.
    #[track_caller]
    pub fn enter() -> Option<SoftRoce> {
        SoftRoce::enter_by("tests/with-soft-roce")
    }

    /// The same, and systemd runs the guest's services.
    #[track_caller]
    pub fn enter_with_systemd() -> Option<SoftRoce> {
        installed("systemctl").and_then(|_| SoftRoce::enter_by("tests/with-systemd"))
    }

    #[track_caller]
    fn enter_by(script: &str) -> Option<SoftRoce> {
        if let Ok(host) = env::var("SOFT_ROCE_ADDR") {
            return Some(SoftRoce { host: host.parse().unwrap() });
        }
        installed("qemu-system-x86_64").and(installed("rdma"))?;
        let mut guest = Command::new(checkout().join(script));
        guest.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
        let output = guest.args(["--exact", "--include-ignored", "--nocapture", "--color=never"]).output();
        let output = output.unwrap();
        let [report, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        eprintln!("{log}{report}");
        assert!(
            output.status.success() && report.contains("ok. 1 passed"),
            "in the guest: {}",
            output.status
        );
        None
    }

    /// How many packets the device has received, from all processes. Each holds at most 1 KiB.
    pub fn packets(&self) -> usize {
        self.counter("rcvd_pkts")
    }

    pub fn counter(&self, name: &str) -> usize {
        let path = format!("/sys/class/infiniband/rxe0/ports/1/hw_counters/{name}");
        fs::read_to_string(path).unwrap().trim().parse().unwrap()
    }
}
