#![no_main]

use std::sync::LazyLock;

use tempfile::TempDir;
use wattmesh_fuzz::sensors;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a temporary folder"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sensors::check(FOLDER.path(), input);
});
