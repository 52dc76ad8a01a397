//! A throwaway machine with systemd, as its administrator sees it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use wattmesh_tests::{Meters, SoftRoce, http_get};

use crate::{package, unpack};

/// The file that the agent follows.
pub const INPUT: &str = "/srv/meters.csv";

/// There is one only inside the guest, so nothing that takes it can change the host.
pub struct Guest {
    pub roce: SoftRoce,
}

impl Guest {
    /// See [`SoftRoce::enter`].
    pub fn enter() -> Option<Guest> {
        let guest = Guest { roce: SoftRoce::enter_with_systemd()? };
        // The host's own, if it has any. Without a manual's index to rebuild, dpkg is quicker too.
        guest.run("rm -rf /etc/wattmesh /var/lib/wattmesh /var/lib/man-db/auto-update");
        Some(guest)
    }

    /// The output of a shell command that must succeed. Emulation is slow, so only the guest's time limits it.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", output.status);
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn install(&self, names: &[&str]) {
        let files = names.iter().map(|name| format!(" '{}'", package(name, "amd64").display()));
        self.run(&format!("dpkg --install{}", files.collect::<String>()));
    }

    /// Installs the same package under a later version.
    pub fn upgrade(&self, name: &str) {
        let root = unpack(&package(name, "amd64"));
        let root = root.path().display();
        self.run(&format!("sed -i '/^Version:/s/$/.1/' {root}/DEBIAN/control; chmod 755 {root}"));
        self.run(&format!("dpkg-deb -Znone --build {root} /run/later.deb; dpkg --install /run/later.deb"));
        assert!(self.run(&format!("dpkg-query --show {name}")).ends_with(".1"));
    }

    /// As `systemctl edit` would.
    pub fn edit(&self, role: &str, lines: &str) {
        let folder = format!("/etc/systemd/system/wattmesh-{role}.service.d");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder + "/override.conf", format!("[Service]\n{lines}\n")).unwrap();
        self.run("systemctl daemon-reload");
    }

    pub fn show(&self, role: &str, property: &str) -> String {
        self.run(&format!("systemctl show --value --property {property} wattmesh-{role}"))
    }

    pub fn journal(&self, role: &str) -> String {
        self.run(&format!("journalctl --output cat --unit wattmesh-{role}"))
    }

    pub fn may_read(&self, role: &str, file: &str) -> bool {
        let user = format!("setpriv --reuid wattmesh-{role} --regid wattmesh-{role} --init-groups");
        self.run(&format!("test -f {file}; {user} test -r {file} && echo yes || echo no")) == "yes"
    }

    pub fn meters(&self, count: usize) -> Meters {
        fs::create_dir_all("/srv").unwrap();
        let meters = Meters::new(Path::new(INPUT), count);
        self.run(&format!("chmod 644 {INPUT}"));
        meters
    }

    /// At the address that `wattmesh init` gives an agent.
    pub fn spooled(&self) -> usize {
        let (_, page) = http_get("http://127.0.0.1:7403/metrics", None);
        page.lines().find_map(|line| line.strip_prefix("wattmesh_spool_readings ")).unwrap().parse().unwrap()
    }
}
