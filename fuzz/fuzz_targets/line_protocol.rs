#![no_main]

use wattmesh_fuzz::{decode, messages};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    messages::check(input);
    decode::check(Some(wattmesh_formats::Format::LineProtocol), input);
});
