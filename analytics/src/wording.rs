//! Numbers and names as alerts, commands and pages say them.

use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, SECOND, Series};

/// A value to about three significant digits, with its unit.
pub fn quantity(value: f64, unit: &str) -> String {
    let size = value.abs();
    let number = if size != 0.0 && !(1e-6..1e12).contains(&size) {
        format!("{value:.2e}")
    } else {
        let decimals = if size == 0.0 { 0.0 } else { (2.0 - libm::log10(size).floor()).max(0.0) };
        let scale = 10f64.powi(decimals as i32);
        ((value * scale).round() / scale + 0.0).to_string()
    };
    if unit.is_empty() { number } else { format!("{number} {unit}") }
}

/// `0.6 to 1.8 kW`, or one quantity if both ends read the same.
pub fn between(low: f64, high: f64, unit: &str) -> String {
    let (from, to) = (quantity(low, ""), quantity(high, unit));
    if quantity(low, unit) == to { to } else { format!("{from} to {to}") }
}

/// `1,200`.
pub fn number(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 meter`, or `1,200 meters`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A length of time in its largest fitting unit, such as `90 min`.
pub fn length(time: Millis) -> String {
    let units = [(DAY, "days"), (HOUR, "h"), (MINUTE, "min")];
    let (size, name) = units.into_iter().find(|(size, _)| time >= 2 * size).unwrap_or((SECOND, "s"));
    format!("{} {name}", (time + size / 2) / size)
}

/// The meter, with its channel unless that is plainly its main one.
pub fn name(series: &Series) -> String {
    match &*series.channel {
        "power" | "energy" | "value" => series.meter.to_string(),
        channel => format!("{} ({channel})", series.meter),
    }
}

/// The start of a sentence that says what a series shows, such as `flat-12 draws 9.4 kW`.
pub fn shows(series: &Series, value: f64, unit: &str) -> String {
    let draws = matches!(&*series.channel, "power" | "energy") && unit.ends_with('W') && value >= 0.0;
    format!("{} {} {}", name(series), if draws { "draws" } else { "reads" }, quantity(value, unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_short() {
        let printed =
            [9.4, 1.389038889, 1234.56, 0.000123456, -0.0, 3e300].map(|value| quantity(value, "kW"));
        assert_eq!(printed, ["9.4 kW", "1.39 kW", "1235 kW", "0.000123 kW", "0 kW", "3.00e300 kW"]);
        assert_eq!([between(0.6, 1.8, "kW"), between(1.0, 1.0001, "")], ["0.6 to 1.8 kW", "1"]);
    }

    #[test]
    fn counts_are_grouped_in_thousands() {
        assert_eq!([0, 999, 1000, 12_345_678].map(number), ["0", "999", "1,000", "12,345,678"]);
    }

    #[test]
    fn lengths_take_the_largest_unit_that_fits_twice() {
        assert_eq!([SECOND, 90 * MINUTE, DAY, 50 * HOUR].map(length), ["1 s", "90 min", "24 h", "2 days"]);
    }
}
