//! A block of simulated flats, in which something goes wrong every few simulated hours.

use std::f64::consts::TAU;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wattmesh_node::clock;
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, timestamp};

const FLATS: i64 = 12;
const STEP: Millis = 15 * MINUTE;
/// Written at once, so that the detectors know the flats from the start.
const HISTORY: Millis = 35 * DAY;
/// Played at one step per `TICK`, until it catches up with the clock.
const PLAYED: Millis = 180 * DAY;
const TICK: Duration = Duration::from_millis(100);
const BETWEEN_FAULTS: Millis = 8 * HOUR;

/// What a fault makes of a reading, if it leaves one. Both are shares of the flat's mean.
type Distortion = fn(f64) -> Option<f64>;

/// Each with how long it lasts.
const FAULTS: [(Millis, Distortion); 6] = [
    // A spike, a dropout, a stuck meter and a silent one.
    (30 * MINUTE, |load| Some(load + 8.0)),
    (3 * HOUR, |_| Some(0.0)),
    (5 * HOUR, |_| Some(0.9)),
    (4 * HOUR, |_| None),
    // A heater left on, and a meter that misses half the current. These take a day to show.
    (36 * HOUR, |load| Some(0.6 * load + 0.8)),
    (48 * HOUR, |load| Some(0.55 * load)),
];

pub struct Simulation {
    file: BufWriter<File>,
    random: Xoshiro256PlusPlus,
    time: Millis,
    faults_from: Millis,
}

impl Simulation {
    pub fn start(path: &Path) -> Result<Simulation> {
        let faults_from = (clock::wall() - PLAYED) / DAY * DAY;
        let (file, random) = (BufWriter::new(File::create(path)?), Xoshiro256PlusPlus::seed_from_u64(1));
        let mut simulation = Simulation { file, random, time: faults_from - HISTORY, faults_from };
        writeln!(simulation.file, "meter,time,kw")?;
        while simulation.time < faults_from {
            simulation.step()?;
        }
        Ok(simulation)
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            if self.time <= clock::wall() {
                self.step()?;
            }
        }
    }

    fn step(&mut self) -> Result<()> {
        for flat in 0..FLATS {
            let evening = (TAU * ((self.time - 19 * HOUR) % DAY) as f64 / DAY as f64).cos();
            let usual = (1.0 + 0.5 * evening) * self.random.random_range(0.9..1.1);
            if let Some(load) = self.fault(flat).map_or(Some(usual), |distort| distort(usual)) {
                let kw = (0.6 + 0.1 * flat as f64) * load;
                writeln!(self.file, "simulated-flat-{},{},{kw:.3}", flat + 1, timestamp(self.time))?;
            }
        }
        self.time += STEP;
        Ok(self.file.flush()?)
    }

    /// The flats take turns, and each turn brings the next kind of fault.
    fn fault(&self, flat: i64) -> Option<Distortion> {
        let since_first = self.time - self.faults_from - flat * BETWEEN_FAULTS;
        let (round, since) = (since_first / (FLATS * BETWEEN_FAULTS), since_first % (FLATS * BETWEEN_FAULTS));
        let (length, distort) = FAULTS[(round + flat).rem_euclid(FAULTS.len() as i64) as usize];
        (since_first >= 0 && since < length).then_some(distort)
    }
}
