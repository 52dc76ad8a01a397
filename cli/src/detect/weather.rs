//! The outdoor temperature: from `--weather`, or from weather files that lie among the inputs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use log::warn;
use wattmesh_analytics::Weather;
use wattmesh_formats::weather::{self, Error, TemperatureUnit};
use wattmesh_formats::{Hints, Name};

use super::sources;

#[derive(clap::Args)]
#[command(next_help_heading = "Weather")]
pub struct WeatherFlags {
    /// A file or folder with the outdoor temperature [default: the inputs that are named "weather"]
    #[arg(long, value_name = "FILE")]
    weather: Vec<PathBuf>,
    /// Its column with the temperature, by name or by number from 1
    #[arg(long, value_name = "COLUMN")]
    weather_column: Option<Name>,
    /// C or F, where its header does not say
    #[arg(long, value_name = "UNIT")]
    weather_unit: Option<TemperatureUnit>,
}

impl WeatherFlags {
    /// Also takes the weather files out of `inputs`.
    pub fn load(&self, inputs: &mut Vec<PathBuf>, meters: &Hints) -> Result<Weather> {
        let given = sources::find(&self.weather)?;
        let identities: HashSet<_> = given.iter().map(|path| sources::identity(path)).collect();
        inputs.retain(|path| !identities.contains(&sources::identity(path)));
        ensure!(!inputs.is_empty(), "the inputs hold only the weather");
        let has_meters = !inputs.iter().all(|path| is_named_weather(path));
        let found: Vec<_> = inputs.extract_if(.., |path| has_meters && is_named_weather(path)).collect();

        let hints = Hints {
            timezone: meters.timezone.clone(),
            date_order: meters.date_order,
            value_column: self.weather_column.clone(),
            ..Hints::default()
        };
        let mut weather = Weather::default();
        if given.is_empty() {
            // Nobody asked for it, so detection goes on without.
            self.add(&found, &hints, &mut weather).unwrap_or_else(|error| warn!("{error:#}; it is left out"));
        } else {
            self.add(&given, &hints, &mut weather)?;
            found.first().inspect(|path| eprintln!("{}: left out, as other weather", path.display()));
        }
        Ok(weather)
    }

    fn add(&self, paths: &[PathBuf], hints: &Hints, weather: &mut Weather) -> Result<()> {
        let mut said = HashSet::new();
        for path in paths {
            let loaded = weather::load(path, hints, self.weather_unit).map_err(|error| match error {
                Error::Column(doubt) => anyhow!("{doubt}; set --weather-column"),
                Error::Unit(doubt) => anyhow!("{doubt}; set --weather-unit to C or F"),
                Error::Read(cause) => cause.into(),
            });
            let loaded = loaded.with_context(|| path.display().to_string())?;
            loaded.readings.into_iter().for_each(|(time, celsius)| weather.add(time, celsius));
            if said.insert(loaded.description.clone()) {
                eprintln!("{}: the weather; {}", path.display(), loaded.description);
            }
        }
        Ok(())
    }
}

/// Its name has the word, or it lies in a folder of that name.
fn is_named_weather(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    name.split(|c: char| !c.is_alphabetic())
        .chain([&*folder])
        .any(|word| word.eq_ignore_ascii_case("weather"))
}
