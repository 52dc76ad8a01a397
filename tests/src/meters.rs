//! Simulated meters, which remember what they wrote.
//!
//! They are gently noisy and leave no gaps, and each spikes at most once and on its own, so that any
//! sensible detector finds the spikes and nothing else.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use jiff::Timestamp;

use crate::Reading;

/// 2024-01-01T00:00:00Z.
const FIRST_MINUTE: i64 = 28_401_120;
/// Enough for a detector to know what is usual.
const HISTORY: usize = 100;

/// `flat-0`, `flat-1` and so on, each with one reading a minute.
pub struct Meters {
    file: File,
    count: usize,
    minute: i64,
    pub written: Vec<Reading>,
    pub spikes: Vec<Reading>,
}

impl Meters {
    /// Starts the file with some history.
    pub fn new(path: &Path, count: usize) -> Meters {
        Meters::starting(path, count, FIRST_MINUTE, HISTORY)
    }

    /// With so many minutes of history, which end about now.
    pub fn until_now(path: &Path, count: usize, minutes: usize) -> Meters {
        Meters::starting(path, count, Timestamp::now().as_second() / 60 - minutes as i64 - 60, minutes)
    }

    fn starting(path: &Path, count: usize, minute: i64, history: usize) -> Meters {
        let file = File::options().append(true).create(true).open(path).unwrap();
        let mut meters = Meters { file, count, minute, written: Vec::new(), spikes: Vec::new() };
        meters.write_text("meter,time,kw\n");
        meters.write(history);
        meters
    }

    pub fn write(&mut self, minutes: usize) {
        let lines: String = (0..minutes).map(|_| self.next_minute(None)).collect();
        self.write_text(&lines);
    }

    /// One minute in which the next meter draws ten times its usual. Its alert fires until more is written.
    pub fn begin_spike(&mut self) {
        assert!(self.spikes.len() < self.count, "every meter has had its spike");
        let lines = self.next_minute(Some(self.spikes.len()));
        self.write_text(&lines);
    }

    /// Whole spikes, one meter after another, with quiet minutes after each.
    pub fn write_spikes(&mut self, count: usize) {
        for _ in 0..count {
            self.begin_spike();
            self.write(20);
        }
    }

    pub fn write_text(&mut self, text: &str) {
        self.file.write_all(text.as_bytes()).unwrap();
    }

    fn next_minute(&mut self, spiking: Option<usize>) -> String {
        let (time, mut lines) =
            (Timestamp::from_second(self.minute * 60).unwrap().to_string(), String::new());
        for number in 0..self.count {
            let spikes = spiking == Some(number);
            let kw = if spikes { 10.0 } else { 1.0 } + noise(self.written.len()) / 10.0;
            let (meter, channel, unit) = (format!("flat-{number}"), "power".into(), "kW".into());
            lines += &format!("{meter},{time},{kw}\n");
            let reading = Reading {
                meter,
                channel,
                time: time.clone(),
                bits: kw.to_bits(),
                unit,
                flags: String::new(),
            };
            self.spikes.extend(spikes.then(|| reading.clone()));
            self.written.push(reading);
        }
        self.minute += 1;
        lines
    }
}

/// From 0 to 1, the same in every run, and using every bit of an `f64`.
pub(crate) fn noise(index: usize) -> f64 {
    ((index as f64).sin().abs() * 43_758.545).fract()
}
