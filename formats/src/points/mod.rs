//! Messages that each tell of one meter at one time: what devices publish over MQTT, and line protocol.

pub mod line_protocol;
pub mod mapping;
pub mod presets;

use serde::Deserialize;
use serde_json::Value as Json;
use wattmesh_protocol::{Flags, Millis, Series, SeriesKind};

use crate::described::Out;
use crate::time::{Time, TimeParser};
use crate::{Name, Zone, names};

/// Of an MQTT message, in bytes.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// Of JSON objects and arrays within each other.
pub const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Point {
    /// Empty where the message does not say.
    pub meter: String,
    time: Option<Time>,
    pub labels: Vec<(String, String)>,
    pub values: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub channel: String,
    pub unit: String,
    pub kind: SeriesKind,
    pub value: f64,
}

/// What an MQTT message says.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Readings(Point),
    Presence {
        meter: String,
        is_online: bool,
    },
    /// The program through which all the devices speak.
    Bridge {
        is_online: bool,
    },
    Nothing,
}

/// How a user wants one field of a message read.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// With dots between the keys and indexes of nested JSON. Without it, the message is a bare number.
    field: Option<String>,
    /// Only in messages on these topics.
    topic: Option<String>,
    channel: Name,
    unit: Option<Name>,
    series_kind: Option<SeriesKind>,
    scale: Option<f64>,
}

impl Field {
    fn check(&self) -> Result<(), String> {
        let is_fit = self.scale.is_none_or(|scale| scale.is_normal());
        is_fit
            .then_some(())
            .ok_or_else(|| format!("the `scale` of {} must be a number other than 0", &*self.channel))
    }

    fn value(&self, number: f64) -> Value {
        let unit = self.unit.as_deref().unwrap_or_default();
        // A device's energy is nearly always its register.
        let guess = || match names::kind(&self.channel, unit) {
            SeriesKind::Amount => SeriesKind::Counter,
            kind => kind,
        };
        let (kind, value) = (self.series_kind.unwrap_or_else(guess), number * self.scale.unwrap_or(1.0));
        Value { channel: self.channel.to_string(), unit: unit.into(), kind, value }
    }
}

impl Point {
    /// A time with no offset counts only with a `zone`. In the repeated hour it is the one nearer to `now`.
    pub fn time(&self, zone: Option<&Zone>, now: Millis) -> Option<Millis> {
        match self.time? {
            Time::Instant(time) => Some(time),
            Time::Wall(wall) => {
                let wall = jiff::tz::Offset::UTC.to_datetime(wattmesh_protocol::timestamp(wall));
                let both = zone?.0.to_ambiguous_timestamp(wall);
                let both = [both.earlier(), both.later()].into_iter().flatten();
                both.map(|time| time.as_millisecond()).min_by_key(|time| time.abs_diff(now))
            }
        }
    }

    pub fn series(&self, value: &Value) -> Series {
        let series = Series::new(&self.meter, &value.channel, &value.unit, value.kind);
        Series { labels: self.labels.clone(), ..series }
    }

    fn on_change(self) -> Point {
        let (name, value) = Series::ON_CHANGE;
        Point { labels: vec![(name.into(), value.into())], ..self }
    }

    fn into_news(mut self) -> News {
        self.values.retain(|value| value.value.is_finite());
        if self.values.is_empty() { News::Nothing } else { News::Readings(self) }
    }

    fn write(&self, out: &mut Out<'_, '_>) {
        let time = self.time.map(|time| match time {
            Time::Instant(time) => time,
            Time::Wall(wall) => out.local_time(&self.meter, wall),
        });
        let meter = Some(&*self.meter).filter(|meter| !meter.is_empty());
        for Value { channel, unit, kind, value } in &self.values {
            if let Some(series) = out.labelled_series(meter, channel, unit, *kind, &self.labels) {
                out.push(series, time, *value, Flags::empty());
            }
        }
    }
}

/// Whether an MQTT topic falls under a filter with `+` and `#`.
pub fn matches(filter: &str, topic: &str) -> bool {
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// Text that is no JSON and does not look like it, such as `Online`, is a string.
fn json(payload: &[u8]) -> Result<Json, String> {
    fn depth(json: &Json) -> usize {
        match json {
            Json::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Json::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    if payload.len() > MAX_PAYLOAD {
        return Err(format!("the message has {} bytes, and the limit is {MAX_PAYLOAD}", payload.len()));
    }
    let text = String::from_utf8_lossy(payload.trim_ascii());
    match serde_json::from_str(&text) {
        Ok(json) if depth(&json) > MAX_DEPTH => Err(format!("the JSON is nested more than {MAX_DEPTH} deep")),
        Ok(json) => Ok(json),
        Err(error) if text.starts_with(['{', '[']) => Err(format!("the JSON is broken: {error}")),
        Err(_) => Ok(Json::String(text.into())),
    }
}

/// Null if there is no such field. A key that has dots in it comes before a path.
fn at<'a>(json: &'a Json, path: &str) -> &'a Json {
    let step = |json: &'a Json, key: &str| match key.parse::<usize>() {
        Ok(index) if json.is_array() => &json[index],
        _ => &json[key],
    };
    json.get(path).unwrap_or_else(|| path.split('.').fold(json, step))
}

fn number(json: &Json) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

/// A date and time, or Unix time in any usual unit.
fn time(json: &Json) -> Option<Time> {
    let text = json.as_str().map_or_else(|| json.to_string(), String::from);
    TimeParser::default().parse(text.as_bytes(), None, &mut None).ok()
}

fn is_online(json: &Json) -> Option<bool> {
    let state = json.get("state").unwrap_or(json);
    match &*state.as_str().map_or_else(|| state.to_string(), str::to_lowercase) {
        "online" | "true" | "1" | "connected" => Some(true),
        "offline" | "false" | "0" | "disconnected" => Some(false),
        _ => None,
    }
}

fn presence(meter: &str, payload: &[u8]) -> Result<News, String> {
    let news = |is_online| News::Presence { meter: meter.into(), is_online };
    Ok(is_online(&json(payload)?).map_or(News::Nothing, news))
}
