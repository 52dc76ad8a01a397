//! The `[weather]` table, and the outdoor temperatures that it leads to.

mod file;
mod topic;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use wattmesh_analytics::Weather;
use wattmesh_formats::weather::TemperatureUnit;
use wattmesh_formats::{Hints, Name, Zone};
use wattmesh_node::clock;
use wattmesh_node::metrics::{Counter, Gauge, Metrics};
use wattmesh_node::mqtt::{Mqtt, Subscription};
use wattmesh_protocol::{Millis, Series};

use self::file::WeatherFile;
use crate::Monitor;

/// Times and °C.
pub type Temperatures = Vec<(Millis, f64)>;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    path: Option<PathBuf>,
    timezone: Option<Zone>,
    value_column: Option<Name>,
    topic: Option<String>,
    /// Where a JSON message has the temperature, with dots between the levels.
    field: Option<String>,
    meter: Option<Name>,
    channel: Option<Name>,
    /// In place of what the source says, or °C where it says nothing.
    unit: Option<TemperatureUnit>,
}

impl Settings {
    pub fn check(&self, mqtt: Option<&Mqtt>) -> Result<()> {
        let sources = [self.path.is_some(), self.topic.is_some(), self.meter.is_some()];
        let details = [
            self.timezone.is_some() || self.value_column.is_some(),
            self.field.is_some(),
            self.channel.is_some(),
        ];
        ensure!(
            sources.iter().filter(|is_set| **is_set).count() <= 1,
            "[weather] takes only one of `path`, `topic` and `meter`"
        );
        ensure!(
            sources.into_iter().zip(details).all(|(source, detail)| source || !detail),
            "in [weather], `timezone` and `value_column` go with `path`, `field` with `topic`, and `channel` with `meter`"
        );
        ensure!(
            self.meter.is_some() == self.channel.is_some(),
            "[weather] needs a `channel` with its `meter`"
        );
        match &self.topic {
            Some(_) if mqtt.is_none() => bail!("[weather] has a `topic`, so it needs [mqtt]"),
            Some(topic) => Subscription::check(topic),
            None => Ok(()),
        }
    }
}

/// The source that the settings name. With none, it gives nothing.
pub struct Thermometer {
    settings: Settings,
    file: Option<WeatherFile>,
    subscription: Option<Subscription>,
    unreadable: Counter,
    hours: Gauge,
    celsius: Gauge,
}

impl Thermometer {
    pub fn start(settings: Settings, mqtt: Option<&Mqtt>, metrics: &Metrics) -> Result<Thermometer> {
        let Settings { path, timezone, value_column, topic, unit, .. } = settings.clone();
        let hints = Hints { timezone, value_column, ..Hints::default() };
        Ok(Thermometer {
            settings,
            file: path.map(|path| WeatherFile::new(path, hints, unit)),
            subscription: mqtt
                .zip(topic)
                .map(|(mqtt, topic)| Subscription::start(mqtt, topic, metrics))
                .transpose()?,
            unreadable: metrics.dropped("temperatures", "unreadable"),
            hours: metrics.add("weather_hours", "Hours whose outdoor temperature is known"),
            celsius: metrics.add("weather_celsius", "The temperature of the latest of them, rounded"),
        })
    }

    /// What the file or the topic has brought since the last call. Call it about once a second.
    pub fn poll(&mut self) -> Temperatures {
        let mut temperatures = self.file.as_mut().map(WeatherFile::poll).unwrap_or_default();
        while let Some(payload) = self.subscription.as_mut().and_then(Subscription::try_next) {
            let value = topic::number(&payload, self.settings.field.as_deref());
            match value.and_then(|value| self.celsius(value, "")) {
                Some(celsius) => temperatures.push((clock::wall(), celsius)),
                None if self.unreadable.inc() == 0 => {
                    log::warn!(
                        "a message on the weather's topic holds no temperature; check `field` and `unit`"
                    )
                }
                None => {}
            }
        }
        temperatures
    }

    /// The meter that gives the temperature, if it comes with the readings.
    pub fn meter(&self) -> Option<&str> {
        self.settings.meter.as_deref()
    }

    pub fn is(&self, series: &Series) -> bool {
        self.settings.meter.as_deref() == Some(&*series.meter)
            && self.settings.channel.as_deref() == Some(&*series.channel)
    }

    /// `None` for what cannot be the air's temperature, such as a sensor's code for a fault.
    pub fn celsius(&self, value: f64, unit: &str) -> Option<f64> {
        let unit =
            self.settings.unit.or_else(|| TemperatureUnit::of(unit)).unwrap_or(TemperatureUnit::Celsius);
        Some(unit.to_celsius(value)).filter(|&celsius| Weather::is_plausible(celsius))
    }

    /// Lets the operator see what the monitor has.
    pub fn show(&self, monitor: &Monitor) {
        self.hours.set(monitor.weather().extent().0 as i64);
        self.celsius.set(monitor.weather().latest().unwrap_or_default().round() as i64);
    }
}
