//! InfluxDB line protocol: `measurement[,tag=value...] field=value[,...] [timestamp]`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, SECOND, Series, SeriesKind, TIME_RANGE, sort};

use super::{Field, Point, Value};
use crate::described::{Out, SelfDescribing};
use crate::text::quoted;
use crate::time::Time;
use crate::{MAX_LINE, names};

pub const MAX_FIELDS: usize = 1000;
/// The first of these that a line has names its meter.
const METER_TAGS: [&str; 8] =
    ["meter", "meter_id", "device", "device_id", "entity_id", "sensor", "name", "id"];

/// The unit of timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    PerMillisecond(i64),
    Milliseconds(Millis),
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "" | "n" | "ns" => Precision::PerMillisecond(1_000_000),
            "u" | "us" | "µ" => Precision::PerMillisecond(1000),
            "ms" => Precision::Milliseconds(1),
            "s" => Precision::Milliseconds(SECOND),
            "m" => Precision::Milliseconds(MINUTE),
            "h" => Precision::Milliseconds(HOUR),
            _ => return Err(format!("the precision {} is not ns, us, ms or s", quoted(text.as_bytes()))),
        })
    }
}

impl Precision {
    /// For a file, which does not say. It is right from 1973 to 2999.
    fn shown_by(stamp: i64) -> Precision {
        match stamp.unsigned_abs().checked_ilog10().unwrap_or(0) {
            ..11 => Precision::Milliseconds(SECOND),
            11..14 => Precision::Milliseconds(1),
            14..17 => Precision::PerMillisecond(1000),
            _ => Precision::PerMillisecond(1_000_000),
        }
    }

    fn time(self, stamp: i64) -> Result<Millis, String> {
        let time = match self {
            Precision::PerMillisecond(count) => stamp.div_euclid(count),
            Precision::Milliseconds(length) => stamp.saturating_mul(length),
        };
        // Too fine a precision puts any time in January 1970.
        if !TIME_RANGE.contains(&time) || (0..365 * DAY).contains(&time) {
            return Err(format!(
                "the timestamp {stamp} is in 1970 or outside 1900 to 2999; check the precision"
            ));
        }
        Ok(time)
    }
}

/// How lines become series.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The tags whose values, joined, name the meter.
    pub meter_tags: Vec<String>,
    /// For fields whose names do not say enough.
    pub fields: Vec<Field>,
}

impl Rules {
    pub fn check(&self) -> Result<(), String> {
        if self.fields.iter().any(|field| field.field.is_none() || field.topic.is_some()) {
            return Err("each of `fields` needs a `field`, and has no `topic`".into());
        }
        self.fields.iter().try_for_each(Field::check)
    }

    /// `None` for a comment or a blank line. With no precision, the size of the timestamp tells.
    pub fn read(&self, line: &[u8], precision: Option<Precision>) -> Result<Option<Point>, String> {
        if line.len() > MAX_LINE {
            return Err(format!("the line is longer than {MAX_LINE} bytes"));
        }
        let text = str::from_utf8(line.trim_ascii()).or(Err("the line is not UTF-8"))?;
        if text.is_empty() || text.starts_with('#') {
            return Ok(None);
        }
        let Line { measurement, mut tags, numbers, stamp } = Line::parse(text)?;
        let time =
            stamp.map(|stamp| precision.unwrap_or(Precision::shown_by(stamp)).time(stamp)).transpose()?;
        sort::by(&mut tags, Ord::cmp);
        let [unit, channel, phase] = ["unit", "channel", "phase"].map(|name| take(&mut tags, name));
        let meter = self.meter(&mut tags)?.unwrap_or_else(|| measurement.clone());
        let value = |(key, number): (String, f64)| {
            let is_for_it = |field: &&Field| field.field.as_ref() == Some(&key);
            let mut value =
                self.fields.iter().find(is_for_it).map(|field| field.value(number)).unwrap_or_else(|| {
                    let name = if key == "value" { channel.as_ref().unwrap_or(&measurement) } else { &key };
                    let (channel, stated) = names::channel_and_unit(name);
                    let unit = unit.clone().filter(|_| stated.is_empty()).unwrap_or(stated);
                    // With no unit it may still be a register, which cleaning finds out of an amount.
                    let adds_up = unit.is_empty()
                        && ["energy", "energy_export", "gas", "water", "heat"].contains(&&*channel);
                    let kind = if adds_up { SeriesKind::Amount } else { names::kind(&channel, &unit) };
                    Value { kind, channel, unit, value: number }
                });
            for part in channel.iter().filter(|_| key != "value").chain(&phase) {
                value.channel = format!("{}_{}", value.channel, part.to_lowercase());
            }
            value
        };
        let values = numbers.into_iter().map(value).collect();
        tags.push(("measurement".into(), measurement));
        // Here, so that a line fares the same whether or not it is its series' first.
        Series::check_labels(&tags).map_err(|error| error.to_string())?;
        Ok(Some(Point { meter, time: time.map(Time::Instant), labels: tags, values }))
    }

    /// Takes the tags that name the meter. With no usual one, all of them do, so that no two meters mix.
    fn meter(&self, tags: &mut Vec<(String, String)>) -> Result<Option<String>, String> {
        let mut parts: Vec<_> = self.meter_tags.iter().filter_map(|name| take(tags, name)).collect();
        if self.meter_tags.is_empty() {
            let usual = METER_TAGS.iter().find_map(|name| take(tags, name));
            parts = usual
                .map_or_else(|| tags.iter().map(|(_, value)| value.clone()).collect(), |name| vec![name]);
        } else if parts.is_empty() {
            return Err(format!("the line has no tag {} to name its meter", self.meter_tags.join(" or ")));
        }
        Ok((!parts.is_empty()).then(|| parts.join("/")))
    }
}

