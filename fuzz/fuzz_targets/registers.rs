#![no_main]

#[path = "../checks/registers.rs"]
mod registers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    registers::check(input);
});
