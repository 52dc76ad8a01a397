#![no_main]

#[path = "../checks/decode.rs"]
mod fuzzed;
#[allow(dead_code, reason = "the other target uses the rest")]
#[path = "../checks/telegrams.rs"]
mod telegrams;

libfuzzer_sys::fuzz_target!(|input: &[u8]| telegrams::check_sml(input));
