//! What Tasmota, Shelly and Zigbee2MQTT publish.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use wattmesh_protocol::SeriesKind::{Counter, Gauge};

use super::{News, Point, Value, at, is_online, json, matches, number, presence, time};
use crate::described::{Out, SelfDescribing};

/// Each is a field, its channel and its unit. A unit of energy makes it a counter.
type Fields = [(&'static str, &'static str, &'static str)];

const TASMOTA: &Fields = &[
    ("Power", "power", "W"),
    ("Total", "energy", "kWh"),
    ("Today", "energy_today", "kWh"),
    ("ExportActive", "energy_export", "kWh"),
    ("Voltage", "voltage", "V"),
    ("Current", "current", "A"),
    ("Factor", "power_factor", ""),
    ("Frequency", "frequency", "Hz"),
    ("ReactivePower", "reactive_power", "var"),
];
/// The last level of a topic. An energy meter's `energy` only repeats its `total`.
const SHELLY_GEN1: &Fields = &[
    ("power", "power", "W"),
    ("total", "energy", "Wh"),
    ("total_returned", "energy_export", "Wh"),
    ("voltage", "voltage", "V"),
    ("current", "current", "A"),
    ("pf", "power_factor", ""),
    ("reactive_power", "reactive_power", "var"),
];
/// Of any component. One with three phases has them after `a_`, `b_` and `c_` too.
const SHELLY_GEN2: &Fields = &[
    ("apower", "power", "W"),
    ("act_power", "power", "W"),
    ("total_act_power", "power", "W"),
    ("aenergy.total", "energy", "Wh"),
    ("total_act", "energy", "Wh"),
    ("total_act_energy", "energy", "Wh"),
    ("ret_aenergy.total", "energy_export", "Wh"),
    ("total_act_ret", "energy_export", "Wh"),
    ("total_act_ret_energy", "energy_export", "Wh"),
    ("voltage", "voltage", "V"),
    ("current", "current", "A"),
    ("pf", "power_factor", ""),
    ("freq", "frequency", "Hz"),
];
const SHELLY_COMPONENTS: [&str; 10] =
    ["switch", "pm1", "em", "emdata", "em1", "em1data", "cover", "light", "rgb", "rgbw"];
/// Also before `_l1` to `_l3`.
const ZIGBEE2MQTT: &Fields = &[
    ("power", "power", "W"),
    ("energy", "energy", "kWh"),
    ("produced_energy", "energy_export", "kWh"),
    ("voltage", "voltage", "V"),
    ("current", "current", "A"),
    ("power_factor", "power_factor", ""),
    ("ac_frequency", "frequency", "Hz"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    Tasmota,
    Shelly,
    Zigbee2mqtt,
}

impl Preset {
    pub const ALL: [Preset; 3] = [Preset::Tasmota, Preset::Shelly, Preset::Zigbee2mqtt];

    pub fn name(self) -> &'static str {
        match self {
            Preset::Tasmota => "tasmota",
            Preset::Shelly => "shelly",
            Preset::Zigbee2mqtt => "zigbee2mqtt",
        }
    }

    /// Where its devices publish unless they were told otherwise.
    pub fn topics(self) -> &'static [&'static str] {
        match self {
            Preset::Tasmota => {
                &["tele/+/SENSOR", "tele/+/LWT", "+/tele/SENSOR", "+/tele/LWT", "stat/+/STATUS8"]
            }
            Preset::Shelly => &["shellies/#", "+/events/rpc", "+/status/+", "+/online"],
            Preset::Zigbee2mqtt => &["zigbee2mqtt/#"],
        }
    }

    /// What to subscribe to for all that the device says whose readings came on this topic.
    pub fn topics_around(self, topic: &str) -> Vec<String> {
        let levels: Vec<_> = topic.split('/').collect();
        let under = |count: usize, last: &str| format!("{}/{last}", levels[..count].join("/"));
        match self {
            _ if self.topics().iter().any(|usual| matches(usual, topic)) => {
                self.topics().iter().map(|&usual| usual.into()).collect()
            }
            Preset::Tasmota => vec![topic.into(), under(levels.len() - 1, "LWT")],
            Preset::Shelly if levels.len() > 2 => vec![under(levels.len() - 2, "#")],
            Preset::Shelly => vec![topic.into()],
            Preset::Zigbee2mqtt => vec![under(zigbee_base(&levels), "#")],
        }
    }

    pub fn read(self, topic: &str, payload: &[u8]) -> Result<News, String> {
        let levels: Vec<_> = topic.split('/').collect();
        match self {
            Preset::Tasmota => tasmota(&levels, payload),
            Preset::Shelly => shelly(levels.strip_prefix(&["shellies"]).unwrap_or(&levels), payload),
            Preset::Zigbee2mqtt => zigbee2mqtt(&levels[zigbee_base(&levels)..], payload),
        }
    }

    /// For a message on any topic. Other devices have a flat `power` too, so that alone is not Zigbee2MQTT.
    pub fn recognise(topic: &str, payload: &[u8]) -> Option<(Preset, Point)> {
        let is_zigbee = topic.contains("zigbee2mqtt") || has(payload, "\"linkquality\"");
        let likely = Preset::ALL.into_iter().filter(|preset| *preset != Preset::Zigbee2mqtt || is_zigbee);
        likely.into_iter().find_map(|preset| match preset.read(topic, payload) {
            Ok(News::Readings(point)) => Some((preset, point)),
            _ => None,
        })
    }
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

impl Point {
    fn of(meter: &str, claimed: &Json) -> Point {
        Point { meter: meter.into(), time: time(claimed), ..Point::default() }
    }

    fn take(&mut self, fields: &Fields, suffix: &str, find: impl Fn(&str) -> Option<f64>) {
        self.values.extend(fields.iter().filter_map(|&(field, channel, unit)| {
            let (value, kind) = (find(field)?, if unit.ends_with("Wh") { Counter } else { Gauge });
            Some(Value { channel: format!("{channel}{suffix}"), unit: unit.into(), kind, value })
        }));
    }
}

/// A device's first output has the plain names, and its second `power_2`.
fn output_suffix(index: &str) -> Option<String> {
    index
        .parse::<u8>()
        .ok()
        .map(|index| if index == 0 { String::new() } else { format!("_{}", u16::from(index) + 1) })
}

fn tasmota(levels: &[&str], payload: &[u8]) -> Result<News, String> {
    let ([.., meter, "tele" | "stat", last] | [.., meter, last]) = levels else { return Ok(News::Nothing) };
    match *last {
        "LWT" => presence(meter, payload),
        "SENSOR" | "STATUS8" | "STATUS10" => {
            let json = json(payload)?;
            let sensors = json.get("StatusSNS").unwrap_or(&json);
            let (energy, mut point) = (&sensors["ENERGY"], Point::of(meter, &sensors["Time"]));
            point.take(TASMOTA, "", |field| number(&energy[field]));
            for index in 0..8 {
                point.take(TASMOTA, &format!("_{}", index + 1), |field| number(&energy[field][index]));
            }
            Ok(point.into_news())
        }
        _ => Ok(News::Nothing),
    }
}

fn shelly(levels: &[&str], payload: &[u8]) -> Result<News, String> {
    let point = match levels {
        [meter @ .., "online"] => return presence(&meter.join("/"), payload),
        [meter @ .., "events", "rpc"] => {
            let json = json(payload)?;
            let is_status = json["method"] == "NotifyStatus" || json["method"] == "NotifyFullStatus";
            let mut point = Point::of(&meter.join("/"), &json["params"]["ts"]);
            let components = json["params"].as_object().filter(|_| is_status).into_iter().flatten();
            components.for_each(|(name, status)| shelly_component(name, status, &mut point));
            point.on_change()
        }
        [meter @ .., "status", component] if component.contains(':') => {
            let mut point = Point::of(&meter.join("/"), &Json::Null);
            shelly_component(component, &json(payload)?, &mut point);
            point.on_change()
        }
        [meter, part @ ("relay" | "emeter" | "light" | "roller"), index, last] => {
            let suffix = match (*part, index.parse::<u8>()) {
                ("emeter", Ok(phase @ 0..3)) if meter.starts_with("shellyem3") => {
                    Some(format!("_l{}", phase + 1))
                }
                _ => output_suffix(index),
            };
            let Some(suffix) = suffix else { return Ok(News::Nothing) };
            let (value, mut point) = (number(&json(payload)?), Point::of(meter, &Json::Null));
            point.take(SHELLY_GEN1, &suffix, |field| value.filter(|_| field == *last));
            if *last == "energy" && *part != "emeter" {
                point.take(&[("", "energy", "Wh")], &suffix, |_| {
                    value.map(|watt_minutes| watt_minutes / 60.0)
                });
            }
            point
        }
        _ => return Ok(News::Nothing),
    };
    Ok(point.into_news())
}

fn shelly_component(name: &str, status: &Json, point: &mut Point) {
    let known = name.split_once(':').filter(|(kind, _)| SHELLY_COMPONENTS.contains(kind));
    let Some(suffix) = known.and_then(|(_, index)| output_suffix(index)) else { return };
    let find = |field: &str| number(at(status, field));
    point.take(SHELLY_GEN2, &suffix, |field| match (field, find("ret_aenergy.total")) {
        // This total runs in both directions. It has three decimals.
        ("aenergy.total", Some(returned)) if returned != 0.0 => {
            Some(((find(field)? - returned) * 1000.0).round() / 1000.0)
        }
        _ => find(field),
    });
    for (phase, line) in [("a", 1), ("b", 2), ("c", 3)] {
        point.take(SHELLY_GEN2, &format!("{suffix}_l{line}"), |field| find(&format!("{phase}_{field}")));
    }
}

/// How many levels come before a device's name.
fn zigbee_base(levels: &[&str]) -> usize {
    1 + levels.iter().position(|level| level.starts_with("zigbee2mqtt")).unwrap_or(0)
}

fn zigbee2mqtt(levels: &[&str], payload: &[u8]) -> Result<News, String> {
    match levels {
        ["bridge", "state"] => {
            Ok(is_online(&json(payload)?).map_or(News::Nothing, |is_online| News::Bridge { is_online }))
        }
        [] | ["bridge", ..] | [_, .., "set" | "get"] | [_, .., "set" | "get", _] => Ok(News::Nothing),
        [meter @ .., "availability"] => presence(&meter.join("/"), payload),
        meter => {
            let json = json(payload)?;
            let mut point = Point::of(&meter.join("/"), &json["last_seen"]).on_change();
            for suffix in ["", "_l1", "_l2", "_l3"] {
                point.take(ZIGBEE2MQTT, suffix, |field| number(&json[format!("{field}{suffix}")]));
            }
            // The `voltage` of a device that meters nothing is its battery's, in millivolts.
            let meters = point.values.iter().any(|value| value.unit.contains('W'));
            Ok(if meters { point.into_news() } else { News::Nothing })
        }
    }
}

/// A file of messages, one a line: a topic and its payload, as `mosquitto_sub -v` prints them, or a payload alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    presets: BTreeSet<Preset>,
}

impl Capture {
    fn read(line: &[u8]) -> Option<(Preset, Point)> {
        if !line.trim_ascii_start().starts_with(b"{") {
            // A topic may have spaces, and a payload that has them is JSON.
            let text = str::from_utf8(line).ok()?.trim();
            let (topic, payload) = text.split_at(text.find(" {").or_else(|| text.rfind(' '))?);
            return Preset::recognise(topic, payload.as_bytes());
        }
        let json = json(line).ok()?;
        // With one of these it is a row of somebody's own, to be read as any JSON is.
        let is_plain = ["meter", "time", "timestamp", "ts"].iter().all(|key| json.get(key).is_none());
        let is_component = ["apower", "act_power", "total_act_power", "total_act", "total_act_energy"]
            .iter()
            .any(|key| json.get(key).is_some());
        let topic = match json["src"].as_str() {
            _ if !is_plain => return None,
            Some(device) if json["params"].is_object() => format!("{device}/events/rpc"),
            _ if is_component => format!("/status/switch:{}", json["id"].as_u64()?),
            _ if json.get("linkquality").is_some() => "zigbee2mqtt/".into(),
            _ => "/SENSOR".into(),
        };
        Preset::recognise(&topic, line)
    }
}

impl SelfDescribing for Capture {
    const IS_LINES: bool = true;

    fn recognises(line: &[u8]) -> bool {
        Capture::read(line).is_some()
    }

    fn take(&mut self, line: &[u8], _: bool, out: &mut Out<'_, '_>) -> Result<usize, String> {
        if let Some((preset, point)) = Capture::read(line) {
            self.presets.insert(preset);
            point.write(out);
        } else if let Some(Err(cause)) =
            line.iter().position(|&byte| byte == b'{').map(|at| json(&line[at..]))
        {
            out.bad(cause);
        }
        Ok(line.len())
    }

    fn describe(&self) -> String {
        let presets: Vec<_> = self.presets.iter().map(|preset| preset.name()).collect();
        let clock = if self.presets.contains(&Preset::Tasmota) {
            "; times with no offset are in the time zone given, or else UTC"
        } else {
            ""
        };
        format!("MQTT messages ({}){clock}", presets.join(", "))
    }
}
