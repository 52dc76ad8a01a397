#![no_main]

#[path = "../checks/decode.rs"]
mod decode;
#[path = "../checks/messages.rs"]
mod messages;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    messages::check(input);
    decode::check(Some(wattmesh_formats::Format::LineProtocol), input);
});
