//! The codec gives back every bit, and survives any input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use wattmesh_protocol::codec::{CodecError, MAX_READINGS, decode, encode};
use wattmesh_protocol::{Columns, Flags, Millis, Run, SeriesId};

use crate::samples::{START, each_second, exactly, push_run, run_of};

const AWKWARD_BITS: [u64; 10] = [
    0,
    1,
    (-0.0_f64).to_bits(),
    f64::INFINITY.to_bits(),
    f64::NEG_INFINITY.to_bits(),
    f64::MAX.to_bits(),
    ((1_u64 << 51) as f64).to_bits(),
    0x7ff8_0000_0000_0000,
    0x7ff0_0000_0000_0001,
    u64::MAX,
];

fn encoded(columns: &Columns) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(columns, &mut bytes);
    bytes
}

fn decoded(bytes: &[u8]) -> Result<Columns, CodecError> {
    let mut columns = run_of(&[1.0, 2.0]);
    decode(bytes, &mut columns).map(|()| columns)
}

/// Mostly `usual`, so that the encoder picks its form and has to correct the rest.
fn values_like(usual: impl Strategy<Value = f64> + 'static, length: usize) -> BoxedStrategy<Vec<f64>> {
    let awkward = prop_oneof![select(&AWKWARD_BITS), any::<u64>()].prop_map(f64::from_bits);
    vec(prop_oneof![30 => usual, 1 => awkward], length).boxed()
}

fn values(length: usize) -> impl Strategy<Value = Vec<f64>> {
    (0..14, 0..56_u32, 0..7).prop_flat_map(move |(decimals, bits, family)| {
        let scale = 10_f64.powi(decimals);
        let whole = (-(1_i64 << bits)..1 << bits).prop_map(|whole| whole as f64);
        match family {
            0 | 1 => values_like(whole.prop_map(move |whole| whole / scale), length),
            2 => values_like(whole.prop_map(move |whole| whole * scale.recip()), length),
            3 => values_like(whole.prop_map(move |whole| f64::from((whole / scale) as f32)), length),
            4 => values_like(any::<u64>().prop_map(f64::from_bits), length),
            5 => values_like(
                prop_oneof![4 => Just(0.0), 1 => whole.prop_map(move |whole| whole / scale)],
                length,
            ),
            _ => select(&AWKWARD_BITS).prop_map(move |bits| vec![f64::from_bits(bits); length]).boxed(),
        }
    })
}

fn times(length: usize) -> impl Strategy<Value = Vec<Millis>> {
    let jitter = prop_oneof![Just(0), any::<i64>()];
    let clock = (0..64_u32, select(&[1_i64, 1000]), vec(jitter, length)).prop_map(|(shift, unit, jitter)| {
        let tick = |(index, jitter): (i64, i64)| {
            (START + index * 1000).wrapping_add((jitter >> shift).wrapping_mul(unit))
        };
        (0..).zip(jitter).map(tick).collect()
    });
    prop_oneof![Just(each_second(length)), clock, vec(select(&[i64::MIN, -1, 0, i64::MAX]), length)]
}

fn columns() -> impl Strategy<Value = Columns> {
    let run = prop_oneof![1..3_usize, Just(17), 1..70_usize].prop_flat_map(|length| {
        let flags = prop_oneof![20 => Just(0), 1 => any::<u8>()].prop_map(Flags::from_bits_retain);
        (times(length), values(length), vec(flags, length))
    });
    vec(run, 0..5).prop_map(|runs| {
        let mut columns = Columns::default();
        for (series, (times, values, flags)) in (0..).map(SeriesId).zip(&runs) {
            columns.push(Run { series, times, values, flags, weights: &[] });
        }
        columns
    })
}

fn assert_round_trip(columns: &Columns) {
    assert_eq!(decoded(&encoded(columns)).as_ref().map(exactly), Ok(exactly(columns)));
}

