//! Sample data that several test files use.

use bytes::BytesMut;
use wattmesh_protocol::frame::Frame;
use wattmesh_protocol::{
    Alert, AlertKind, Columns, Flags, Millis, Outlier, Run, SECOND, Scope, Series, SeriesId, SeriesKind,
};

/// 2027-01-02T03:00:00Z.
pub const START: Millis = 1_798_858_800_000;

pub fn each_second(count: usize) -> Vec<Millis> {
    (0..count as Millis).map(|index| START + index * SECOND).collect()
}

pub fn push_run(columns: &mut Columns, series: u32, times: &[Millis], values: &[f64]) {
    columns.push(Run {
        series: SeriesId(series),
        times,
        values,
        flags: &vec![Flags::empty(); times.len()],
        weights: &[],
    });
}

/// One run, with a reading each second.
pub fn run_of(values: &[f64]) -> Columns {
    let mut columns = Columns::default();
    push_run(&mut columns, 0, &each_second(values.len()), values);
    columns
}

/// The readings in a shape that compares NaNs and zeros bit for bit.
pub fn exactly(columns: &Columns) -> Vec<(SeriesId, Millis, u64, Flags)> {
    let runs = columns.runs();
    runs.flat_map(|run| {
        run.iter().map(move |(time, value, flags)| (run.series, time, value.to_bits(), flags))
    })
    .collect()
}

pub fn power(meter: &str) -> Series {
    Series::new(meter, "power", "kW", SeriesKind::Gauge)
}

pub fn spike(meter: &str) -> Alert {
    Alert::warning(AlertKind::Spike, Scope::Meter(meter.into()), "power", START, "high".into())
}

pub fn outlier(meter: &str) -> Outlier {
    let Series { meter, channel, unit, .. } = power(meter);
    Outlier { meter, channel, unit, time: START, value: 9.5, mean: 1.0, sigma: 0.25 }
}

pub fn wire(frame: &Frame) -> BytesMut {
    let mut bytes = BytesMut::new();
    frame.encode(&mut bytes).expect("a frame within the limit");
    bytes
}
