//! The history in Parquet, and the commands that read it.

mod backups;
#[cfg(feature = "kafka")]
mod cluster;
mod files;
mod queries;
mod trimming;

use std::path::{Path, PathBuf};

use wattmesh_tests::{Mesh, Meters, until_equal};

/// Compacts and trims at once what would by default take minutes and megabytes.
const EAGER: &str = "[history]\nevery = '100ms'\nkeep_log = '16KiB'";

fn eager() -> Mesh {
    let mesh = Mesh::init();
    mesh.aggregator.configure(EAGER);
    mesh
}

#[track_caller]
fn until_compacted(mesh: &Mesh, readings: usize) {
    until_equal("the history", readings.into(), || mesh.status()["history"]["readings"].take());
}

/// Writes in several batches, since a segment ends only between two.
fn write_much(mesh: &Mesh, meters: &mut Meters) {
    for _ in 0..6 {
        meters.write(300);
        until_equal("the readings to be stored", meters.written.len(), || mesh.stored());
    }
}

/// So that neither of the two keeps any of the log.
fn take_checkpoints(mesh: &mut Mesh) {
    for _ in 0..2 {
        mesh.aggregator.stop();
        mesh.aggregator.start();
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn bytes_in(folder: &Path) -> u64 {
    files_in(folder).iter().flat_map(|file| file.metadata()).map(|about| about.len()).sum()
}

fn is_trimmed(log: &Path) -> bool {
    files_in(log).first().is_some_and(|first| !first.to_str().unwrap().contains("/0000000000000000-"))
}
