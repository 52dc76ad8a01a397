//! P1 and SML, as captures and as streams.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wattmesh_formats::telegram::{Dialect, Flaw, MAX_TELEGRAM, Telegram};
use wattmesh_protocol::Series;

use crate::fuzzed_telegrams::{KEY, check_p1, check_sml, encrypted, framed, signed, telegrams};
use crate::{clean, read};

const PLAIN: Dialect = Dialect::P1 { key: None, zone: None };
const NOON: &str = "0-0:1.0.0(260115120000W)";
const POWER: &str = "1-0:1.7.0(01.250*kW)";
const OLD: &[u8] = b"/KMP5 ABC\r\n\r\n1-0:1.7.0(0000.68*kW)\r\n!\r\n";

fn telegram(lines: &[&str]) -> Vec<u8> {
    signed(format!("/ABC5\\test\r\n\r\n{}\r\n", lines.join("\r\n")).as_bytes())
}

fn keyed(key: &str) -> Dialect {
    Dialect::P1 { key: Some(key.parse().expect("a key")), zone: None }
}

/// The first value of each telegram.
fn firsts(dialect: &Dialect, input: &[u8]) -> Vec<Result<f64, Flaw>> {
    let first = |telegram: Telegram| telegram.values[0].value;
    telegrams(dialect, input, 700).into_iter().map(|telegram| telegram.map(first)).collect()
}

/// A list with one entry, 16.7.0 in tenths of a watt. `count` is how the list states its length.
fn sml_file(count: &[u8], tenths: i16) -> Vec<u8> {
    let start = b"\x76\x02\x01\x62\x00\x62\x00\x72\x63\x07\x01\x77\x01\x06\x0a\x01ABC\x01\x01";
    let entry = b"\x77\x07\x01\x00\x10\x07\x00\xff\x01\x01\x62\x1b\x52\xff\x53";
    let message = [start, count, entry, &tenths.to_be_bytes(), b"\x01\x01\x01"].concat();
    let checksum = crc::Crc::<u16>::new(&crc::CRC_16_IBM_SDLC).checksum(&message).to_le_bytes();
    [&message, &[0x63][..], &checksum, &[0]].concat()
}

#[test]
fn a_bad_field_costs_only_itself() {
    let lines = [NOON, "0-1:24.2.3(632525252525W)(00001.000*m3)", "1-0:2.7.0(x*kW)", "9-9:9.9.9(new)", POWER];
    let outcome = read(telegram(&lines), "").unwrap();
    assert_eq!(outcome.readings, ["file,power,2026-01-15T11:00:00Z,1.25,kW"]);
    assert_eq!(outcome.bad_lines.len(), 2);
}

#[test]
fn gas_and_water_come_once_with_their_own_time() {
    let with = |time: &str, gas: &str| {
        let water = ["0-2:24.1.0(007)", "0-2:24.2.1(260115113000W)(00002.000*m3)"];
        telegram(&[
            &format!("0-0:1.0.0({time}W)"),
            &format!("0-1:24.2.1({gas}W)(00001.000*m3)"),
            water[0],
            water[1],
        ])
    };
    let times = [
        ("260115115959", "260115115500"),
        ("260115120000", "260115115500"),
        ("260115120001", "260115120000"),
    ];
    assert_eq!(
        clean(times.map(|(time, gas)| with(time, gas)).concat(), ""),
        [
            "file,gas,2026-01-15T10:55:00Z,1,m³",
            "file,water,2026-01-15T10:30:00Z,2,m³",
            "file,gas,2026-01-15T11:00:00Z,1,m³"
        ]
    );
}

#[test]
fn the_season_letter_settles_the_time_in_any_zone() {
    for (stated, zone, expected) in [
        ("261025023000S", "", "2026-10-25T00:30:00Z"),
        ("261025023000W", "", "2026-10-25T01:30:00Z"),
        ("260524094210W", "timezone = 'Europe/Stockholm'", "2026-05-24T08:42:10Z"),
        ("260524094210S", "timezone = 'Europe/Helsinki'", "2026-05-24T06:42:10Z"),
    ] {
        let input = telegram(&[&format!("0-0:1.0.0({stated})"), POWER]);
        assert_eq!(clean(input, zone), [format!("file,power,{expected},1.25,kW")]);
    }
}

#[test]
fn tariffs_are_named_by_country() {
    let tariffs = |marks: &[&str]| {
        let input = telegram(&[marks, &["1-0:1.8.1(1*kWh)", "1-0:1.8.2(2*kWh)"]].concat());
        let values = telegrams(&PLAIN, &input, 99).remove(0).unwrap().values;
        values.iter().map(|value| value.tariff).collect::<Vec<_>>()
    };
    assert_eq!(tariffs(&["0-0:96.1.1(31)"]), [Some("low"), Some("peak")]);
    assert_eq!(tariffs(&["0-0:96.1.4(50217)", "0-0:96.1.1(31)"]), [Some("peak"), Some("low")]);
    assert_eq!(tariffs(&[NOON]), [None, None]);
}

#[test]
fn a_stray_mark_never_ends_a_telegram_early() {
    let good = telegram(&[NOON, POWER, "1-0:2.7.0(00.000*kW)"]);
    for (from, to) in [("00.000", "00!000"), ("1-0:2.7", "!\r\n:2.7")] {
        let bad = String::from_utf8_lossy(&good).replace(from, to);
        assert_eq!(firsts(&PLAIN, &[bad.as_bytes(), &good].concat()), [Err(Flaw::Checksum), Ok(1.25)]);
    }
}

#[test]
fn an_end_inside_what_may_be_a_start_waits_for_the_rest() {
    let input = b"/ABC5\r\n\xdb\x08\n!0000..\x20\x30";
    assert_eq!(telegrams(&PLAIN, input, 1), [Err(Flaw::Cut)]);
}

