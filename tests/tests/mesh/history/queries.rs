//! `query` and `export`.

use std::fs;

use wattmesh_tests::{Mesh, Parquet, assert_same, fails, until_equal};

use super::files_in;
use crate::feeds::json_reading;

#[test]
fn a_query_selects_and_thins_alike_in_the_log_and_in_the_files() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(3);
    meters.write_spikes(2);
    fs::write(mesh.path("north.csv"), "meter,time,kw\nshed,2024-01-01T00:00Z,3\n").unwrap();
    mesh.agent.configure(
        "source = [{ kind = 'file', path = 'meters.csv' },
        { kind = 'file', path = 'north.csv', labels = { site = 'north, far', floor = '2' } }]",
    );
    mesh.start();
    until_equal("the readings to be stored", meters.written.len() + 1, || mesh.stored());
    for compacted in [0, mesh.stored()] {
        assert_eq!(mesh.status()["history"]["readings"], compacted);
        let labelled = mesh.query(&["--label", "site=north, far", "--label", "floor=2"]);
        assert_eq!(labelled.iter().map(|reading| &reading.meter).collect::<Vec<_>>(), ["shed"]);
        assert!(mesh.query(&["--label", "site=north"]).is_empty());

        let span = ["--meter", "flat-1", "--from", "2024-01-01T01:00Z", "--to", "2024-01-01T02:10Z"];
        let all = mesh.query(&span);
        let expected: Vec<_> = meters.written.iter().skip(1).step_by(3).skip(60).take(70).cloned().collect();
        assert_eq!(all, expected);
        let lines = mesh.json_lines(&[&["query"], &span[..]].concat());
        assert_eq!(lines.iter().map(json_reading).collect::<Vec<_>>(), all);

        let extremes = all.chunks(30).flat_map(|half_hour| {
            let by_value = |at: &usize| half_hour[*at].bits;
            let mut places =
                [(0..half_hour.len()).min_by_key(by_value), (0..half_hour.len()).max_by_key(by_value)];
            places.sort();
            places.map(|at| half_hour[at.unwrap()].clone())
        });
        let thinned = mesh.query(&[&span[..], &["--every", "30m"]].concat());
        assert_eq!(thinned, extremes.collect::<Vec<_>>());
        assert!(thinned.contains(&meters.spikes[1]));
        mesh.aggregator.stop();
        mesh.aggregator.start();
    }
}

#[test]
fn an_export_has_all_that_is_stored_and_overwrites_nothing() {
    let (mut mesh, Some(duckdb)) = (Mesh::init(), Parquet::duckdb()) else { return };
    mesh.aggregator.start();
    assert_eq!(mesh.run(&["export", "none"]), "Exported 0 readings to none.\n");
    assert_eq!(duckdb.read(&mesh.path("none")), []);
    mesh.aggregator.stop();

    let mut meters = mesh.meters(4);
    mesh.start();
    mesh.assert_stores(&meters.written);
    mesh.aggregator.stop();
    mesh.aggregator.start();
    meters.write(10);
    mesh.assert_stores(&meters.written);
    mesh.run(&["export", "out/all"]);
    assert_same(&duckdb.read(&mesh.path("out/all")), &meters.written);
    assert_eq!(mesh.run(&["export", "one", "--meter", "flat-2"]), "Exported 110 readings to one.\n");

    assert!(fails(&mut mesh.cli(&["export", "out"])).contains("out is not empty"));
    assert_eq!(files_in(&mesh.path("out")), [mesh.path("out/all/readings-0001.parquet")]);
}
