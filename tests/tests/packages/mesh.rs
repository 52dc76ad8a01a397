//! All four packages on one machine, under systemd.

use std::fs;

use wattmesh_tests::{Broker, Meters, assert_same, readings, until, until_equal};

use crate::guest::{Guest, INPUT};

const ROLES: [&str; 3] = ["aggregator", "gateway", "agent"];
const SERVICES: [&str; 3] = ["wattmesh-aggregator", "wattmesh-gateway", "wattmesh-agent"];

fn assert_stores(guest: &Guest, meters: &Meters) {
    until("all readings to be stored", || {
        readings(&guest.run("wattmesh query")).len() >= meters.written.len()
    });
    assert_same(&readings(&guest.run("wattmesh query")), &meters.written);
}

fn assert_secrets_are_kept_apart(guest: &Guest) {
    for entry in fs::read_dir("/etc/wattmesh/pki").unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let expected = match name.rsplit_once('.').unwrap() {
            ("ca", "key") => vec![],
            ("api" | "issuer", "key" | "token") => vec!["aggregator"],
            (role, "key") => vec![role],
            (_, "pem") | ("mqtt", "password") => ROLES.into(),
            _ => panic!("who may read {name}?"),
        };
        let readers =
            ROLES.into_iter().filter(|role| guest.may_read(role, &format!("/etc/wattmesh/pki/{name}")));
        assert_eq!(readers.collect::<Vec<_>>(), expected, "{name}");
    }
    assert_eq!(guest.run("find /etc/wattmesh/pki -type f ! -name '*.pem' -perm /o=rwx"), "");
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn a_mesh_from_init_runs_and_loses_nothing_to_an_upgrade_or_a_purge() {
    let Some(guest) = Guest::enter() else { return };
    let broker = Broker::running().unwrap();
    let (subscriber, mut meters, services) = (broker.subscribe(), guest.meters(2), SERVICES.join(" "));
    guest.install(&["wattmesh"]);
    guest.install(&SERVICES);
    guest.run("bash -c '. /usr/share/bash-completion/completions/wattmesh; complete -p wattmesh'");
    let url = broker.url().replace("://", "://user:secret@");
    guest.run(&format!(
        "wattmesh init /etc/wattmesh --state /var/lib/wattmesh --mqtt {url} --follow {INPUT}
        sed -i 's/^# interval = .60s./interval = \"1s\"/' /etc/wattmesh/agent.toml
        systemctl enable --now {services}"
    ));
    meters.write_spikes(1);
    subscriber.assert_spikes(&meters.spikes);
    assert_stores(&guest, &meters);
    assert_secrets_are_kept_apart(&guest);
    for role in ["aggregator", "gateway"] {
        let limits = format!("/proc/{}/limits", guest.show(role, "MainPID"));
        assert_eq!(guest.run(&format!("awk '/open files/ {{ print $4 }}' {limits}")), "65536");
    }

    // With the file gone, the spool has the only copy.
    until_equal("an empty spool", 0, || guest.spooled());
    guest.run("systemctl stop wattmesh-gateway");
    meters.write(50);
    until_equal("a backlog", 100, || guest.spooled());
    fs::remove_file(INPUT).unwrap();
    let fingerprint = "find /etc/wattmesh -type f | sort | xargs sha256sum";
    let settings = guest.run(fingerprint);
    for role in ["agent", "aggregator"] {
        let pid = guest.show(role, "MainPID");
        guest.upgrade(&format!("wattmesh-{role}"));
        assert_eq!(guest.show(role, "SubState"), "running");
        assert_ne!(guest.show(role, "MainPID"), pid);
    }
    assert_eq!(guest.spooled(), 100);

    guest.run(&format!("dpkg --remove {services}"));
    assert_eq!(ROLES.map(|role| guest.show(role, "ActiveState")), ["inactive"; 3]);
    let said = guest.run(&format!("dpkg --purge {services}"));
    for kept in ["/var/lib/wattmesh/agent", "/var/lib/wattmesh/aggregator", "/etc/wattmesh"] {
        assert!(said.contains(&format!("Kept {kept}:")), "{said}");
    }
    assert_eq!(guest.run("find /etc/systemd -name 'wattmesh*'"), "");
    assert_eq!(guest.run(fingerprint), settings);

    // As after a restore from a backup.
    guest.run("chown -R root: /etc/wattmesh /var/lib/wattmesh");
    guest.install(&SERVICES);
    guest.run(&format!("systemctl start {services}"));
    assert_stores(&guest, &meters);
    assert_eq!(ROLES.map(|role| guest.show(role, "NRestarts")), ["0"; 3]);
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn an_enrolled_agent_delivers_over_tcp_to_a_gateway_on_a_low_port() {
    let Some(guest) = Guest::enter() else { return };
    let meters = guest.meters(2);
    guest.install(&["wattmesh"]);
    guest.install(&SERVICES);
    guest.edit(
        "gateway",
        "CapabilityBoundingSet=CAP_NET_BIND_SERVICE\nAmbientCapabilities=CAP_NET_BIND_SERVICE",
    );
    guest.run(&format!(
        r#"wattmesh init /etc/wattmesh --state /var/lib/wattmesh
        cd /etc/wattmesh; rm agent.toml pki/agent.*; sed -i s/:7400/:443/ gateway.toml
        systemctl start wattmesh-aggregator wattmesh-gateway
        wattmesh-agent enrol "$(wattmesh enrol annex --upstream localhost:443)"
        sed -i "1i transport = 'tcp'" agent.toml
        printf "\n[[source]]\nkind = 'file'\npath = '{INPUT}'\n" >>agent.toml
        systemctl start wattmesh-agent"#
    ));
    assert_stores(&guest, &meters);
    assert_secrets_are_kept_apart(&guest);
    assert!(guest.run("wattmesh status").contains("annex"));
}

#[test]
#[ignore = "needs the packages: run .ci/release"]
fn the_aggregators_unit_allows_rdma() {
    let Some(guest) = Guest::enter() else { return };
    guest.install(&["wattmesh", "wattmesh-aggregator"]);
    let probe = |end| {
        let address = format!("{}:7410", guest.roce.host);
        format!(
            "wattmesh-aggregator probe --config /etc/wattmesh/aggregator.toml --transport rdma {end} {address}"
        )
    };
    // Both ends run in the service's sandbox, and the start fails unless the caller succeeds.
    let (listen, call) = (probe("--listen"), probe("--connect"));
    guest.edit("aggregator", &format!("ExecStartPre=sh -c '{listen} & until {call}; do sleep 1; done'"));
    guest.run("wattmesh init /etc/wattmesh --state /var/lib/wattmesh; systemctl start wattmesh-aggregator");
    assert!(guest.roce.packets() > 16 << 10);
}
