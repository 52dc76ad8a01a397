//! Turns a series' readings into samples that detectors can trust. The readings themselves are only flagged.

mod cadence;
mod counter;
mod odometer;
mod timeline;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Flags, Millis, RunMut, Series, SeriesKind};

use self::cadence::Beat;
pub use self::cadence::Cadence;
use self::counter::{Counter, Outcome};
pub use self::odometer::{Integral, Odometer, longest_hold};
pub use self::timeline::Timeline;

/// One reading as detectors see it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time: Millis,
    /// A counter's is its rate per hour. NaN where the reading shows only that the meter is alive.
    pub value: f64,
    /// Its place in the run.
    pub row: u32,
    /// For how many seconds it stands if no other follows.
    pub holds_s: u32,
    pub marks: Marks,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u8 {
        /// Earlier samples cannot be compared with this one.
        const RESTART = 1;
        /// Readings have come closer together, so they show peaks and troughs that used to be averaged out.
        const FINER = 1 << 1;
        /// The value is a counter's rate.
        const RATE = 1 << 2;
        /// The value is an average across a gap or a reset: nothing to judge or to learn from.
        const ESTIMATED = 1 << 3;
        /// The series keeps to a fixed step.
        const PUNCTUAL = 1 << 4;
        /// The sample before this one had a wrong time, ahead of the others.
        const BACK = 1 << 5;
    }
}

impl Sample {
    #[inline]
    pub fn is_fit_to_judge(&self) -> bool {
        !self.marks.contains(Marks::ESTIMATED) && !self.value.is_nan()
    }

    /// Whether the series has a step, and it is at least this long.
    pub fn covers(&self, length: Millis) -> bool {
        self.marks.contains(Marks::PUNCTUAL) && self.holds() >= length + length / 2
    }

