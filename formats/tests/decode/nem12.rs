use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use wattmesh_formats::{Format, Pipe};
use wattmesh_protocol::{Catalog, Flags, Rows};

use crate::{clean, hints, read, utf16};

const FILE: &str = "100,NEM12,202401170000,MDP,RETAILER\n\
    200,NMI0000001,E1B1,1,E1,N1,SERIAL,KWH,360,\n\
    300,20240115,1,2,.5,0,V,,,20240116000000,\n\
    400,1,1,A,,\n400,2,3,S14,1,\n400,4,4,N,,\n\
    500,S,,20240116000000,\n\
    200,NMI0000001,E1B1,2,B1,N1,SERIAL,kWh,720,\n\
    300,20240115,7,8,A,,,20240116000000,\n\
    300,20240116,0,0,N,,,20240117000000,\n\
    900\n";

#[test]
fn intervals_start_in_market_time_and_null_data_is_missing() {
    let expected = [
        "NMI0000001,E1,2024-01-14T14:00:00Z,1,kWh",
        "NMI0000001,E1,2024-01-14T20:00:00Z,2,kWh",
        "NMI0000001,E1,2024-01-15T02:00:00Z,0.5,kWh",
        "NMI0000001,B1,2024-01-14T14:00:00Z,7,kWh",
        "NMI0000001,B1,2024-01-15T02:00:00Z,8,kWh",
    ];
    let without_100 = FILE.split_once('\n').unwrap().1;
    for text in [FILE, without_100, &FILE.replace('\n', ",,,\r\n"), &FILE.replace(',', ";").replace('.', ",")]
    {
        assert_eq!(clean(text, ""), expected, "{text}");
    }
    assert_eq!(clean(utf16(FILE, u16::to_le_bytes), "format = 'nem12'"), expected);
    assert_eq!(clean(FILE, "timezone = 'Australia/Sydney'"), expected);
    assert!(clean(FILE, "timezone = 'Australia/Perth'")[0].contains("14T16:00"));
}

#[test]
fn what_was_not_measured_is_flagged() {
    let (mut pipe, mut rows) = (Pipe::new(&hints(""), "file"), Rows::default());
    pipe.push(FILE.as_bytes());
    pipe.read(&mut Catalog::default(), &mut rows, 99, |bad| panic!("{bad}")).unwrap();
    let estimated: Vec<_> = rows.flags.iter().map(|&flags| flags == Flags::ESTIMATED).collect();
    assert_eq!(estimated, [false, true, true, false, false]);
    assert_eq!(
        pipe.decoder().description(),
        "NEM12, each interval timed by its start, in market time (+10:00 all year); \
         meter NMI0000001; values: E1 (kWh), B1 (kWh)"
    );
}

#[test]
fn a_bad_record_costs_only_itself() {
    let outcome = read(FILE.replace("7,8,A", "7,A").replace("400,2,3", "400,2,9"), "").unwrap();
    assert_eq!(outcome.readings.len(), 3);
    assert_eq!(
        outcome.bad_lines,
        [
            "line 5: its intervals are not within the day",
            "line 9: expected 2 values before the quality and found 1"
        ]
    );
    // The days after a bad 200 record do not join the series before it.
    assert_eq!(read(FILE.replace("720", "7"), "").unwrap().readings.len(), 3);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_in_any_order_and_state_are_survived(
        lines in vec(select(FILE.split_inclusive('\n').collect::<Vec<_>>()), 0..20),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..4),
    ) {
        let mut input = lines.concat().into_bytes();
        for (place, byte) in damage {
            input.insert(place.index(input.len() + 1), byte);
        }
        crate::fuzzed::check(Some(Format::Nem12), &input);
    }
}
