#![no_main]

use wattmesh_fuzz::decode;

libfuzzer_sys::fuzz_target!(|input: &[u8]| decode::check(None, input));
