//! Numbers and names as alert messages say them.

use wattmesh_protocol::Series;

/// A value to about three significant digits, with its unit.
pub fn quantity(value: f64, unit: &str) -> String {
    let size = value.abs();
    let number = if size != 0.0 && !(1e-6..1e12).contains(&size) {
        format!("{value:.2e}")
    } else {
        let decimals = if size == 0.0 { 0.0 } else { (2.0 - size.log10().floor()).max(0.0) };
        let scale = 10f64.powf(decimals);
        ((value * scale).round() / scale + 0.0).to_string()
    };
    if unit.is_empty() { number } else { format!("{number} {unit}") }
}

/// The start of a sentence that says what a series shows, such as `flat-12 draws 9.4 kW`.
pub fn shows(series: &Series, value: f64) -> String {
    let (meter, amount) = (&series.meter, quantity(value, &series.unit));
    match &*series.channel {
        "power" if value >= 0.0 => format!("{meter} draws {amount}"),
        "value" => format!("{meter} reads {amount}"),
        channel => format!("{meter} reads {amount} on {channel}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_short() {
        let printed =
            [9.4, 1.389038889, 1234.56, 0.000123456, -0.0, 3e300].map(|value| quantity(value, "kW"));
        assert_eq!(printed, ["9.4 kW", "1.39 kW", "1235 kW", "0.000123 kW", "0 kW", "3.00e300 kW"]);
    }
}
