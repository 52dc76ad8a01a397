//! `/sys/bus/iio/devices`: `_input` as it is, or else (`_raw` + `_offset`) × `_scale`.

use std::path::Path;

use anyhow::{Context, Result};

use super::sysfs::{self, Quantity, Sample};
use crate::live::decimal::Decimal;

const QUANTITIES: [Quantity; 8] = [
    Quantity::new("temp", "temperature", "°C", -3),
    Quantity::new("voltage", "voltage", "V", -3),
    Quantity::new("current", "current", "A", -3),
    Quantity::new("power", "power", "W", -3),
    Quantity::new("energy", "energy", "J", 0),
    Quantity::new("humidityrelative", "humidity", "%", -3),
    Quantity::new("pressure", "pressure", "kPa", 0),
    Quantity::new("illuminance", "illuminance", "lx", 0),
];

pub fn read(device: &Path) -> Result<Vec<Sample>> {
    let files = sysfs::entries(device)?;
    let sample = |file: &String| {
        let is_all_there_is = |channel: &&str| !files.contains(&format!("{channel}_input"));
        let channel = file.strip_suffix("_input").or(file.strip_suffix("_raw").filter(is_all_there_is))?;
        let name = channel.strip_prefix("in_")?;
        let (kind, rest) = name.split_at(name.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(name.len()));
        let quantity = QUANTITIES.iter().find(|quantity| quantity.name == kind)?;
        let attribute = |attribute: &str| {
            // Its own, or one that is shared by its type, by all inputs or by the whole device.
            let shared =
                if rest.contains('-') { format!("in_{kind}-{kind}_") } else { format!("in_{kind}_") };
            let prefixes = [&format!("{channel}_"), &shared, &format!("in_{kind}_"), "in_", ""];
            let file =
                prefixes.iter().map(|prefix| format!("{prefix}{attribute}")).find(|it| files.contains(it));
            file.map(|file| sysfs::number(device, &file)).transpose()
        };
        let scaled = |raw: Decimal| {
            let scale = attribute("scale")?.context("it has no scale, so its unit is unknown")?;
            let offset = attribute("offset")?.unwrap_or(Decimal::new(0, 0));
            raw.plus(offset).and_then(|sum| sum.times(scale)).context("it is too large")
        };
        let number = sysfs::number(device, file);
        let value = if file.ends_with("_raw") { number.and_then(scaled) } else { number };
        Some(quantity.sample(&rest.trim_start_matches('_').replace('-', "_"), value))
    };
    Ok(files.iter().filter_map(sample).collect())
}
