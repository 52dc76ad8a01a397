#![no_main]

use wattmesh_fuzz::frames;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    frames::check(input);
});
