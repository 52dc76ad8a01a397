#![no_main]

use wattmesh_fuzz::telegrams;

libfuzzer_sys::fuzz_target!(|input: &[u8]| telegrams::check_sml(input));
