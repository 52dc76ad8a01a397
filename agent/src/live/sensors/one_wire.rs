//! `/sys/bus/w1/devices`: thermometers such as the DS18B20. A read takes most of a second.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::sysfs::{self, Quantity, Sample};
use crate::live::decimal::Decimal;

const TEMPERATURE: Quantity = Quantity::new("t", "temperature", "°C", -3);
/// The DS18S20, DS1822, DS18B20, DS1825 and DS28EA00.
const FAMILIES: [&str; 5] = ["10-", "22-", "28-", "3b-", "42-"];

pub fn is_thermometer(id: &str) -> bool {
    FAMILIES.iter().any(|family| id.starts_with(family))
}

/// From `w1_slave`, since `temperature` lacks the bytes that tell 85 °C from a reset.
pub fn read(device: &Path) -> Result<Vec<Sample>> {
    let text = sysfs::text(&device.join("w1_slave")).context("cannot read w1_slave");
    Ok(vec![TEMPERATURE.sample("", text.and_then(|text| millidegrees(&text)))])
}

fn millidegrees(text: &str) -> Result<Decimal> {
    let (check, reading) = text.split_once('\n').context("the sensor did not answer")?;
    ensure!(check.ends_with("YES"), "its checksum is wrong: check the cable");
    let (bytes, number) = reading.split_once("t=").context("w1_slave holds no temperature")?;
    let number: i32 = number.parse().context("w1_slave holds no temperature")?;
    // Zeros have a right checksum.
    ensure!(bytes.split_whitespace().any(|byte| byte != "00"), "the data line is held low");
    ensure!(
        number != 85_000 || bytes.split_whitespace().nth(6) != Some("0c"),
        "it gave its power-on value: check its supply"
    );
    ensure!(!(127_937..=127_940).contains(&number), "it has too little power to measure");
    Ok(Decimal::new(number.into(), 0))
}