/// Whatever is accepted has to be columns that the rest of the code can trust.
fn assert_refused_or_sound(bytes: &[u8]) {
    let Ok(columns) = decoded(bytes) else { return };
    assert!(columns.len() <= MAX_READINGS);
    assert_eq!([columns.values.len(), columns.flags.len()], [columns.len(); 2]);
    assert_round_trip(&columns);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_bit_comes_back(columns in columns()) {
        assert_round_trip(&columns);
    }

    #[test]
    fn a_block_that_is_cut_or_extended_is_refused(columns in columns(), cut: Index, extra: u8) {
        let mut bytes = encoded(&columns);
        prop_assert!(decoded(&bytes[..cut.index(bytes.len())]).is_err());
        bytes.push(extra);
        prop_assert_eq!(decoded(&bytes), Err(CodecError("trailing bytes")));
    }

    #[test]
    fn a_mutated_block_is_refused_or_sound(columns in columns(), changes in vec(any::<(Index, u8)>(), 8)) {
        let mut bytes = encoded(&columns);
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
            assert_refused_or_sound(&bytes);
        }
    }

    #[test]
    fn random_bytes_are_refused_or_sound(bytes in vec(prop_oneof![0..20_u8, any::<u8>()], 40)) {
        let block = [&[1, 1], &bytes[..]].concat();
        (0..block.len()).for_each(|end| assert_refused_or_sound(&block[..end]));
    }
}

#[test]
fn runs_are_numbered_from_zero_and_appended_to_what_is_there() {
    let mut columns = Columns::default();
    [7, 3].into_iter().for_each(|series| push_run(&mut columns, series, &[START], &[1.5]));
    let mut bytes = vec![0xff];
    encode(&columns, &mut bytes);
    let series: Vec<_> = decoded(&bytes[1..]).unwrap().runs().map(|run| run.series.0).collect();
    assert_eq!((bytes[0], series), (0xff, vec![0, 1]));
}

#[test]
fn the_limit_on_readings_covers_the_whole_block() {
    let half = vec![0; MAX_READINGS / 2];
    let mut columns = Columns::default();
    (0..2).for_each(|series| push_run(&mut columns, series, &half, &vec![0.0; half.len()]));
    assert_eq!(decoded(&encoded(&columns)).unwrap().len(), MAX_READINGS);
    for extra in [&half[..], &[1]] {
        let mut columns = columns.clone();
        push_run(&mut columns, 2, extra, &vec![0.0; extra.len()]);
        assert_eq!(decoded(&encoded(&columns)), Err(CodecError("an empty run, or too many readings")));
    }
}

#[test]
fn each_malformation_is_named_and_leaves_nothing_behind() {
    let cases: [(&[u8], &str); 11] = [
        (&[], "cut short"),
        (&[2, 0], "unknown version"),
        (&[1, 0xff, 0xff, 0x7f], "too many runs"),
        (&[1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2], "a number is too long"),
        (&[1, 1, 0, 0], "an empty run, or too many readings"),
        (&[1, 1, 0, 0xff, 0xff, 0xff, 0xff, 0x7f], "an empty run, or too many readings"),
        (&[1, 1, 0x10, 0], "an empty run, or too many readings"),
        (&[1, 1, 0, 2, 0, 0, 0, 2], "a stretch of zeros does not fit its run"),
        (&[1, 1, 0, 2, 0, 0, 57], "unknown bit width"),
        (&[1, 1, 0x40, 1, 0, 0, 1, 1, 2], "a correction is outside its run"),
        (&[1, 1, 0x80, 1, 0, 0, 0x80, 4], "flags wider than this release knows"),
    ];
    for (bytes, reason) in cases {
        let mut columns = Columns::default();
        assert_eq!(decode(bytes, &mut columns), Err(CodecError(reason)), "{bytes:?}");
        assert_eq!(columns, Columns::default());
    }
}
