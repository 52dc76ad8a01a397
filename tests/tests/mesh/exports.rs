//! Files as portals and devices save them: through `read`, `detect`, `replay` and an agent.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use wattmesh_tests::{Mesh, Process, Reading, assert_same, fails, program, readings, shared_data, until};

/// The file, its zone, a series as `meter/channel` or the end of that, and its count, sum and unit.
const ANSWERS: [(&str, &str, &str, usize, f64, &str); 11] = [
    ("fluvius_nl.csv", "Europe/Brussels", "/Afname Dag", 547, 18.142, "kWh"),
    ("enedis_linky.csv", "Europe/Paris", "/valeur", 17_520, 14_605_198.0, "W"),
    ("enel_wide.csv", "Europe/Rome", "", 2880, 269.281, ""),
    ("homewizard_cumulative.csv", "Europe/Amsterdam", "/import_t1", 2880, 25_275_866.349, "kWh"),
    ("home_assistant_history.csv", "UTC", "", 14_516, 118_281_080.284, ""),
    ("shelly_em3.csv", "Europe/Berlin", "/active_energy_a", 57_158, 1_923_176.27, "Wh"),
    ("uci_household.txt", "Europe/Paris", "/global_active_power", 12_255, 22_331.868, ""),
    ("Example_NEM12_month_solar.csv", "Australia/Sydney", "/E1", 8928, 270.738, "kWh"),
    ("Example_NEM12_month_solar.csv", "Australia/Sydney", "/B1", 8928, 589.172, "kWh"),
    ("Example_NEM12_multiple_meters.csv", "Australia/Sydney", "NCDE001111/E2", 192, 19_200.0, "Wh"),
    ("Example_NEM12_multiple_quality.csv", "Australia/Sydney", "/E1", 48, 896.99, "kWh"),
];

/// The output and the log of a command that has no complaint.
fn run(command: &str, path: &Path, zone: &str) -> (String, String) {
    let mut process = Process::spawn(program("wattmesh").arg(command).arg(path).args(["--timezone", zone]));
    assert!(process.wait().success() && !process.log().contains("warn:"), "{}", process.log());
    (process.output(), process.log())
}

fn by_series_and_time(mut readings: Vec<Reading>) -> Vec<Reading> {
    readings.sort_by_cached_key(|one| (one.channel.clone(), one.time.clone(), one.bits));
    readings
}

#[test]
fn every_export_gives_its_answer_with_only_a_time_zone() {
    let Some(folder) = shared_data("exports") else { return };
    for (name, zone, series, count, sum, unit) in ANSWERS {
        let (output, log) = run("read", &folder.join(name), zone);
        assert!(log.contains(name) && log.contains("values: "), "{log}");
        let mut found = readings(&output);
        found.retain(|one| format!("{}/{}", one.meter, one.channel).ends_with(series));
        assert_eq!((found.len(), &*found[0].unit), (count, unit), "{name}");
        assert!(
            (found.iter().map(|one| f64::from_bits(one.bits)).sum::<f64>() - sum).abs() < 0.001,
            "{name}"
        );

        // Only Shelly's repeated rows, of two channels, are kept from the detectors.
        let log = <[String; 2]>::from(run("detect", &folder.join(name), zone)).concat();
        assert_eq!(log.contains("repeated a time"), name == "shelly_em3.csv", "{log}");
        assert_eq!(log.contains(" 8,640 readings repeated"), name == "shelly_em3.csv", "{log}");
        assert_eq!(log.contains("running totals"), name.starts_with("home"), "{log}");
    }
}

#[test]
fn an_agent_stores_every_export_as_read_prints_it() {
    let Some(folder) = shared_data("exports") else { return };
    let (mut mesh, mut sources, mut expected) = (Mesh::init(), String::new(), Vec::new());
    for (name, zone, ..) in ANSWERS.iter().filter(|answer| answer.2 != "/B1") {
        let path = folder.join(name);
        sources += &format!("[[source]]\nkind = 'file'\npath = {path:?}\ntimezone = '{zone}'\n");
        expected.extend(readings(&run("read", &path, zone).0));
    }
    mesh.agent.configure(&sources);
    mesh.start();
    until("every reading", || mesh.stored() >= expected.len());
    assert_same(&by_series_and_time(mesh.query(&[])), &by_series_and_time(expected));
    let shelly = mesh.query(&["--meter", "shelly_em3", "--channel", "active_energy_a", "--flags"]);
    assert_eq!(shelly.iter().filter(|one| one.flags.contains("repeated")).count(), 4320);
}

#[test]
fn gzip_with_the_newest_line_first_is_stored_once_and_in_order_across_kills() {
    let mut mesh = Mesh::init();
    let (path, mut gzip) = (mesh.path("shed.csv.gz"), GzEncoder::new(Vec::new(), Compression::fast()));
    let lines: String =
        (0..150_000).rev().map(|at| format!("{},{}\n", 1_700_000_000 + 60 * at, at % 7)).collect();
    gzip.write_all(format!("time,kw\n{lines}").as_bytes()).unwrap();
    fs::write(&path, gzip.finish().unwrap()).unwrap();
    let expected = readings(&run("read", &path, "UTC").0);
    assert!(expected.len() == 150_000 && expected.is_sorted_by_key(|one| &one.time));

    mesh.agent.configure(&format!("[[source]]\nkind = 'file'\npath = {path:?}"));
    mesh.start();
    for stored in [1, 50_000, 100_000] {
        until("more readings", || mesh.stored() >= stored);
        mesh.agent.kill();
        mesh.agent.start();
    }
    mesh.assert_stores(&expected);

    mesh.run(&["replay", path.to_str().unwrap()]);
    let all = mesh.query(&["--flags"]);
    assert_eq!(all.len(), 300_000);
    assert!(all.iter().all(|one| !one.flags.contains("late")));
}

#[test]
fn an_ambiguous_file_names_the_flag_that_settles_it() {
    let mesh = Mesh::init();
    fs::write(mesh.path("a.csv"), "time,kw\n01/02/2024 00:00,1\n").unwrap();
    assert!(fails(&mut mesh.cli(&["read", "a.csv"])).contains("set --date-order to dmy or mdy"));
    assert!(mesh.run(&["read", "a.csv", "--date-order", "dmy"]).contains("2024-02-01"));
}
