//! Finds the outdoor temperature in a weather file, and gives it in °C.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Catalog, DAY, Millis, Rows, Series, SeriesId, sort};

use crate::{Hints, Order, Reader, names};

const CHUNK: usize = 4096;
const TEMPERATURE: &[&str] = &["temp", "t2m", "tavg", "tmean", "tair", "drybulb"];
const OUTDOOR: &[&str] = &["outdoor", "outside", "external", "ambient", "air", "drybulb", "2m"];
const SOMETHING_ELSE: &[&str] = &[
    "apparent", "feel", "chill", "index", "dew", "wet", "soil", "ground", "grass", "water", "sea", "surface",
    "indoor", "inside", "room", "stair", "supply", "return", "min", "max",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum TemperatureUnit {
    Celsius,
    Fahrenheit,
}

impl TemperatureUnit {
    /// What a series' unit stands for, in any of its usual spellings.
    pub fn of(unit: &str) -> Option<Self> {
        let plain = names::plain(unit);
        match plain.trim_start_matches("degrees").trim_start_matches("deg").trim_start_matches(['°', 'º']) {
            "c" | "celsius" => Some(Self::Celsius),
            "f" | "fahrenheit" => Some(Self::Fahrenheit),
            _ => None,
        }
    }

    pub fn to_celsius(self, value: f64) -> f64 {
        match self {
            Self::Celsius => value,
            Self::Fahrenheit => (value - 32.0) / 1.8,
        }
    }

    /// The only unit in which these could be outdoor temperatures, if there is one.
    fn shown_by(readings: &[(Millis, f64)]) -> Option<Self> {
        let mut values: Vec<f64> = readings.iter().map(|&(_, value)| value).collect();
        sort::by(&mut values, f64::total_cmp);
        // Not the highest, which may be a code for "missing".
        let high = *values.get(values.len() * 99 / 100)?;
        let times = || readings.iter().map(|&(time, _)| time);
        let has_warm_season = times().max()? - times().min()? > 180 * DAY;
        match high {
            // Hotter than any air has been in °C.
            57.0..=135.0 => Some(Self::Fahrenheit),
            // In °F it would never thaw, or have no spring.
            ..=32.0 => Some(Self::Celsius),
            ..=50.0 if has_warm_season => Some(Self::Celsius),
            _ => None,
        }
    }
}

impl FromStr for TemperatureUnit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::of(text).ok_or_else(|| format!("{text:?} is not a unit of temperature: \"C\" or \"F\""))
    }
}

impl TryFrom<String> for TemperatureUnit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for TemperatureUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Celsius { "°C" } else { "°F" })
    }
}

impl From<TemperatureUnit> for String {
    fn from(unit: TemperatureUnit) -> String {
        unit.to_string()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] crate::Error),
    #[error("{0}; set value_column")]
    Column(String),
    #[error("{0}; set unit to C or F")]
    Unit(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Temperatures {
    /// Times and °C, in the file's order.
    pub readings: Vec<(Millis, f64)>,
    /// Which column and unit were taken, in one line.
    pub description: String,
}

/// `hints.value_column` picks the column, and `unit` overrides the header.
pub fn load(path: &Path, hints: &Hints, unit: Option<TemperatureUnit>) -> Result<Temperatures, Error> {
    let mut reader = Reader::open(path, &Hints { order: Some(Order::File), ..hints.clone() })?;
    let (mut catalog, mut rows, mut bad_lines) = (Catalog::default(), Rows::default(), 0);
    let rank = |series: &Series| if hints.value_column.is_some() { Some(0) } else { rank(series) };
    let (mut ranks, mut candidates) = (Vec::new(), BTreeMap::<(u8, SeriesId), Vec<_>>::new());
    let mut more = true;
    while more {
        rows.clear();
        more = reader.read(&mut catalog, &mut rows, CHUNK, |_| bad_lines += 1)?;
        ranks.extend(catalog.iter().skip(ranks.len()).map(|(_, series)| rank(series)));
        for (id, time, value, _) in rows.iter() {
            if let Some(rank) = ranks[id.index()] {
                candidates.entry((rank, id)).or_default().push((time, value));
            }
        }
    }
    let Some(((best, id), mut readings)) = candidates.pop_first() else {
        let columns: Vec<_> = catalog.iter().take(20).map(|(_, series)| name(series)).collect();
        return Err(Error::Column(format!("found no outdoor temperature among [{}]", columns.join(", "))));
    };
    let series = &catalog[id];
    if let Some(&(_, rival)) = candidates.keys().find(|&&(rank, _)| rank == best) {
        return Err(Error::Column(rivalry(series, &catalog[rival])));
    }
    let (unit, remark) = unit_of(series, unit, &readings)?;
    readings.iter_mut().for_each(|(_, value)| *value = unit.to_celsius(*value));
    let left_out = if bad_lines > 0 { format!("; bad lines left out: {bad_lines}") } else { String::new() };
    let description = format!("outdoor temperature from {:?}, in {unit}{remark}{left_out}", name(series));
    Ok(Temperatures { readings, description })
}

/// A table of one value per line names what it measures in the meter's place.
fn name(series: &Series) -> &str {
    if &*series.channel == "value" { &series.meter } else { &series.channel }
}

/// How well the series fits an outdoor temperature; lower is better.
fn rank(series: &Series) -> Option<u8> {
    let name = names::plain(name(series));
    let mentions = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let has_unit = TemperatureUnit::of(&series.unit).is_some();
    if !(has_unit || mentions(TEMPERATURE)) {
        return (&*series.channel == "value" && series.unit.is_empty()).then_some(3);
    }
    match name.as_str() {
        _ if mentions(SOMETHING_ELSE) => None,
        _ if mentions(OUTDOOR) => Some(0),
        "temperature" | "temp" => Some(1),
        _ => Some(2),
    }
}

fn rivalry(one: &Series, other: &Series) -> String {
    let [one, other] = [one, other].map(|series| {
        let place = if one.meter == other.meter { String::new() } else { format!(" of {}", series.meter) };
        format!("{:?}{place}", series.channel)
    });
    format!("both {one} and {other} may be the outdoor temperature")
}

fn unit_of(
    series: &Series,
    setting: Option<TemperatureUnit>,
    readings: &[(Millis, f64)],
) -> Result<(TemperatureUnit, &'static str), Error> {
    if let Some(unit) = setting.or(TemperatureUnit::of(&series.unit)) {
        return Ok((unit, ""));
    }
    if !series.unit.is_empty() {
        return Err(Error::Unit(format!("{:?} is in {}", name(series), series.unit)));
    }
    let doubt = || format!("{:?} states no unit, and its values do not show one", name(series));
    let unit = TemperatureUnit::shown_by(readings).ok_or_else(|| Error::Unit(doubt()))?;
    Ok((unit, " (to judge by its values)"))
}
