//! `wattmesh plan`, with a plan that another release has stored.

#![allow(clippy::unwrap_used, reason = "in a test, an `unwrap` is an assertion")]

use std::fs;

use wattmesh_tests::{Mesh, fails, until_equal};

fn plan(path: &str) -> String {
    format!("delivery.start = 'beginning'\n[[destination]]\nkind = 'file'\npath = '{path}'")
}

/// Replaces a word in the control log, and gives its record the checksums of `node/src/disk/record.rs`.
fn reword(mesh: &Mesh, old: &str, new: &str) {
    let segment = mesh.aggregator.state("control").read_dir().unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&segment).unwrap();
    let word = bytes.windows(old.len()).position(|part| part == old.as_bytes()).unwrap();
    bytes[word..][..old.len()].copy_from_slice(new.as_bytes());
    let start = bytes[..word].windows(4).rposition(|part| part == b"\xF7wmr").unwrap();
    let (header, rest) = bytes[start..].split_at_mut(28);
    let length = u32::from_le_bytes(header[4..8].try_into().unwrap()) as usize;
    header[20..24].copy_from_slice(&crc32fast::hash(&rest[..length]).to_le_bytes());
    let seal = crc32fast::hash(&[&(start as u64).to_le_bytes(), &header[..24]].concat());
    header[24..].copy_from_slice(&seal.to_le_bytes());
    fs::write(segment, bytes).unwrap();
}

#[test]
fn a_plan_that_cannot_be_read_stops_alone_and_goes_on_from_its_place_once_it_is_edited() {
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(2);
    mesh.start();
    let output = mesh.aggregator.state("output");
    let delivers = |path: &str, count: usize| {
        until_equal(path, count + 1, || {
            fs::read_to_string(output.join(path)).unwrap_or_default().lines().count()
        });
    };
    for name in ["old", "other"] {
        fs::write(mesh.path(&format!("{name}.toml")), plan(&format!("{name}.csv"))).unwrap();
        mesh.run(&["plan", "create", &format!("{name}.toml")]);
    }
    let before = meters.written.len();
    delivers("old.csv", before);

    mesh.aggregator.stop();
    reword(&mesh, "path = 'old.csv'", "file = 'old.csv'");
    mesh.aggregator.start();
    assert!(mesh.aggregator.process().log().contains("plan old is stopped until it is edited"));
    meters.write(10);
    delivers("other.csv", meters.written.len());
    delivers("old.csv", before);
    assert!(mesh.run(&["plan", "show", "old"]).starts_with("Plan old is unreadable"));
    assert!(fails(&mut mesh.cli(&["plan", "start", "old"])).contains("unknown field `file`"));

    mesh.run(&["plan", "edit", "old", "old.toml"]);
    delivers("old.csv", meters.written.len());
    mesh.aggregator.stop();
    mesh.aggregator.start();
    meters.write(10);
    ["old.csv", "other.csv"].into_iter().for_each(|path| delivers(path, meters.written.len()));
    let [old, other] = ["old.csv", "other.csv"].map(|path| fs::read_to_string(output.join(path)).unwrap());
    assert_eq!(old, other);
}