#[test]
fn parity_is_checked_where_it_shows() {
    let mut wire: Vec<u8> = OLD.iter().map(|byte| byte | (byte.count_ones() as u8) << 7).collect();
    assert_eq!(firsts(&PLAIN, &wire), [Ok(0.68)]);
    wire[OLD.iter().position(|&byte| byte == b'6').unwrap()] ^= 1;
    assert_eq!(firsts(&PLAIN, &wire), [Err(Flaw::Checksum)]);
}

#[test]
fn an_encrypted_telegram_needs_its_keys() {
    let frame = encrypted(&telegram(&[NOON, POWER]));
    assert_eq!(firsts(&keyed(KEY), &frame), [Ok(1.25)]);
    assert_eq!(firsts(&PLAIN, &frame), [Err(Flaw::NoKey)]);
    assert_eq!(firsts(&keyed(&"f".repeat(32)), &frame), [Err(Flaw::WrongKey)]);
    assert_eq!(firsts(&keyed(&format!("{KEY}\n{KEY}")), &frame), [Err(Flaw::NotAuthentic)]);
    assert!(read(frame, "").unwrap_err().to_string().contains("key_file"));
}

#[test]
fn a_frame_from_another_cipher_library_is_read() {
    // `OLD`, by Python's `cryptography`.
    let frame = "db08534147313233343538300000010252b39f1ffacd8ab67a4ba7897b1e4c63025284\
                 c0a2140abddb8b0ae56fcd198c399777f40f6fc3b5c06b181aba5cfd92bb226f";
    let frame: Vec<u8> =
        (0..frame.len()).step_by(2).map(|at| u8::from_str_radix(&frame[at..at + 2], 16).unwrap()).collect();
    assert_eq!(firsts(&keyed(KEY), &frame), [Ok(0.68)]);
}

#[test]
fn an_endless_telegram_is_refused_and_the_next_is_read() {
    let endless = vec![b'7'; 20 * MAX_TELEGRAM];
    let p1 = [&b"/ABC5\r\n"[..], &endless, &telegram(&[POWER])].concat();
    assert_eq!(firsts(&PLAIN, &p1), [Err(Flaw::TooLong), Ok(1.25)]);
    let sml = [framed(&endless), framed(&sml_file(b"\x71", -15))].concat();
    assert_eq!(firsts(&Dialect::Sml, &sml), [Err(Flaw::TooLong), Ok(-1.5)]);
}

#[test]
fn an_sml_list_that_overstates_its_length_is_survived() {
    let list = |count: &[u8]| firsts(&Dialect::Sml, &framed(&sml_file(count, 7)));
    assert_eq!(list(b"\xff\x8f\x8f\x8f\x8f\x8f\x8f\x0f"), [Err(Flaw::Malformed)]);
    assert_eq!(list(b"\xff\x8f\x8f\x8f\x8f\x8f\x8f\x0d"), [Ok(0.7)]);
}

fn mutated(bytes: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4).prop_map(move |changes| {
        let mut bytes = bytes.clone();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn noise_and_cuts_cost_no_whole_telegram_and_make_none(
        parts in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..40), prop::option::of(0..40usize)), 1..8),
        chunk in 1..200usize,
    ) {
        let p1 = |number: i16| telegram(&[NOON, &format!("1-0:1.7.0({number}*kW)")]);
        let makers: [(_, &dyn Fn(_) -> _); 3] = [
            (PLAIN, &p1),
            (keyed(KEY), &|number| encrypted(&p1(number))),
            (Dialect::Sml, &|number: i16| framed(&sml_file(b"\x71", 10 * number))),
        ];
        for (dialect, make) in makers {
            let (mut wire, mut whole) = (Vec::new(), Vec::new());
            for (number, (noise, cut)) in (0..).zip(&parts) {
                let frame = make(number);
                wire.extend([noise, &frame[..cut.unwrap_or(frame.len())]].concat());
                whole.extend(cut.is_none().then_some(f64::from(number)));
            }
            // An encrypted frame is known to be cut only once its stated length has come.
            wire.extend([0; 100]);
            let read = telegrams(&dialect, &wire, chunk).into_iter().flatten();
            prop_assert_eq!(read.map(|telegram| telegram.values[0].value).collect::<Vec<_>>(), whole);
        }
    }

    #[test]
    fn changed_p1_lines_pass_the_fuzz_check(
        lines in mutated([NOON, POWER, "0-1:24.3.0(090212160000)(00)(60)(1)(0-1:24.2.1)(m3)", "(1.5)", "1-3:0.2.8(50)"].join("\r\n").into())
    ) {
        check_p1(&lines);
    }

    #[test]
    fn changed_sml_files_pass_the_fuzz_check(file in mutated(sml_file(b"\x71", 123))) {
        check_sml(&file);
    }
}

#[test]
fn a_tariff_that_has_no_room_for_its_label_costs_only_its_own_series() {
    let capture = telegram(&[NOON, POWER, "0-0:96.1.1(31)", "1-0:1.8.1(000012.500*kWh)"]);
    let with_labels = |count| {
        let labels: String = (0..count).map(|number| format!("labels.l{number} = 'a'\n")).collect();
        read(&capture, &labels).unwrap()
    };
    let (fitting, full) = (with_labels(Series::MAX_LABELS - 1), with_labels(Series::MAX_LABELS));
    assert_eq!((fitting.bad_lines.len(), fitting.readings.len()), (0, full.readings.len() + 1));
    assert!(matches!(&full.bad_lines[..], [cause] if cause.contains("labels")), "{full:?}");
}
