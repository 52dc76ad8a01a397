//! Sensors that Linux shows under `/sys`: IIO, hwmon and 1-Wire.

mod devices;
mod hwmon;
mod iio;
mod one_wire;
mod sysfs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use glob::Pattern;
use log::warn;
use serde::Deserialize;
use tokio::time::timeout;
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_protocol::{Flags, Millis, Period, Series};

pub use self::devices::{Device, Family};
pub use self::sysfs::Sample;
use super::ticks::{self, STRIKES, Ticks};
use super::{Common, CommonKeys, Outlet, Source, Surroundings, Task};

/// A round of reads that takes longer than this and the interval is stuck in a driver.
const STUCK_AFTER: Duration = Duration::from_secs(60);

crate::live::with_common_keys! {
    pub struct Settings {
        path: Option<PathBuf>,
        /// A name or a pattern.
        device: Option<String>,
        interval: Option<Period>,
    }
}

/// The settings of the [`Family`] with this number.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Sensors<const FAMILY: usize>(Settings);

pub type Iio = Sensors<{ Family::Iio as usize }>;
pub type Hwmon = Sensors<{ Family::Hwmon as usize }>;
pub type OneWire = Sensors<{ Family::OneWire as usize }>;

impl<const FAMILY: usize> CommonKeys for Sensors<FAMILY> {
    fn common(&self) -> Common<'_> {
        self.0.common()
    }
}

impl<const FAMILY: usize> Source for Sensors<FAMILY> {
    fn place(&self) -> String {
        let mut place = self.0.root(Family::ALL[FAMILY]);
        place.extend(&self.0.device);
        place.display().to_string()
    }

    fn is_present(&self) -> Option<bool> {
        Some(self.0.round(Family::ALL[FAMILY]).ok()?.devices().is_ok_and(|devices| !devices.is_empty()))
    }

    fn check(&self, _: &Surroundings<'_>) -> Result<()> {
        self.0.round(Family::ALL[FAMILY]).map(drop)
    }

    fn start(&self, outlet: Outlet, agent: &Surroundings<'_>) -> Result<Task> {
        Ok(Box::pin(run(self.0.round(Family::ALL[FAMILY])?, outlet, agent.metrics.clone())))
    }
}

impl Settings {
    fn root(&self, family: Family) -> PathBuf {
        self.path.clone().unwrap_or_else(|| family.usual_folder().into())
    }

    fn round(&self, family: Family) -> Result<Round> {
        let device = self.device.as_deref().unwrap_or("*");
        let pattern = Pattern::new(device).map_err(|error| anyhow!("`device`: {error}"))?;
        let interval = ticks::interval(self.interval)?;
        Ok(Round { family, root: self.root(family), pattern, meter: self.meter.clone(), interval })
    }
}

/// What to read at each tick.
#[derive(Clone)]
struct Round {
    family: Family,
    root: PathBuf,
    pattern: Pattern,
    meter: Option<String>,
    interval: Millis,
}

impl Round {
    /// They are looked for anew each time, since they come, go and are renumbered.
    fn devices(&self) -> Result<Vec<Device>> {
        let mut devices = self.family.devices(&self.root)?;
        devices.retain(|device| self.pattern.matches(&device.name));
        Ok(devices)
    }

    /// Each meter's samples.
    fn read(&self) -> Result<BTreeMap<String, Result<Vec<Sample>>>> {
        let mut meters = BTreeMap::new();
        for device in self.devices()? {
            let meter = self.meter.clone().unwrap_or_else(|| device.name.clone());
            let clash = || {
                anyhow!(
                    "several devices have this name, {} among them: choose one with `device`",
                    device.name
                )
            };
            let samples = if meters.contains_key(&meter) { Err(clash()) } else { device.read() };
            meters.insert(meter, samples);
        }
        // A chip may have only what is not read here, such as acceleration.
        meters.retain(|_, samples| !samples.as_ref().is_ok_and(Vec::is_empty));
        ensure!(!meters.is_empty(), "no such sensor is there");
        Ok(meters)
    }
}

async fn run(round: Round, mut outlet: Outlet, metrics: Metrics) {
    let missed = metrics.dropped("sensor_cycles", "missed");
    let mut log = Log { unread: metrics.dropped("readings", "bad_sensor"), failing: BTreeSet::new() };
    let mut ticks = Ticks::every(round.interval);
    // For each meter that was ever seen, how many reads in a row have failed.
    let mut strikes: BTreeMap<_, u32> = round.meter.iter().map(|meter| (meter.clone(), 0)).collect();
    strikes.keys().for_each(|meter| outlet.health.expect(meter));
    loop {
        let (tick, reader) = (ticks.wait().await, round.clone());
        outlet.note(tick.time);
        missed.inc_by(tick.missed);
        let mut reading = tokio::task::spawn_blocking(move || reader.read());
        let Ok(read) = timeout(STUCK_AFTER.max(Period(round.interval).into()), &mut reading).await else {
            // A read cannot be cancelled, and another would only take another thread.
            outlet.health.link_down("a read does not return");
            _ = reading.await;
            continue;
        };
        let mut meters = match read.map_err(anyhow::Error::from).flatten() {
            Ok(meters) => meters,
            Err(error) => {
                outlet.health.link_down(error);
                continue;
            }
        };
        outlet.health.link_up();
        for meter in strikes.keys() {
            meters.entry(meter.clone()).or_insert_with(|| Err(anyhow!("it is gone")));
        }
        for (meter, samples) in meters {
            let taken = samples.and_then(|samples| log.take(&meter, samples, tick.time, &mut outlet));
            let strikes = strikes.entry(meter.clone()).or_default();
            *strikes = if taken.is_ok() { 0 } else { strikes.saturating_add(1) };
            match taken {
                Ok(()) => outlet.health.up(&meter),
                Err(error) if *strikes >= STRIKES => outlet.health.down(&meter, error),
                Err(_) => {}
            }
        }
        outlet.send().await;
    }
}

/// Counts every failed read, and tells of a channel when it begins to fail.
struct Log {
    unread: Counter,
    failing: BTreeSet<(String, String)>,
}

impl Log {
    /// Fails if there were errors and no readings.
    fn take(&mut self, meter: &str, samples: Vec<Sample>, time: Millis, outlet: &mut Outlet) -> Result<()> {
        let (before, mut failures) = (outlet.rows.len(), Vec::new());
        for Sample { channel, unit, kind, value } in samples {
            match value {
                Ok(Some(value)) => {
                    let series = outlet.catalog.intern(Series::new(meter, &channel, unit, kind))?;
                    outlet.rows.push(series, time, value, Flags::empty());
                    self.failing.remove(&(meter.into(), channel));
                }
                Ok(None) => {}
                Err(error) => failures.push((channel, error)),
            }
        }
        self.unread.inc_by(failures.len() as u64);
        for (channel, error) in failures {
            if outlet.rows.len() == before {
                return Err(error);
            }
            if self.failing.insert((meter.into(), channel.clone())) {
                warn!("{meter}: no {channel}: {error:#}");
            }
        }
        Ok(())
    }
}
