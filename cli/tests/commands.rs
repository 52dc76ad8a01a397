//! The commands that need no running mesh: `init`, `enrol`, `read` and `demo`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use wattmesh_tests::{Mesh, Meters, Process, Signal, assert_same, fails, program, readings, succeeds, until};

#[test]
fn only_the_owner_can_read_secrets() {
    let mut mesh = Mesh::init_with(&["--mqtt", "mqtt://ann:sesame@127.0.0.1:1"]);
    mesh.enrol_agent("annex", 1);
    let keys =
        ["pki/ca.key", "pki/agent.key", "pki/gateway.key", "pki/aggregator.key", "annex/pki/agent.key"];
    for secret in keys.into_iter().chain(["pki/api.token", "pki/mqtt.password"]) {
        assert_eq!(mesh.path(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{secret}");
    }
    assert!(!mesh.path("annex/pki/ca.key").exists());
    for node in mesh.tiers() {
        assert!(!fs::read_to_string(&node.config).unwrap().contains("sesame"));
    }
}

#[test]
fn init_and_enrol_overwrite_nothing() {
    let mesh = Mesh::init();
    let keys = || ["pki/ca.key", "pki/agent.key"].map(|key| fs::read(mesh.path(key)).unwrap());
    let before = keys();
    for arguments in [&["init", "."][..], &["enrol", "annex", "--upstream", "127.0.0.1:1", "--out", "."]] {
        assert!(fails(&mut mesh.cli(arguments)).contains("exists already"));
    }
    assert_eq!(keys(), before);

    fs::create_dir(mesh.path("half")).unwrap();
    fs::write(mesh.path("half/cli.toml"), "").unwrap();
    assert!(fails(&mut mesh.cli(&["init", "half"])).contains("exists already"));
    assert_eq!(mesh.path("half").read_dir().unwrap().count(), 1);
}

#[test]
fn a_node_with_a_folder_keeps_its_state_where_it_is_told() {
    let (mesh, enrol) =
        (Mesh::init(), ["enrol", "annex", "--upstream", "127.0.0.1:1", "--state", "/srv/mesh"]);
    assert!(fails(&mut mesh.cli(&enrol)).contains("needs --out"));
    mesh.run(&[&enrol[..], &["--role", "aggregator"]].concat());
    let settings = fs::read_to_string(mesh.path("annex/aggregator.toml")).unwrap();
    assert!(settings.contains("\nstate_dir = \"/srv/mesh/aggregator\""), "{settings}");
}

#[test]
fn read_prints_utc_names_the_meter_after_the_file_and_reports_bad_lines() {
    let folder = TempDir::new().unwrap();
    let text = "time,kw\n2024-07-01 12:00,1.5\nnoon,2\n2024-07-01 12:15,0.25\n";
    fs::write(folder.path().join("shed.csv"), text).unwrap();
    let arguments = ["read", "shed.csv", "--timezone", "Europe/Berlin"];
    let mut read = Process::spawn(program("wattmesh").current_dir(&folder).args(arguments));
    assert!(read.wait().success());
    assert_eq!(
        read.output(),
        "meter,channel,time,value,unit\n\
         shed,power,2024-07-01T10:00:00Z,1.5,kW\n\
         shed,power,2024-07-01T10:15:00Z,0.25,kW\n"
    );
    assert!(read.log().contains("shed.csv: line 3:"));
}

#[test]
fn read_goes_on_past_a_missing_file_and_then_fails() {
    let folder = TempDir::new().unwrap();
    let meters = Meters::new(&folder.path().join("here.csv"), 2);
    let mut read =
        Process::spawn(program("wattmesh").current_dir(&folder).args(["read", "gone.csv", "here.csv"]));
    assert_eq!(read.wait().code(), Some(1));
    assert!(read.log().contains("gone.csv"));
    assert_same(&readings(&read.output()), &meters.written);
}

#[test]
fn read_applies_a_plan_and_points_at_its_mistakes() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.csv"), "time,kw\n2024-07-01 12:00,1\n2024-07-01 12:15,9\n").unwrap();
    let read_with = |setting: &str| {
        fs::write(folder.path().join("plan.toml"), format!("[[stage]]\nkind = 'range'\n{setting}")).unwrap();
        let mut read = program("wattmesh");
        read.current_dir(&folder).args(["read", "a.csv", "--plan", "plan.toml", "--flags"]);
        read
    };
    let flagged = readings(&succeeds(&mut read_with("max = 5")));
    assert_eq!(flagged.iter().map(|reading| &reading.flags).collect::<Vec<_>>(), ["", "out_of_range"]);
    assert!(fails(&mut read_with("most = 5")).contains("line 3,"));
}

#[test]
fn the_demo_prints_alerts_and_cleans_up_however_it_is_ended() {
    let (input, temporary) = (tempfile::NamedTempFile::new().unwrap(), TempDir::new().unwrap());
    Meters::new(input.path(), 1).write_spikes(1);
    let (own, simulated) = (Some(input.path()), None);
    for (file, meter, signal) in [
        (simulated, "simulated-flat-", Signal::INT),
        (own, "flat-0", Signal::TERM),
        (own, "flat-0", Signal::HUP),
    ] {
        let mut demo =
            Process::spawn(program("wattmesh").arg("demo").args(file).env("TMPDIR", temporary.path()));
        until("an alert", || {
            demo.output().lines().any(|line| line.contains(" spike ") && line.contains(meter))
        });
        assert_eq!(demo.output().contains("are simulated"), file.is_none());
        assert_eq!(temporary.path().read_dir().unwrap().count(), 1);
        demo.signal(signal);
        assert!(demo.wait().success(), "{signal:?}");
        assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
    }
}
