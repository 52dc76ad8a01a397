//! The daemons as systemd services.

use std::fs;
use std::os::unix::net::UnixDatagram;

use wattmesh_tests::{Mesh, PATIENCE, Process, Signal, checkout, installed, succeeds};

#[test]
fn each_daemon_reports_readiness_feeds_the_watchdog_and_announces_its_stop() {
    let mut mesh = Mesh::init();
    for node in mesh.tiers() {
        let path = node.config.with_extension("socket");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut notices = std::iter::repeat_with(|| {
            let mut buffer = [0; 256];
            let length = socket.recv(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..length]).trim().to_string()
        });
        let mut daemon =
            Process::spawn(node.command().env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "150000"));
        assert_eq!(notices.next().unwrap(), "READY=1");
        assert_eq!(
            node.metric(if node.role() == "aggregator" { "gateways_connected" } else { "uplink_connected" }),
            0
        );
        assert_eq!(notices.by_ref().take(4).collect::<Vec<_>>(), ["WATCHDOG=1"; 4]);
        daemon.signal(Signal::TERM);
        assert_eq!(notices.find(|notice| notice != "WATCHDOG=1").unwrap(), "STOPPING=1");
        assert!(daemon.wait().success());
    }
}

#[test]
fn systemd_accepts_the_units() {
    let Some(mut analyze) = installed("systemd-analyze") else { return };
    let mut mesh = Mesh::init();
    // Without this flag, an unknown key is only a warning.
    analyze.args(["verify", "--recursive-errors=no"]);
    for node in mesh.tiers() {
        let name = format!("wattmesh-{}", node.role());
        let unit = fs::read_to_string(checkout().join(format!("systemd/{name}.service"))).unwrap();
        let unit = unit.replace(&format!("/usr/bin/{name}"), node.command().get_program().to_str().unwrap());
        let copy = node.config.with_file_name(format!("{name}.service"));
        fs::write(&copy, unit).unwrap();
        analyze.arg(copy);
    }
    succeeds(&mut analyze);
}

#[test]
fn each_unit_has_an_exposure_of_two_at_most() {
    for role in ["agent", "gateway", "aggregator"] {
        let Some(mut analyze) = installed("systemd-analyze") else { return };
        // It is in tenths.
        analyze.args(["security", "--offline=true", "--threshold=20"]);
        succeeds(analyze.arg(checkout().join(format!("systemd/wattmesh-{role}.service"))));
    }
}
