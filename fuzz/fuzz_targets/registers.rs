#![no_main]

use wattmesh_fuzz::registers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    registers::check(input);
});
