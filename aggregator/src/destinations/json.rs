//! A reading as JSON: in a file, on a topic or from the API.

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{Reading, Series, timestamp};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReadingJson<'a> {
    pub meter: Cow<'a, str>,
    pub channel: Cow<'a, str>,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// `None` unless it is finite.
    pub value: Option<f64>,
    pub unit: Cow<'a, str>,
    pub flags: String,
    pub weight: f64,
}

impl<'a> ReadingJson<'a> {
    pub(crate) fn new(series: &'a Series, Reading { time, value, flags, weight }: Reading) -> Self {
        let [meter, channel, unit] = series.identity().map(Cow::from);
        let (time, value) = (timestamp(time), value.is_finite().then_some(value));
        ReadingJson { meter, channel, time, value, unit, flags: flags.to_string(), weight }
    }

    pub(crate) fn into_owned(self) -> ReadingJson<'static> {
        let ReadingJson { meter, channel, time, value, unit, flags, weight } = self;
        let [meter, channel, unit] = [meter, channel, unit].map(|name| Cow::Owned(name.into_owned()));
        ReadingJson { meter, channel, time, value, unit, flags, weight }
    }
}

pub fn write(out: &mut Vec<u8>, series: &Series, reading: Reading) {
    serde_json::to_writer(out, &ReadingJson::new(series, reading))
        .expect("a reading has no field that JSON cannot hold");
}
