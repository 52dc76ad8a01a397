//! Units of power and of energy.

/// How many of the unit make a kW.
pub fn per_kilowatt(unit: &str) -> Option<f64> {
    Some(match unit {
        "µW" => 1e9,
        "mW" => 1e6,
        "W" => 1e3,
        "kW" => 1.0,
        "MW" => 1e-3,
        _ => return None,
    })
}

/// How many of the unit make a kWh.
pub fn per_kilowatt_hour(unit: &str) -> Option<f64> {
    Some(match unit {
        "mWh" => 1e6,
        "Wh" => 1e3,
        "kWh" => 1.0,
        "MWh" => 1e-3,
        "Wmin" => 6e4,
        "µJ" => 3.6e12,
        "J" => 3.6e6,
        "MJ" => 3.6,
        "GJ" => 3.6e-3,
        _ => return None,
    })
}
