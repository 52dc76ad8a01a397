//! Simulated flats. Their last days pass in seconds, with a fault every few hours, and then they keep to the clock.

use std::f64::consts::TAU;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wattmesh_node::clock;
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, timestamp};

use super::feeder;

pub const FLATS: usize = 14;
const STEP: Millis = 5 * MINUTE;
/// All but what is `PLAYED` is written at once, so that the detectors know the flats from the start.
pub const HISTORY: Millis = 35 * DAY;
const PLAYED: Millis = 3 * DAY;
/// The pause after each step that is played.
const TICK: Duration = Duration::from_millis(12);
/// The faults come round again after this.
const ROUND: Millis = 9 * DAY;

/// What a fault makes of a reading, if it leaves one. Both are shares of the flat's mean.
type Distortion = fn(f64) -> Option<f64>;

/// Each with its flat, how long before the demo's start it begins, and how long it lasts.
const FAULTS: [(usize, Millis, Millis, Distortion); 8] = [
    // Spikes, a dropout, a silent meter and stuck ones.
    (1, 70 * HOUR, 30 * MINUTE, |load| Some(load + 8.0)),
    (12, 14 * HOUR, 20 * MINUTE, |load| Some(load + 6.0)),
    (9, 60 * HOUR, 3 * HOUR, |_| Some(0.0)),
    (13, 30 * HOUR, 4 * HOUR, |_| None),
    (0, 48 * HOUR, 6 * HOUR, |_| Some(0.9)),
    (11, 7 * HOUR, 12 * HOUR, |_| Some(0.8)),
    // A heater left on, and a meter that misses half the current. These take a day to show.
    (2, 44 * HOUR, 60 * HOUR, |load| Some(load + 0.9)),
    (8, 56 * HOUR, 80 * HOUR, |load| Some(0.45 * load)),
];
/// The same for a cable that fails.
const OUTAGE: (Millis, Millis) = (90 * MINUTE, 5 * HOUR);

pub fn meter(flat: usize) -> String {
    format!("simulated-flat-{:02}", flat + 1)
}

fn celsius(time: Millis) -> f64 {
    let wave = |period: Millis, peak: Millis| (TAU * ((time - peak) % period) as f64 / period as f64).cos();
    8.0 + 3.5 * wave(DAY, 14 * HOUR) + 2.5 * wave(11 * DAY, 0) + wave(67 * HOUR, 0)
}

/// A share of a flat's mean: a base load, a morning and an evening. Each flat keeps its own hours.
fn usual(flat: usize, time: Millis) -> f64 {
    let hour = (time % DAY) as f64 / HOUR as f64 - 0.3 * (flat % 4) as f64;
    let bump = |middle: f64, width: f64| (-((hour - middle) / width).powi(2)).exp();
    let is_weekend = matches!(time / DAY % 7, 2 | 3);
    let day = if is_weekend { 0.9 * bump(11.5, 3.0) } else { 0.9 * bump(7.0, 1.2) + 0.25 * bump(13.0, 3.0) };
    0.5 + day + 1.4 * bump(18.5, 2.2) + 0.01 * (14.0 - celsius(time))
}

pub struct Simulation {
    file: BufWriter<File>,
    random: Xoshiro256PlusPlus,
    time: Millis,
    pub began: Millis,
}

impl Simulation {
    pub fn start(readings: &Path, weather: &Path) -> Result<Simulation> {
        let began = clock::wall() / STEP * STEP;
        let hours = (began - HISTORY..began + HISTORY).step_by(HOUR as usize);
        let lines = hours.map(|time| format!("{},{:.1}\n", timestamp(time), celsius(time)));
        fs::write(weather, format!("time,temperature\n{}", lines.collect::<String>()))?;
        let (file, random) = (BufWriter::new(File::create(readings)?), Xoshiro256PlusPlus::seed_from_u64(1));
        let mut simulation = Simulation { file, random, time: began - HISTORY, began };
        writeln!(simulation.file, "meter,time,kw")?;
        while simulation.time < began - PLAYED {
            simulation.step()?;
        }
        Ok(simulation)
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            let wait = Duration::from_millis((self.time - clock::wall()).max(0).unsigned_abs());
            tokio::time::sleep(wait.max(TICK)).await;
            self.step()?;
        }
    }

    fn step(&mut self) -> Result<()> {
        for flat in 0..FLATS {
            let usual = usual(flat, self.time) * self.random.random_range(0.9..1.1);
            if let Some(load) = self.fault(flat).map_or(Some(usual), |distort| distort(usual)) {
                let kw = (0.4 + 0.05 * flat as f64) * load;
                writeln!(self.file, "{},{},{kw:.3}", meter(flat), timestamp(self.time))?;
            }
        }
        self.time += STEP;
        Ok(self.file.flush()?)
    }

    fn fault(&self, flat: usize) -> Option<Distortion> {
        let is_on = |before: Millis, length: Millis| {
            let since = self.time - (self.began - before);
            since >= 0 && since % ROUND < length
        };
        if feeder::is_cut_off(flat) && is_on(OUTAGE.0, OUTAGE.1) {
            return Some(|_| Some(0.0));
        }
        FAULTS
            .iter()
            .find(|&&(own, before, length, _)| own == flat && is_on(before, length))
            .map(|fault| fault.3)
    }
}