    pub fn holds(&self) -> Millis {
        Millis::from(self.holds_s) * 1000
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cleaner {
    pub cadence: Cadence,
    counter: Option<Box<Counter>>,
    trend: Trend,
}

impl Cleaner {
    /// Adds a sample for each reading that is new. One that is late only beside a stray time counts as new.
    /// Returns the marks of what happened among them.
    pub fn clean(&mut self, series: &Series, run: &mut RunMut<'_>, samples: &mut Vec<Sample>) -> Marks {
        // A column with such a name and no unit may be a register too.
        let may_count = series.unit.is_empty() && ["reading", "state"].contains(&&*series.channel);
        let kind =
            if may_count && series.kind == SeriesKind::Gauge { SeriesKind::Amount } else { series.kind };
        samples.reserve(run.times.len());
        let (mut row, mut all_marks) = (0, Marks::empty());
        while row < run.times.len() {
            all_marks |= self.take(kind, run, row, samples);
            row += 1;
            if kind == SeriesKind::Gauge && !self.is_counter() {
                row += self.take_steady(run, row, samples);
            }
        }
        all_marks
    }

    #[inline]
    fn take(
        &mut self,
        kind: SeriesKind,
        run: &mut RunMut<'_>,
        row: usize,
        samples: &mut Vec<Sample>,
    ) -> Marks {
        let (time, value, flags) = (run.times[row], run.values[row], &mut run.flags[row]);
        if flags.contains(Flags::REPEATED) || (flags.contains(Flags::LATE) && !self.cadence.goes_on_at(time))
        {
            return Marks::empty();
        }
        let beat = self.cadence.beat(time);
        let is_usable = value.is_finite() && !flags.contains(Flags::OUT_OF_RANGE);
        let value = if is_usable { value } else { f64::NAN };
        let (holds_s, marks) = self.cadence.standing();
        let mut sample = Sample { time, value, row: row as u32, holds_s, marks };
        if kind != SeriesKind::Gauge || beat != Beat::OnTime {
            self.interpret(kind, beat, &mut sample, flags);
        }
        samples.push(sample);
        sample.marks
    }

    /// Most of a gauge's readings keep its step, and need only be copied. Says how many from `start` on do.
    #[inline]
    fn take_steady(&mut self, run: &RunMut<'_>, start: usize, samples: &mut Vec<Sample>) -> usize {
        const DOUBTS: Flags = Flags::REPEATED.union(Flags::LATE).union(Flags::OUT_OF_RANGE);
        let readings = run.times[start..].iter().zip(&run.values[start..]);
        let sound = readings.clone().zip(&run.flags[start..]);
        let sound = sound.take_while(|((_, value), flags)| value.is_finite() && !flags.intersects(DOUBTS));
        let (count, (holds_s, marks)) =
            (self.cadence.keep(sound.map(|((&time, _), _)| time)), self.cadence.standing());
        let sample =
            |(index, (&time, &value))| Sample { time, value, row: (start + index) as u32, holds_s, marks };
        samples.extend(readings.take(count).enumerate().map(sample));
        count
    }

    fn interpret(&mut self, kind: SeriesKind, beat: Beat, sample: &mut Sample, flags: &mut Flags) {
        let is_counter = match kind {
            SeriesKind::Gauge => false,
            SeriesKind::Counter => true,
            SeriesKind::Amount => self.trend.only_rises(sample.value),
        };
        if is_counter != self.counter.is_some() || beat == Beat::Rewound {
            self.counter = is_counter.then(Box::default);
            sample.marks |= Marks::RESTART;
        }
        if beat == Beat::Back {
            self.counter = is_counter.then(Box::default);
            sample.marks |= Marks::BACK;
        }
        let Some(counter) = &mut self.counter else {
            sample.marks |= match (kind, beat) {
                // An amount grows with its interval, and one after a gap may hold all of the gap.
                (SeriesKind::Amount, Beat::OffStep) => Marks::ESTIMATED,
                (SeriesKind::Amount, Beat::Finer | Beat::Coarser) => Marks::RESTART,
                (_, Beat::Finer) => Marks::FINER,
                _ => Marks::empty(),
            };
            return;
        };
        sample.marks |= Marks::RATE;
        let outcome = counter.read(sample.time, sample.value, sample.holds());
        sample.holds_s = sample.holds_s.max(counter::HOLDS_S);
        sample.value = match outcome {
            Outcome::Rate { per_hour, is_estimated } => {
                sample.marks.set(Marks::ESTIMATED, is_estimated);
                per_hour
            }
            Outcome::Nothing => f64::NAN,
            Outcome::Suspect => {
                *flags |= Flags::SUSPECT;
                f64::NAN
            }
        };
    }

    /// Whether its samples are rates.
    pub fn is_counter(&self) -> bool {
        self.counter.is_some()
    }
}

/// Tells a register from the use in each interval, where a file says only `kWh`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Trend {
    last: Option<f64>,
    /// Each rise adds one and each fall takes away eight, so a register outlasts its resets.
    credit: i16,
    is_register: bool,
}

impl Trend {
    /// Enough for no morning's ramp to make up for the falls before it.
    const DEEPEST: i16 = -2000;
    const REGISTER_FROM: i16 = 16;

    fn only_rises(&mut self, value: f64) -> bool {
        if !value.is_nan()
            && let Some(last) = self.last.replace(value)
        {
            let change = i16::from(value > last) - 8 * i16::from(value < last);
            self.credit = (self.credit + change).clamp(Self::DEEPEST, 2 * Self::REGISTER_FROM);
            self.is_register = self.credit >= if self.is_register { 0 } else { Self::REGISTER_FROM };
        }
        self.is_register
    }
}

/// The unit of a counter's rate.
pub fn rate_unit(unit: &str) -> String {
    match unit.strip_suffix('h') {
        Some(power) if !power.is_empty() => power.into(),
        _ if unit.is_empty() => "per hour".into(),
        _ => format!("{unit}/h"),
    }
}
