//! A weather file, read whole each time that it changes.

use std::path::PathBuf;
use std::time::SystemTime;

use log::{info, warn};
use wattmesh_analytics::Weather;
use wattmesh_formats::Hints;
use wattmesh_formats::weather::{self, TemperatureUnit};

use super::Temperatures;

/// The file's length and time, if it is there.
type Stamp = Option<(u64, SystemTime)>;

pub struct WeatherFile {
    path: PathBuf,
    hints: Hints,
    unit: Option<TemperatureUnit>,
    seen: Stamp,
    read: Option<Stamp>,
    last_outcome: Result<String, String>,
}

impl WeatherFile {
    pub fn new(path: PathBuf, hints: Hints, unit: Option<TemperatureUnit>) -> WeatherFile {
        WeatherFile { path, hints, unit, seen: None, read: None, last_outcome: Ok(String::new()) }
    }

    /// After the first call, a change must have stood since the last, so that half a line is not taken.
    pub fn poll(&mut self) -> Temperatures {
        let stamp = self.path.metadata().ok().and_then(|file| Some((file.len(), file.modified().ok()?)));
        let has_settled = std::mem::replace(&mut self.seen, stamp) == stamp;
        if self.read.is_some_and(|read| read == stamp || !has_settled) {
            return Vec::new();
        }
        self.read = Some(stamp);
        let (mut temperatures, outcome) = match weather::load(&self.path, &self.hints, self.unit) {
            Ok(found) => (found.readings, Ok(found.description)),
            Err(error) => (Vec::new(), Err(error.to_string())),
        };
        match &outcome {
            _ if outcome == self.last_outcome => {}
            Ok(description) => info!("{}: {description}", self.path.display()),
            Err(error) => warn!("no weather from {}: {error}", self.path.display()),
        }
        self.last_outcome = outcome;
        temperatures.retain(|(_, celsius)| Weather::is_plausible(*celsius));
        temperatures
    }
}
