//! Weather files.

use wattmesh_formats::weather::{self, TemperatureUnit};

/// The °C in a table with these value columns and a line each hour, or the error.
fn load(columns: &str, lines: &[&str], settings: &str, unit: Option<&str>) -> Result<Vec<f64>, String> {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    let lines = lines.iter().zip(0..).map(|(line, hour)| format!("{},{line}\n", 1_700_000_000 + 3600 * hour));
    std::fs::write(&file, format!("time,{columns}\n{}", lines.collect::<String>())).expect("room for it");
    let loaded =
        weather::load(file.path(), &super::hints(settings), unit.map(|unit| unit.parse().expect("a unit")));
    let readings = loaded.map_err(|error| error.to_string())?.readings;
    Ok(readings.into_iter().map(|(_, celsius)| celsius.round()).collect())
}

#[test]
fn the_outdoor_temperature_is_picked_among_others() {
    for (columns, line) in [
        ("apparentTemperature,temperature,dewPoint", "60,68,50"),
        ("rltv_hum [%],air_temperature [degC]", "80,20"),
        ("temperature_c,wind", "20,3"),
        ("Indoor Temp (°F),Outdoor Temp (°F),temperature", "75,68,1"),
        ("temp_min,temp,temp_max", "10,20,30"),
        ("upstairs_temperature,temperature", "23,20"),
        ("value", "20"),
    ] {
        assert_eq!(load(columns, &[line], "", None), Ok(vec![20.0]), "{columns}");
    }
}

#[test]
fn a_doubtful_column_needs_the_setting() {
    for columns in ["humidity,wind", "temp_north,temp_south"] {
        assert!(load(columns, &["5,7"], "", None).unwrap_err().ends_with("set value_column"), "{columns}");
        assert_eq!(load(columns, &["5,7"], "value_column = '3'", None), Ok(vec![7.0]));
    }
}

#[test]
fn a_doubtful_unit_needs_the_setting() {
    assert!(load("temp", &["41", "32"], "", None).unwrap_err().ends_with("set unit to C or F"));
    assert!(load("temp [K]", &["280"], "", None).unwrap_err().contains("is in K"));
    assert_eq!(load("temp", &["41", "32"], "", Some("F")), Ok(vec![5.0, 0.0]));
    assert_eq!(load("temp", &["41"; 5000], "", None).unwrap()[0], 41.0);
}

#[test]
fn units_have_many_spellings() {
    let units = ["°C", "degC", "celsius", "F", "deg F", "kW", ""].map(TemperatureUnit::of);
    let (c, f) = (Some(TemperatureUnit::Celsius), Some(TemperatureUnit::Fahrenheit));
    assert_eq!(units, [c, c, c, f, f, None, None]);
}
