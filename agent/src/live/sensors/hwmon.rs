//! `/sys/class/hwmon`: whole numbers in thousandths or millionths.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::sysfs::{self, Quantity, Sample};

const QUANTITIES: [Quantity; 7] = [
    Quantity::new("temp", "temperature", "°C", -3),
    Quantity::new("in", "voltage", "V", -3),
    Quantity::new("curr", "current", "A", -3),
    Quantity::new("power", "power", "W", -6),
    Quantity::new("energy", "energy", "J", -6),
    Quantity::new("humidity", "humidity", "%", -3),
    Quantity::new("fan", "fan", "rpm", 0),
];

pub fn read(device: &Path) -> Result<Vec<Sample>> {
    let files = sysfs::entries(device)?;
    let sample = |file: &String| {
        // Many power meters give only an average.
        let is_all_there_is = |sensor: &&str| !files.contains(&format!("{sensor}_input"));
        let sensor = file.strip_suffix("_input").or(file.strip_suffix("_average").filter(is_all_there_is))?;
        let (name, number) = sensor.split_at(sensor.find(|c: char| c.is_ascii_digit())?);
        let quantity = QUANTITIES.iter().find(|quantity| quantity.name == name)?;
        let is_faulty = sysfs::text(&device.join(format!("{sensor}_fault"))).is_ok_and(|fault| fault == "1");
        let value =
            if is_faulty { Err(anyhow!("the chip reports a fault")) } else { sysfs::number(device, file) };
        Some(quantity.sample(if number == "1" { "" } else { number }, value))
    };
    Ok(files.iter().filter_map(sample).collect())
}
