//! P1 and SML. Chance seldom passes a checksum, so each input is also tried inside a sound frame.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use wattmesh_formats::Format;
use wattmesh_formats::telegram::{Dialect, Flaw, Telegram, Telegrams};

use super::fuzzed;

pub const KEY: &str = "000102030405060708090A0B0C0D0E0F";

pub fn check_p1(input: &[u8]) {
    let signed = signed(&[b"/ABC5\r\n", input, b"\r\n"].concat());
    let all = [input, &signed, &encrypted(&signed[..signed.len().min(0xff00)])].concat();
    check(&Dialect::P1 { key: KEY.parse().ok(), zone: None }, &all);
    fuzzed::check(Some(Format::P1), &[input, &signed].concat());
}

pub fn check_sml(input: &[u8]) {
    let all = [input, &framed(input)].concat();
    check(&Dialect::Sml, &all);
    fuzzed::check(Some(Format::Sml), &all);
}

fn check(dialect: &Dialect, input: &[u8]) {
    let whole = telegrams(dialect, input, input.len());
    for value in whole.iter().flatten().flat_map(|telegram| &telegram.values) {
        assert!(value.value.is_finite() && value.series("meter").check().is_ok(), "{value:?}");
    }
    assert_eq!(telegrams(dialect, input, 1 + input.len() / 11), whole);
}

pub fn telegrams(dialect: &Dialect, input: &[u8], chunk: usize) -> Vec<Result<Telegram, Flaw>> {
    let mut stream = Telegrams::new(dialect.clone());
    input.chunks(chunk.max(1)).flat_map(|chunk| stream.push(chunk).collect::<Vec<_>>()).collect()
}

/// Ends a header and its lines with `!` and a checksum.
pub fn signed(lines: &[u8]) -> Vec<u8> {
    let text = [lines, b"!"].concat();
    let checksum = crc::Crc::<u16>::new(&crc::CRC_16_ARC).checksum(&text);
    [text, format!("{checksum:04X}\r\n").into()].concat()
}

/// As a Luxembourg meter with [`KEY`] sends it.
pub fn encrypted(telegram: &[u8]) -> Vec<u8> {
    let key = UnboundKey::new(&AES_128_GCM, &std::array::from_fn::<_, 16, _>(|at| at as u8)).expect("a key");
    let also = [&[0x30][..], &std::array::from_fn::<_, 16, _>(|at| 0x11 * at as u8)].concat();
    let (nonce, mut text) = (*b"SAGgp\x01\x02\x03\0\0\0\x07", telegram.to_vec());
    let tag = LessSafeKey::new(key).seal_in_place_separate_tag(
        Nonce::assume_unique_for_key(nonce),
        Aad::from(also),
        &mut text,
    );
    let (tag, length) = (tag.expect("a short text"), (text.len() as u16 + 17).to_be_bytes());
    [&[0xdb, 8], &nonce[..8], &[0x82], &length, &[0x30], &nonce[8..], &text, &tag.as_ref()[..12]].concat()
}

pub fn framed(file: &[u8]) -> Vec<u8> {
    sml_rs::transport::encode::<Vec<u8>>(file).expect("memory")
}
