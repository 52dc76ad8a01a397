#![no_main]

use wattmesh_fuzz::file;

libfuzzer_sys::fuzz_target!(|input: &[u8]| file::check(input));
