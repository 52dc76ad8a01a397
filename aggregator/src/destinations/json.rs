//! A reading as JSON, in a file or on a topic.

use jiff::Timestamp;
use serde::Serialize;
use wattmesh_protocol::{Reading, Series, timestamp};

#[derive(Serialize)]
struct ReadingJson<'a> {
    meter: &'a str,
    channel: &'a str,
    time: Timestamp,
    /// `null` unless it is finite.
    value: f64,
    unit: &'a str,
    flags: String,
    weight: f64,
}

pub fn write(out: &mut Vec<u8>, series: &Series, Reading { time, value, flags, weight }: Reading) {
    let Series { meter, channel, unit, .. } = series;
    let reading =
        ReadingJson { meter, channel, time: timestamp(time), value, unit, flags: flags.to_string(), weight };
    serde_json::to_writer(out, &reading).expect("a reading has no field that JSON cannot hold");
}
