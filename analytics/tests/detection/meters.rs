//! Simulated meters, and faults to put in them.

use std::f64::consts::{PI, TAU};
use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wattmesh_protocol::{DAY, HOUR, Millis, Series, SeriesKind};

/// Monday 4 January 2027. All times in these tests count from it.
pub const START: Millis = 20_822 * DAY;

#[derive(Clone)]
pub struct Meter {
    pub series: Series,
    pub readings: Vec<(Millis, f64)>,
}

/// From this hour of this day, for so many hours.
pub fn during(day: i64, hour: i64, hours: i64) -> Range<Millis> {
    let start = day * DAY + hour * HOUR;
    start..start + hours * HOUR
}

fn hour_of(time: Millis) -> f64 {
    (time % DAY) as f64 / HOUR as f64
}

/// The sun's height, from 0 at night to 1 at noon.
fn sun(time: Millis) -> f64 {
    ((hour_of(time) - 6.0) * PI / 12.0).sin().max(0.0)
}

impl Meter {
    /// `shape` gets the time and a random number from 0 to 1.
    pub fn new(name: &str, days: i64, step: Millis, mut shape: impl FnMut(Millis, f64) -> f64) -> Meter {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(
            name.bytes().fold(0, |seed, byte| seed * 31 % 9973 + u64::from(byte)),
        );
        let readings = (0..days * DAY / step).map(|n| (n * step, shape(n * step, random.random()))).collect();
        Meter { series: Series::new(name, "power", "kW", SeriesKind::Gauge), readings }
    }

    /// 40 kW, and 100 kW in working hours.
    pub fn office(name: &str, days: i64, step: Millis) -> Meter {
        Meter::new(name, days, step, |time, noise| {
            let share_open = if step >= DAY { 0.4 } else { f64::from((8.0..18.0).contains(&hour_of(time))) };
            (40.0 + 60.0 * share_open * f64::from(time / DAY % 7 < 5)) * (0.95 + 0.1 * noise)
        })
    }

    /// A base load, evenings, and a kettle at any waking hour.
    pub fn home(name: &str, days: i64, step: Millis) -> Meter {
        Meter::new(name, days, step, |time, noise| {
            let boils = hour_of(time) > 7.0 && noise * 1000.0 % 1.0 < 0.01;
            0.15 + 0.05 * noise + 0.4 * f64::from(hour_of(time) > 18.0) + 2.2 * f64::from(boils)
        })
    }

    pub fn thermometer(days: i64, step: Millis) -> Meter {
        let shape = |time: Millis, noise| {
            3.0 + 4.0 * (TAU * (hour_of(time) - 15.0) / 24.0).cos()
                + 3.0 * (time as f64 / DAY as f64).sin()
                + noise
        };
        Meter::new("yard", days, step, shape).with("temperature", "°C", SeriesKind::Gauge)
    }

    /// Every fifth day is overcast.
    pub fn solar(days: i64, step: Millis) -> Meter {
        let shape = |time: Millis, noise| {
            4.0 * sun(time) * (0.9 + 0.1 * noise) * if time / DAY % 5 == 4 { 0.2 } else { 1.0 }
        };
        Meter::new("roof", days, step, shape).with("power_export", "kW", SeriesKind::Gauge)
    }

    pub fn with(mut self, channel: &str, unit: &str, kind: SeriesKind) -> Meter {
        self.series = Series::new(&self.series.meter, channel, unit, kind);
        self
    }

    pub fn change(mut self, times: Range<Millis>, mut change: impl FnMut(f64) -> f64) -> Meter {
        self.readings
            .iter_mut()
            .filter(|(time, _)| times.contains(time))
            .for_each(|(_, value)| *value = change(*value));
        self
    }

    pub fn map(self, change: impl FnMut(f64) -> f64) -> Meter {
        self.change(0..Millis::MAX, change)
    }

    pub fn freeze(self, times: Range<Millis>) -> Meter {
        let mut first = None;
        self.change(times, |value| *first.get_or_insert(value))
    }

    pub fn without(mut self, times: Range<Millis>) -> Meter {
        self.readings.retain(|(time, _)| !times.contains(time));
        self
    }

    /// The register that this power would turn, to the watt-hour.
    pub fn counter(self, from: f64) -> Meter {
        let (hours, mut total) = ((self.readings[1].0 - self.readings[0].0) as f64 / HOUR as f64, from);
        let turn = |kw: f64| {
            let shown = (total * 1000.0).round() / 1000.0;
            total += kw * hours;
            shown
        };
        self.map(turn).with("energy", "kWh", SeriesKind::Counter)
    }
}
