//! The agent's package alone, under systemd.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use wattmesh_tests::{Broker, p1_telegram, until, until_equal};

use crate::guest::{Guest, INPUT};

const SETTINGS: &str = "/etc/wattmesh/agent.toml";

/// Only root can read them, as befits a file with the broker's password.
fn configure(guest: &Guest, broker: &Broker, tables: &str) {
    let top = "name = 'home'\nstate_dir = '/var/lib/wattmesh/agent'\nbatch.interval = '1s'";
    guest.run(&format!("umask 077; mkdir -p /etc/wattmesh; rm -f {SETTINGS}; touch {SETTINGS}"));
    fs::write(SETTINGS, format!("{top}\nmqtt.url = '{}'\n{tables}", broker.url())).unwrap();
}

fn following() -> String {
    format!("[[source]]\nkind = 'file'\npath = '{INPUT}'\n")
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn an_agent_alerts_reloads_and_is_restarted_by_the_watchdog() {
    let Some(guest) = Guest::enter() else { return };
    let broker = Broker::running().unwrap();
    let (subscriber, mut meters) = (broker.subscribe(), guest.meters(2));
    guest.install(&["wattmesh-agent"]);
    assert_eq!(["UnitFileState", "ActiveState"].map(|it| guest.show("agent", it)), ["enabled", "inactive"]);
    guest.run("if systemctl start wattmesh-agent; then exit 1; fi");

    configure(&guest, &broker, &following());
    guest.run("systemctl start wattmesh-agent");
    let pid = guest.show("agent", "MainPID");
    assert_eq!(guest.run(&format!("stat --format %U /proc/{pid}")), "wattmesh-agent");
    meters.write_spikes(1);
    subscriber.assert_spikes(&meters.spikes);

    configure(&guest, &broker, "[[stage]]\nkind = 'nonsense'");
    guest.run("if systemctl reload wattmesh-agent; then exit 1; fi");
    let stages = "[[stage]]\nkind = 'sigma'\n[[stage]]\nkind = 'limit'\nmeter = 'flat-0'\nmax = 0.5";
    configure(&guest, &broker, &(following() + stages));
    guest.run("systemctl reload wattmesh-agent");
    until("the reload", || guest.journal("agent").contains("reloaded /etc/wattmesh/agent.toml"));
    meters.write(20);
    until("the new stage's alert", || subscriber.revisions().iter().any(|alert| alert["kind"] != "spike"));
    assert_eq!(guest.show("agent", "MainPID"), pid);

    guest.run(&format!("kill -STOP {pid}"));
    until("the watchdog", || guest.journal("agent").contains("Watchdog timeout"));
    until_equal("a restart", ["1", "running"].map(String::from), || {
        ["NRestarts", "SubState"].map(|it| guest.show("agent", it))
    });
    meters.write_spikes(1);
    subscriber.assert_episode("wattmesh/alerts/flat-1/power/spike");

    guest.run("systemctl disable --now wattmesh-agent");
    guest.upgrade("wattmesh-agent");
    assert_eq!(["UnitFileState", "ActiveState"].map(|it| guest.show("agent", it)), ["disabled", "inactive"]);
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn the_agents_unit_allows_serial_ports_and_reading_the_clock_and_no_more() {
    let Some(guest) = Guest::enter() else { return };
    let broker = Broker::running().unwrap();
    let subscriber = broker.subscribe();
    guest.install(&["wattmesh-agent"]);
    // As udev would. The group may open the console's screen too, so only the unit forbids that.
    guest.run("chgrp dialout /dev/ttyS1 /dev/vcs; chmod 660 /dev/ttyS1 /dev/vcs; stty -F /dev/ttyS2 raw");
    let source = |meter, port| format!("[[source]]\nkind = 'p1'\nmeter = '{meter}'\nport = '/dev/{port}'\n");
    let limit = "[[stage]]\nkind = 'limit'\nchannel = 'power'\nmax = 5";
    configure(&guest, &broker, &(source("flat", "ttyS1") + &source("screen", "vcs") + limit));

    // clock_adjtime, first with no change and then with ADJ_FREQUENCY, in the agent's own sandbox.
    let probe = r#"for (0, 2) { print "modes $_: ", syscall(305, 0, $t = pack("L x204", $_)) < 0 ? $! : "ok", "\n" }"#;
    fs::write("/srv/clock.pl", probe).unwrap();
    guest.edit("agent", "ExecStartPre=perl /srv/clock.pl");
    guest.run("chmod 644 /srv/clock.pl; systemctl start wattmesh-agent");
    for line in ["modes 0: ok", "modes 2: Operation not permitted", "/dev/vcs: Operation not permitted"] {
        until(line, || guest.journal("agent").contains(line));
    }

    until("an alert from the serial port", || {
        fs::write("/dev/ttyS2", p1_telegram(Timestamp::now(), 9.5, "")).unwrap();
        subscriber.revisions().iter().any(|alert| alert["meter"] == "flat" && alert["value"] == 9.5)
    });
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn an_agent_starts_and_alerts_on_a_full_disk_and_on_a_read_only_one() {
    let Some(guest) = Guest::enter() else { return };
    let broker = Broker::running().unwrap();
    let (subscriber, mut meters) = (broker.subscribe(), guest.meters(2));
    guest.install(&["wattmesh-agent"]);
    configure(&guest, &broker, &following());
    guest.run("chmod 755 /etc/wattmesh; chmod 644 /etc/wattmesh/*; mount --bind -o ro /etc /etc");
    // Each disk is new, so not even the state's folder is there.
    for (number, options) in ["nr_inodes=1", "ro"].into_iter().enumerate() {
        guest.run(&format!("mount -t tmpfs -o {options} disk /var; systemctl start wattmesh-agent"));
        assert!(!Path::new("/var/lib").exists());
        meters.write_spikes(1);
        subscriber.assert_episode(&format!("wattmesh/alerts/flat-{number}/power/spike"));
        guest.run("systemctl stop wattmesh-agent; umount /var");
    }
}
