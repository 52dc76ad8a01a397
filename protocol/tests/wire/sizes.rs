//! How many bytes a reading costs, on real data and on shapes that meters often have.

use std::collections::BTreeMap;
use std::path::Path;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wattmesh_protocol::delivery::{Catalogs, Sender};
use wattmesh_protocol::frame::Frame;
use wattmesh_protocol::{Catalog, Columns, Findings, Millis, Packer, Series, SeriesKind, codec};

use crate::samples::{START, each_second, exactly, push_run, run_of, wire};

const RUN: usize = 150;

fn shared_data(name: &str) -> Option<String> {
    let path = Path::new("../../shared/data").join(name);
    let missing = |error| {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs {}: {error}", path.display());
        eprintln!("skipped: this test needs {}: {error}", path.display());
    };
    std::fs::read_to_string(&path).map_err(missing).ok()
}

/// The encoded size, once it is shown to decode exactly.
fn size(columns: &Columns) -> usize {
    let (mut bytes, mut decoded) = (Vec::new(), Columns::default());
    codec::encode(columns, &mut bytes);
    assert_eq!(codec::decode(&bytes, &mut decoded), Ok(()));
    assert_eq!(exactly(&decoded), exactly(columns));
    bytes.len()
}

fn assert_cost(what: &str, bytes: usize, readings: usize, limit: f64) {
    let cost = bytes as f64 / readings as f64;
    println!("{what}: {cost:.3} B per reading");
    assert!(cost <= limit, "{what} costs {cost:.3} B per reading, over {limit}");
}

fn assert_cost_in_runs(what: &str, values: &[f64], limit: f64) {
    assert_cost(what, values.chunks(RUN).map(|run| size(&run_of(run))).sum(), values.len(), limit);
}

/// A line such as `1-0:1.7.0(00.378*kW)`, as its code, unit and value.
fn p1_reading(line: &str) -> Option<((&str, &str), f64)> {
    let (code, rest) = line.split_once('(')?;
    let (value, unit) = rest.strip_suffix(')')?.split_once('*')?;
    Some(((code, unit), value.parse().ok()?))
}

/// A line such as `0-0:1.0.0(190324150519W)`.
fn p1_time(line: &str) -> Option<Millis> {
    let digits = line.strip_prefix("0-0:1.0.0(")?.get(..12)?;
    let time = jiff::Timestamp::strptime("%y%m%d%H%M%S%z", format!("{digits}+0100")).ok()?;
    Some(time.as_millisecond())
}

#[test]
fn a_minute_of_p1_telegrams_fits_the_uplink_budget() {
    let Some(capture) = shared_data("captures/p1/nl_dsmr5_serial_stream.p1") else { return };
    let whole_telegrams = || capture.lines().skip_while(|line| !line.starts_with('/'));
    let times: Vec<_> = whole_telegrams().filter_map(p1_time).collect();
    let mut channels = BTreeMap::<_, Vec<f64>>::new();
    for (channel, value) in whole_telegrams().filter_map(p1_reading) {
        channels.entry(channel).or_default().push(value);
    }
    assert_eq!((channels.len(), times.len() / 60), (18, 9));

    let series = channels.keys().map(|(code, unit)| Series::new("home", code, unit, SeriesKind::Gauge));
    let catalog = Catalog::from(series.collect::<Vec<_>>());
    let (mut packer, mut sender, mut catalogs) = (Packer::new(1), Sender::default(), Catalogs::default());
    for (minute, times) in times.chunks_exact(60).enumerate() {
        let mut columns = Columns::default();
        for (series, values) in (0..).zip(channels.values()) {
            push_run(&mut columns, series, times, &values[60 * minute..][..60]);
        }
        let mut parcels = sender.send(minute, packer.pack(&catalog, &columns, Findings::default()), 0);
        assert_eq!(parcels[0].batch.block.columns.len(), size(&columns));
        catalogs.shorten(&mut parcels[0].batch);
        // The first frame of a session carries the catalog.
        if minute > 0 {
            assert_cost("a P1 frame", wire(&Frame::Parcels(parcels)).len(), columns.len(), 0.39);
        }
    }
}

#[test]
fn real_consumption_stays_small() {
    let files = [
        ("london/MAC000002.csv", 1.5),
        ("cambridge/electricity/b0/2018.csv", 1.5),
        ("umass/Apt1_2015.csv", 4.3),
    ];
    for (name, limit) in files {
        let Some(text) = shared_data(name) else { return };
        let values: Vec<f64> =
            text.lines().filter_map(|line| line.rsplit(',').next()?.trim().parse().ok()).collect();
        assert_cost_in_runs(name, &values, limit);
    }
}

#[test]
fn common_shapes_of_values_stay_small() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut check = |what, limit, value: fn(u32, u32) -> f64| {
        let values: Vec<_> =
            (0..10 * RUN as u32).map(|at| value(at, random.random_range(0..1 << 20))).collect();
        assert_cost_in_runs(what, &values, limit);
    };
    check("a constant", 0.2, |_, _| 0.1 + 0.2);
    check("a steady counter", 0.2, |at, _| f64::from(3_432_827 + 250 * at) / 1000.0);
    check("a rounded f32", 1.0, |_, noise| ((2300 + noise % 20) as f32 / 10.0).into());
    check("any f32", 2.6, |_, noise| (230.0 + noise as f32 / 524_287.0).into());
    check("an integer times 0.1", 1.8, |_, noise| f64::from(2300 + noise % 20) * 0.1);
    check("any f64", 7.2, |_, noise| f64::from(noise).sqrt());
    check(
        "a few NaNs",
        1.2,
        |at, noise| if at % 50 == 9 { f64::NAN } else { f64::from(90_000 + noise % 20) },
    );
    check("short bursts", 0.8, |at, noise| if at % 25 > 20 { f64::from(noise % 100) / 1000.0 } else { 0.0 });
}

#[test]
fn jitter_costs_only_its_own_bits() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for (what, unit, spread, limit) in [("jitter of 40 ms", 1, 40, 1.1), ("jitter of 2 s", 1000, 3, 0.7)] {
        let times: Vec<_> =
            each_second(RUN).iter().map(|time| time + unit * random.random_range(0..spread)).collect();
        let mut columns = Columns::default();
        push_run(&mut columns, 0, &times, &[0.0; RUN]);
        assert_cost(what, size(&columns), RUN, limit);
    }
}

#[test]
fn a_run_of_one_reading_takes_three_bytes() {
    let mut columns = Columns::default();
    (0..1000)
        .for_each(|series| push_run(&mut columns, series, &[START], &[f64::from(series + 1000) / 1000.0]));
    assert_cost("single readings", size(&columns), columns.len(), 3.05);
}
