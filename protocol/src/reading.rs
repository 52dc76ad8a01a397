//! Readings in the order that a source gives them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Millis, SeriesId};

bitflags::bitflags! {
    /// What is known about a reading's quality. A flag never changes the value.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Flags: u8 {
        /// Outside mean ± kσ of the series' recent past, or above its `three_day` threshold.
        const OUTLIER = 1;
        /// Outside the limits of a `range` stage.
        const OUT_OF_RANGE = 1 << 1;
        /// The series already has a reading at this time.
        const REPEATED = 1 << 2;
        /// Older than a reading that came before it.
        const LATE = 1 << 3;
        /// A counter fell or leapt, and later readings had yet to say why.
        const SUSPECT = 1 << 4;
        /// An agent's plan left it out, and the agent sent it anyway to show that the series lives.
        const HEARTBEAT = 1 << 5;
        /// A clock was wrong, so this is the agent's best idea of when it received the reading.
        const RESTAMPED = 1 << 6;
        /// The source says that it estimated or substituted the value.
        const ESTIMATED = 1 << 7;
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, _)) in self.iter_names().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "|" }, name.to_lowercase())?;
        }
        Ok(())
    }
}

/// One reading by itself, for the few places that cannot work on columns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub time: Millis,
    pub value: f64,
    pub flags: Flags,
    /// How many readings it stands for after sampling.
    pub weight: f64,
}

impl Reading {
    /// Standing for so many times as many.
    #[inline]
    pub fn times(self, factor: f64) -> Reading {
        Reading { weight: self.weight * factor, ..self }
    }
}

/// Readings of any series, interleaved. The four columns have one length.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub series: Vec<SeriesId>,
    pub times: Vec<Millis>,
    pub values: Vec<f64>,
    pub flags: Vec<Flags>,
}

impl Rows {
    #[inline(always)]
    pub fn push(&mut self, series: SeriesId, time: Millis, value: f64, flags: Flags) {
        self.series.push(series);
        self.times.push(time);
        self.values.push(value);
        self.flags.push(flags);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.series.len()
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    pub fn clear(&mut self) {
        self.series.clear();
        self.times.clear();
        self.values.clear();
        self.flags.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (SeriesId, Millis, f64, Flags)> {
        let readings = self.series.iter().zip(&self.times).zip(&self.values).zip(&self.flags);
        readings.map(|(((&series, &time), &value), &flags)| (series, time, value, flags))
    }
}
