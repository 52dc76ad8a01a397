//! What the name of a column or a JSON key says. Letter case and punctuation never matter.

use std::path::Path;

use wattmesh_protocol::SeriesKind;

// In each list, the better name comes first.
pub const TIME: &[&str] = &["timestamp", "datetime", "time", "ts", "tstp", "date", "epoch", "unixtime"];
pub const METER: &[&str] = &[
    "meter",
    "meterid",
    "metername",
    "meternumber",
    "meterserial",
    "lclid",
    "mpan",
    "nmi",
    "ean",
    "device",
    "deviceid",
    "devicename",
    "entityid",
    "sensor",
    "sensorid",
    "serial",
    "serialnumber",
    "id",
];
/// These name the meter if they hold text, and what was used there if they hold numbers.
pub const PLACE: &[&str] =
    &["household", "house", "apartment", "building", "site", "customer", "location", "name"];
pub const CHANNEL: &[&str] =
    &["channel", "register", "metric", "field", "measurement", "parameter", "sensor"];
pub const UNIT: &[&str] = &["unit", "units", "uom", "unitofmeasurement"];
pub const VALUE: &[&str] = &["value", "val", "reading", "state"];
pub const FLAGS: &[&str] = &["flags"];

const TIME_WORDS: &[&str] =
    &["timestamp", "datetime", "time", "ts", "date", "epoch", "start", "end", "at", "utc"];
const ID_WORDS: &[&str] = &["id", "identifier", "identifiant"];
const NEVER_VALUES: &[&str] = &[
    "", "index", "unnamed0", "row", "seq", "note", "notes", "comment", "comments", "remarks", "quality",
    "status",
];
const COUNTER_WORDS: &[&str] =
    &["total", "cumulative", "counter", "accumulated", "lifetime", "register", "index"];
const EXTENSIONS: &[&str] = &[".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt", ".log"];

/// A unit's symbol, its other spellings, and the channel that it stands for by itself.
const UNITS: &[(&str, &[&str], &str)] = &[
    ("W", &["watt", "watts"], "power"),
    ("kW", &["kilowatt", "kilowatts"], "power"),
    ("MW", &[], "power"),
    ("mW", &[], "power"),
    ("Wh", &[], "energy"),
    ("kWh", &[], "energy"),
    ("MWh", &[], "energy"),
    ("mWh", &[], "energy"),
    ("VA", &[], "apparent_power"),
    ("kVA", &[], "apparent_power"),
    ("kVAh", &[], "apparent_energy"),
    ("var", &[], "reactive_power"),
    ("kvar", &[], "reactive_power"),
    ("varh", &[], "reactive_energy"),
    ("kvarh", &[], "reactive_energy"),
    ("V", &["volt", "volts"], "voltage"),
    ("kV", &[], "voltage"),
    ("A", &["amp", "amps"], "current"),
    ("mA", &[], "current"),
    ("Hz", &[], "frequency"),
    ("°C", &["c", "degc", "celsius"], "temperature"),
    ("°F", &["f", "degf", "fahrenheit"], "temperature"),
    ("%", &["pct", "percent"], "value"),
    ("m³", &["m3"], "volume"),
];

fn unit_of(spelling: &str) -> Option<(&'static str, &'static str)> {
    let lower = spelling.to_lowercase();
    let exact = UNITS.iter().find(|(symbol, ..)| *symbol == spelling);
    let loose = || {
        UNITS.iter().find(|(symbol, others, _)| symbol.to_lowercase() == lower || others.contains(&&*lower))
    };
    exact.or_else(loose).map(|&(symbol, _, quantity)| (symbol, quantity))
}

/// The usual symbol of a unit, or the spelling itself if it is unknown.
pub fn symbol(spelling: &str) -> &str {
    unit_of(spelling).map_or(spelling, |(symbol, _)| symbol)
}

pub fn is_unit(cell: &str) -> bool {
    let mut words = words(cell);
    words.next().and_then(unit_of).is_some() && words.all(|word| word.eq_ignore_ascii_case("hh"))
}

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric() && !matches!(c, '%' | '°')).filter(|word| !word.is_empty())
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// The name in lower case with its words joined.
pub fn plain(name: &str) -> String {
    words(name).collect::<String>().to_lowercase()
}