fn take(tags: &mut Vec<(String, String)>, name: &str) -> Option<String> {
    tags.iter().position(|(key, _)| key == name).map(|at| tags.remove(at).1)
}

struct Line {
    measurement: String,
    tags: Vec<(String, String)>,
    /// Strings and booleans are left out.
    numbers: Vec<(String, f64)>,
    stamp: Option<i64>,
}

impl Line {
    fn parse(text: &str) -> Result<Line, String> {
        let mut rest = Rest(text);
        let measurement = rest.name("measurement", &[',', ' '])?;
        let (mut tags, mut numbers) = (Vec::new(), Vec::new());
        while rest.skip(',') {
            tags.push((rest.key("tag")?, rest.name("value of a tag", &[',', ' '])?));
        }
        rest.0 = rest.0.trim_start_matches(' ');
        if rest.0.is_empty() {
            return Err("the line has no fields".into());
        }
        loop {
            let key = rest.key("field")?;
            let number =
                rest.field().map_err(|cause| format!("field {}: {cause}", quoted(key.as_bytes())))?;
            numbers.extend(number.map(|number| (key, number)));
            if numbers.len() > MAX_FIELDS {
                return Err(format!("the line has more than {MAX_FIELDS} fields"));
            }
            if !rest.skip(',') {
                break;
            }
        }
        let stamp = Some(rest.0.trim_start_matches(' ')).filter(|stamp| !stamp.is_empty());
        let parse = |stamp: &str| {
            stamp.parse().map_err(|_| format!("{} is not a timestamp", quoted(stamp.as_bytes())))
        };
        Ok(Line { measurement, tags, numbers, stamp: stamp.map(parse).transpose()? })
    }
}

/// What is left of a line.
struct Rest<'a>(&'a str);

impl Rest<'_> {
    fn skip(&mut self, sign: char) -> bool {
        self.0.strip_prefix(sign).map(|rest| self.0 = rest).is_some()
    }

    /// Up to the first of `ends` that is not escaped. Any other backslash is itself.
    fn until(&mut self, ends: &[char], escaped: &[char]) -> String {
        let mut text = String::new();
        while let Some(mut next) = self.0.chars().next().filter(|next| !ends.contains(next)) {
            self.0 = &self.0[next.len_utf8()..];
            if next == '\\' {
                next = escaped.iter().copied().find(|&sign| self.skip(sign)).unwrap_or(next);
            }
            text.push(next);
        }
        text
    }

    fn name(&mut self, what: &str, ends: &[char]) -> Result<String, String> {
        let name = self.until(ends, &[',', ' ', '=', '\\']);
        if name.is_empty() { Err(format!("the {what} is empty")) } else { Ok(name) }
    }

    fn key(&mut self, what: &str) -> Result<String, String> {
        let key = self.name(&format!("key of a {what}"), &[',', ' ', '='])?;
        if self.skip('=') { Ok(key) } else { Err(format!("{what} {} has no value", quoted(key.as_bytes()))) }
    }

    fn field(&mut self) -> Result<Option<f64>, String> {
        if self.skip('"') {
            self.until(&['"'], &['"', '\\']);
            let is_closed = self.skip('"') && (self.0.is_empty() || self.0.starts_with([',', ' ']));
            return if is_closed {
                Ok(None)
            } else {
                Err("the string does not end at a closing quote".into())
            };
        }
        let text;
        (text, self.0) = self.0.split_at(self.0.find([',', ' ']).unwrap_or(self.0.len()));
        if ["t", "T", "true", "True", "TRUE", "f", "F", "false", "False", "FALSE"].contains(&text) {
            return Ok(None);
        }
        let number = match (text.strip_suffix('i'), text.strip_suffix('u')) {
            (Some(digits), _) => digits.parse::<i64>().ok().map(|number| number as f64),
            (_, Some(digits)) => digits.parse::<u64>().ok().map(|number| number as f64),
            _ => text.parse().ok().filter(|number: &f64| number.is_finite()),
        };
        number.map(Some).ok_or_else(|| format!("{} is not a number", quoted(text.as_bytes())))
    }
}

/// A file of lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineProtocol;

impl SelfDescribing for LineProtocol {
    const IS_LINES: bool = true;

    fn recognises(line: &[u8]) -> bool {
        // A title above a table, such as `Export scale=1`, has neither tags nor a time.
        let is_whole =
            |line: Line| !line.numbers.is_empty() && (line.stamp.is_some() || !line.tags.is_empty());
        let text = str::from_utf8(line.trim_ascii()).ok().filter(|text| !text.starts_with(['#', '{', '"']));
        text.is_some_and(|text| Line::parse(text).is_ok_and(is_whole))
    }

    fn take(&mut self, line: &[u8], _: bool, out: &mut Out<'_, '_>) -> Result<usize, String> {
        let meter_tags = out.hints().meter_column.iter().map(|tag| tag.to_string()).collect();
        match (Rules { meter_tags, fields: Vec::new() }).read(line, None) {
            Ok(point) => point.iter().for_each(|point| point.write(out)),
            Err(cause) => out.bad(cause),
        }
        Ok(line.len())
    }

    fn describe(&self) -> String {
        "InfluxDB line protocol".into()
    }
}
