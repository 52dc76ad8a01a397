//! Versions outlast crashes, whole or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use wattmesh_tests::chronicle::Chronicle;
use wattmesh_tests::{Api, Mesh};

use super::{add_version, assert_reads_like, bulky};

#[test]
fn as_of_reads_match_a_naive_list_through_kills_stops_and_lost_indexes() {
    let (mut mesh, mut random) = (Mesh::init(), fastrand::Rng::with_seed(8));
    let (api, mut grids) =
        (Api::as_admin(&mesh.aggregator), [("default", Chronicle::new(1)), ("north", Chronicle::new(2))]);
    mesh.aggregator.start();
    for round in 0..9 {
        for (grid, chronicle) in &mut grids {
            (0..random.u8(1..12)).for_each(|_| add_version(&api, grid, chronicle));
        }
        if random.bool() {
            mesh.aggregator.kill()
        } else {
            mesh.aggregator.stop()
        }
        match round % 3 {
            0 => fs::remove_dir_all(mesh.aggregator.state("topology")).unwrap(),
            1 => fs::write(mesh.aggregator.state("topology/conf"), "damaged").unwrap(),
            _ => {}
        }
        mesh.aggregator.start();
        grids.iter().for_each(|(grid, chronicle)| assert_reads_like(&api, grid, chronicle));
    }
}

fn last_file(folder: &Path) -> PathBuf {
    fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).max().unwrap()
}

fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

/// The logs are cut back to where a kill would have left them, which no timing could hit each time.
#[test]
fn an_import_that_a_crash_cuts_short_is_whole_or_absent_and_stays_out_of_checkpoints() {
    for (lost_bytes, expected) in [(0, 300), (5, 2), (400_000, 2)] {
        let mut mesh = Mesh::init();
        let api = Api::as_admin(&mesh.aggregator);
        let import = |buses, at| api.send(&format!("POST topology/imports?at={at}"), bulky(buses)).json();
        let count = || api.call("GET topology?at=2027-03-01").json()["vertices"].as_array().unwrap().len();
        mesh.aggregator.start();
        import(2, "2027-01-01");
        let [log, control] = ["log", "control"].map(|name| last_file(&mesh.aggregator.state(name)));
        let logged = length(&log);
        assert_eq!(import(300, "2027-02-01")["added"], 596);
        mesh.aggregator.kill();
        for (file, kept) in [(&log, logged), (&control, length(&control) - lost_bytes)] {
            File::options().write(true).open(file).unwrap().set_len(kept).unwrap();
        }
        mesh.aggregator.start();
        assert_eq!(count(), expected);

        import(300, "2027-02-01");
        let stored = length(&control);
        assert_eq!(import(300, "2027-02-02")["changed"], 0);
        mesh.aggregator.stop();
        assert!(length(&control) - stored < 200 && length(&mesh.aggregator.state("checkpoint")) < 10_000);
        mesh.aggregator.start();
        assert_eq!(count(), 300);
    }
}
