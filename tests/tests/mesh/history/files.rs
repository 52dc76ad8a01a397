//! Other programs read the files, whatever has happened to the aggregator.

use std::fs;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use wattmesh_tests::{
    Mesh, PATIENCE, Parquet, assert_same, fails, readings, shared_data, succeeds, until, until_equal,
};

use super::{bytes_in, eager, files_in, until_compacted};

#[test]
fn real_readings_take_at_most_1_7_bytes_and_duckdb_and_polars_agree_with_query() {
    let Some((duckdb, polars)) = Parquet::duckdb().zip(Parquet::polars()) else { return };
    for (name, glob, count) in [("cambridge", "electricity/*/*.csv", 262_800), ("london", "*.csv", 172_164)] {
        let Some(folder) = shared_data(name) else { return };
        let mut mesh = Mesh::init_with(&["--follow", folder.join(glob).to_str().unwrap()]);
        mesh.start();
        until_equal("the readings to be stored", count, || mesh.stored());
        let stored = mesh.query(&[]);
        mesh.aggregator.stop();

        let history = mesh.aggregator.state("history");
        let per_reading = bytes_in(&history) as f64 / count as f64;
        assert!(per_reading <= 1.7, "{name}: {per_reading} bytes a reading");
        println!("{name}: {per_reading} bytes a reading");
        assert_same(&[&duckdb, &polars][usize::from(name == "london")].read(&history), &stored);
    }
}

#[test]
fn kills_in_the_middle_of_compactions_and_merges_lose_and_repeat_nothing() {
    let Some(duckdb) = Parquet::duckdb() else { return };
    let (mut mesh, mut caught) = (eager(), [0, 0]);
    let (mut meters, history) = (mesh.meters(5), mesh.aggregator.state("history/readings"));
    mesh.start();
    // A draft's name has a `#`, and the other is there only while merged files are swapped in.
    let (signs, started) = (["#", "being-replaced.parquet"], Instant::now());
    while caught.iter().any(|&times| times < 2) {
        assert!(started.elapsed() < 2 * PATIENCE, "it was caught only {caught:?} times");
        let kind = usize::from(caught[0] > caught[1]);
        let is_midway = || {
            files_in(&history).iter().any(|file| {
                let name = file.to_str().unwrap();
                if kind == 0 { name.contains(signs[0]) } else { name.ends_with(signs[1]) }
            })
        };
        meters.write(40);
        let since = Instant::now();
        while since.elapsed().as_millis() < 150 {
            if is_midway() {
                mesh.aggregator.kill();
                caught[kind] += usize::from(is_midway());
                mesh.aggregator.start();
                // They would otherwise wait to notice.
                for node in [&mut mesh.gateway, &mut mesh.agent] {
                    node.stop();
                    node.start();
                }
            }
        }
    }
    mesh.assert_stores(&meters.written);
    mesh.aggregator.stop();
    assert_same(&duckdb.read(&history), &meters.written);
    assert!(files_in(&history).iter().all(|file| file.extension().unwrap() == "parquet"));
}

#[test]
fn late_readings_land_in_their_year_and_in_order() {
    let (mut mesh, Some(duckdb)) = (eager(), Parquet::duckdb()) else { return };
    let mut meters = mesh.meters(1);
    mesh.start();
    until_compacted(&mesh, 100);
    meters.write_text("flat-0,2023-12-31T23:59:00Z,7\nflat-0,2024-01-01T00:10:30Z,8\n");
    until_compacted(&mesh, 102);

    let stored = mesh.query(&[]);
    assert_eq!([&stored[0], &stored[12]].map(|late| f64::from_bits(late.bits)), [7.0, 8.0]);
    mesh.aggregator.stop();
    assert_eq!(duckdb.read(&mesh.aggregator.state("history/readings/year=2023")), stored[..1]);
    assert_eq!(duckdb.read(&mesh.aggregator.state("history/readings/year=2024")), stored[1..]);
}

#[test]
fn nothing_expires_until_a_retention_is_set() {
    let mut mesh = eager();
    let mut meters = mesh.meters(1);
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    for hours in [24 * 12, 24 * 11, 24 * 9, 1] {
        meters.write_text(&format!("flat-0,{},{hours}\n", now - SignedDuration::from_hours(hours)));
    }
    mesh.start();
    until_compacted(&mesh, 104);
    mesh.aggregator.stop();
    mesh.aggregator.configure("history.retention = '10d'");
    mesh.aggregator.start();
    until_equal("expiry", 102, || mesh.aggregator.dropped("readings", "expired"));
    let left: Vec<_> = mesh.query(&[]).iter().map(|reading| f64::from_bits(reading.bits)).collect();
    assert_eq!((left, mesh.stored()), (vec![216.0, 1.0], 2));
    assert!(!mesh.aggregator.state("history/readings/year=2024").exists());
}

#[test]
fn a_damaged_file_is_counted_and_told_of_until_it_is_put_back() {
    let mut mesh = eager();
    let mut meters = mesh.meters(2);
    mesh.start();
    until_compacted(&mesh, 200);
    let file = files_in(&mesh.aggregator.state("history/readings")).remove(0);
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() / 2]).unwrap();
    meters.write(5);
    until("the next readings", || mesh.stored() == 210);

    let query = mesh.cli(&["query"]).output().unwrap();
    let (left, said) =
        (readings(str::from_utf8(&query.stdout).unwrap()).len(), String::from_utf8(query.stderr).unwrap());
    assert!(left < 210 && said.contains(&format!("{} stored readings were lost", 210 - left)), "{said}");
    assert!(fails(&mut mesh.cli(&["export", "out"])).contains("the export may lack"));
    fs::write(&file, whole).unwrap();
    assert_same(&readings(&succeeds(&mut mesh.cli(&["query"]))), &meters.written);
    assert_eq!((mesh.stored(), &mesh.status()["damaged_readings"]), (210, &0.into()));
}