/// The path of a nested key's object, and the key itself.
pub fn parent_and_leaf(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// How well the name fits one in the list; lower is better.
pub fn rank(name: &str, list: &[&str]) -> Option<usize> {
    let place = |name: String| list.iter().position(|known| *known == name);
    place(plain(name)).or_else(|| Some(list.len() + place(plain(parent_and_leaf(name).1))?))
}

pub fn mentions_time(name: &str) -> bool {
    rank(name, TIME).is_some() || words(name).any(|word| is_among(word, TIME_WORDS))
}

pub fn says_utc(name: &str) -> bool {
    words(name).next_back().is_some_and(|word| is_among(word, &["utc", "gmt"]))
}

pub fn is_identifier(name: &str) -> bool {
    words(name).any(|word| is_among(word, ID_WORDS))
}

pub fn is_never_a_value(name: &str) -> bool {
    is_identifier(name) || is_among(&plain(name), NEVER_VALUES) || rank(name, TIME).is_some()
}

/// The channel and unit of a value column: `Equipment load [kWh]` is `equipment_load` in `kWh`.
pub fn channel_and_unit(name: &str) -> (String, String) {
    // What is in square brackets is a unit, known or not. In round ones it may be a remark.
    let bracketed = name.split_once(['[', '(', '（']).and_then(|(before, rest)| {
        let inside = rest.strip_suffix([']', ')', '）'])?.trim();
        let is_rate = inside.split_once('/').is_some_and(|(_, per)| !per.eq_ignore_ascii_case("hh"));
        let is_verbatim = unit_of(inside).is_none() && (is_rate || rest.ends_with(']') && !is_unit(inside));
        is_verbatim.then_some((before, inside))
    });
    let mut words: Vec<&str> = words(bracketed.map_or(name, |(before, _)| before)).collect();
    let stated = if bracketed.is_none() { take_unit(&mut words) } else { None };
    let (unit, quantity) = stated.unwrap_or((bracketed.map_or("", |(_, inside)| inside), "value"));
    words.pop_if(|word| word.eq_ignore_ascii_case("value"));
    let channel = if words.is_empty() { quantity.into() } else { words.join("_").to_lowercase() };
    (channel, unit.into())
}

fn take_unit(words: &mut Vec<&str>) -> Option<(&'static str, &'static str)> {
    // One letter is as often a phase, as in `power_a`, unless the rest of the name agrees with it.
    let fits = |word: &str, quantity: &str| {
        let agrees = words.iter().any(|other| other.to_lowercase().starts_with(&quantity[..4]));
        !is_among(word, &["a", "c", "f"]) || agrees
    };
    let mut units = words.iter().enumerate().rev().filter_map(|(at, word)| Some((at, unit_of(word)?)));
    let (at, unit) = units.find(|&(at, (_, quantity))| fits(words[at], quantity))?;
    // `kWh/hh` and `kWh per half hour` only restate the interval.
    let restates = words.get(at + 1).is_some_and(|word| is_among(word, &["hh", "per"]));
    let from = at - usize::from(at > 0 && words[at - 1].eq_ignore_ascii_case("in"));
    words.drain(from..if restates { words.len() } else { at + 1 });
    Some(unit)
}

pub fn kind(channel: &str, unit: &str) -> SeriesKind {
    let adds_up = |name: &str| name.ends_with("energy") || name == "volume";
    let unit_adds_up = unit_of(unit).is_some_and(|(_, quantity)| adds_up(quantity));
    // A total of kilowatts is a sum over phases or circuits, and no running total.
    let may_count = unit_adds_up || unit.is_empty() && !channel.to_lowercase().contains("power");
    if may_count && words(channel).any(|word| is_among(word, COUNTER_WORDS)) {
        SeriesKind::Counter
    } else if unit_adds_up {
        SeriesKind::Amount
    } else {
        SeriesKind::Gauge
    }
}

/// The meter that a file is named after: its stem, without what rotation adds (`flat.csv.1`).
pub fn meter_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let lower = name.to_ascii_lowercase();
    match EXTENSIONS.iter().filter_map(|extension| lower.rfind(extension)).max().filter(|&at| at > 0) {
        Some(at) => name[..at].into(),
        None => path.file_stem().unwrap_or_default().to_string_lossy().into(),
    }
}

#[cfg(test)]
mod tests {
    use SeriesKind::{Amount, Counter, Gauge};

    use super::*;

    #[test]
    fn a_name_gives_channel_unit_and_kind() {
        for (name, channel, unit, expected) in [
            ("kw", "power", "kW", Gauge),
            ("KWH", "energy", "kWh", Amount),
            ("power_kw", "power", "kW", Gauge),
            ("Power in kW", "power", "kW", Gauge),
            ("Value (kWh)", "energy", "kWh", Amount),
            ("temperature_c", "temperature", "°C", Gauge),
            ("power_c", "power_c", "", Gauge),
            ("energy(kWh/hh)", "energy", "kWh", Amount),
            ("KWH/hh (per half hour)", "energy", "kWh", Amount),
            ("equipment load [kWh]", "equipment_load", "kWh", Amount),
            ("air_temperature [degC]", "air_temperature", "°C", Gauge),
            ("glbl_irad_amt [W/m2]", "glbl_irad_amt", "W/m2", Gauge),
            ("Active energy Wh (A)", "active_energy_a", "Wh", Amount),
            ("standby (mW)", "standby", "mW", Gauge),
            ("total_kwh", "total", "kWh", Counter),
            ("total_kw", "total", "kW", Gauge),
            ("ENERGY.Total", "energy_total", "", Counter),
        ] {
            assert_eq!(channel_and_unit(name), (channel.into(), unit.into()), "{name}");
            assert_eq!(kind(channel, unit), expected, "{name}");
        }
    }

    #[test]
    fn a_rotated_file_names_the_same_meter() {
        for path in ["/a/flat.1.csv", "flat.1.CSV.2", "flat.1.jsonl-20240101", "flat.1.dat"] {
            assert_eq!(meter_name(Path::new(path)), "flat.1");
        }
    }
}
