//! Totals that only ever rise, for dashboards that take every fall for a reset.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, SeriesKind};

use super::Trend;
use super::counter::Counter;

/// A first rise from zero of more than this an hour is a meter that has finished booting.
const LEAP_PER_HOUR: f64 = 400.0;
/// A value that repeats, and would be less than this an hour, is a steady load and no register at rest.
const STEADY_PER_HOUR: f64 = 25.0;
/// A gap this short is never an outage.
const SHORT_GAP: Millis = 15 * MINUTE;

/// What a counter or a series of amounts has used, in kWh or m³.
///
/// A reading that is no newer than the last changes nothing, so readings may be given again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Odometer {
    last: Option<(Millis, f64)>,
    counter: Counter,
    has_left_zero: bool,
    trend: Trend,
    /// The total if the series is a register, and if it is amounts. They are one once that is known.
    counted: f64,
    summed: f64,
    is_known: bool,
}

impl Odometer {
    pub fn read(&mut self, kind: SeriesKind, time: Millis, value: f64) {
        if !value.is_finite() || self.last.is_some_and(|(last, _)| time <= last) {
            return;
        }
        let last = self.last.replace((time, value));
        let hours = |since: Millis| (time - since) as f64 / HOUR as f64;
        match last {
            None => self.counted = value.max(0.0),
            Some((since, _)) if !self.has_left_zero && value > LEAP_PER_HOUR * hours(since).max(0.25) => {
                self.counter = Counter::default();
            }
            Some(_) => {}
        }
        self.has_left_zero |= value != 0.0;
        self.counted += self.counter.advance(time, value).unwrap_or(0.0).max(0.0);
        self.summed += value.max(0.0);

        // A column of kWh may be either, and to sum a register would book it again at each reading.
        let is_register = kind == SeriesKind::Counter || self.trend.only_rises(value);
        let is_amount = last.is_some_and(|(since, before)| {
            value != 0.0 && (value < before || (value == before && value < STEADY_PER_HOUR * hours(since)))
        });
        self.is_known |= is_register || is_amount;
        if self.is_known {
            let total = if is_register { self.counted } else { self.summed };
            (self.counted, self.summed) = (total, total);
        }
    }

    pub fn is_register(&self, kind: SeriesKind) -> bool {
        kind == SeriesKind::Counter || self.trend.is_register
    }

    /// It starts at a register's own first reading. `None` until it knows how to take the series.
    pub fn total(&self) -> Option<f64> {
        self.is_known.then_some(self.counted)
    }
}

/// How long a power holds. A device that reports `on_change` says by its silence that nothing has changed.
/// Any other's is an outage.
#[inline]
pub fn longest_hold(last_gap: Millis, on_change: bool) -> Millis {
    if on_change { DAY } else { SHORT_GAP.max(last_gap.saturating_mul(2)) }
}

/// The energy of a series of power. Each value is held until the next, and never interpolated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Integral {
    last: Option<(Millis, f64)>,
    last_gap: Millis,
    /// The time that it has counted.
    pub span: Millis,
    /// Of the positive values and of the negative ones, in their unit times hours.
    pub drawn: f64,
    pub fed: f64,
}

impl Integral {
    pub fn read(&mut self, time: Millis, power: f64, on_change: bool) {
        if !power.is_finite() || self.last.is_some_and(|(last, _)| time <= last) {
            return;
        }
        let Some((since, held)) = self.last.replace((time, power)) else { return };
        let gap = time - since;
        let longest = longest_hold(self.last_gap, on_change);
        self.last_gap = gap;
        if gap <= longest {
            let energy = held * gap as f64 / HOUR as f64;
            self.drawn += energy.max(0.0);
            self.fed -= energy.min(0.0);
            self.span += gap;
        }
    }

    /// The meter is gone, so its last value no longer holds.
    pub fn interrupt(&mut self) {
        self.last = self.last.map(|(time, _)| (time, 0.0));
    }
}

#[cfg(test)]
mod tests {
    use SeriesKind::{Amount, Counter};

    use super::*;

    /// The totals that it shows for values a quarter of an hour apart.
    fn totals(kind: SeriesKind, values: &[f64]) -> Vec<f64> {
        let mut odometer = Odometer::default();
        let read = |(value, step): (&f64, Millis)| {
            odometer.read(kind, step * 15 * MINUTE, *value);
            odometer.total().map(|total| (total * 1e6).round() / 1e6)
        };
        values.iter().zip(0..).filter_map(read).collect()
    }

    #[test]
    fn dips_cost_nothing_and_a_reset_goes_on_from_the_old_total() {
        assert_eq!(totals(Counter, &[3.737, f64::NAN, 0.0, 3.746]), [3.737, 3.737, 3.737, 3.746]);
        assert_eq!(totals(Counter, &[5688.5, 5213.9, 5688.6]), [5688.5, 5688.5, 5688.6]);
        assert_eq!(totals(Counter, &[7.0, 7.1, 0.0, 0.1, 0.2]), [7.0, 7.1, 7.1, 7.1, 7.3]);
    }

    #[test]
    fn a_zero_at_the_very_start_books_no_lifetime_total() {
        assert_eq!(totals(Counter, &[0.0, 5000.0, 5000.5]), [0.0, 0.0, 0.5]);
        assert_eq!(totals(Counter, &[0.0, 0.25]), [0.0, 0.25]);
    }

    #[test]
    fn amounts_are_summed_and_a_register_that_passes_for_them_is_not() {
        assert_eq!(totals(Amount, &[0.2, 0.4, 0.3, 0.1]), [0.9, 1.0]);
        assert_eq!(totals(Amount, &[0.5, 0.5, 0.5]), [1.0, 1.5]);
        let register: Vec<_> = (0..40).map(|step| 5000.0 + f64::from(step / 2)).collect();
        assert_eq!(totals(Amount, &register), register[32..]);
    }

    #[test]
    fn no_readings_make_it_go_back_and_none_counts_twice() {
        for seed in 0..200_u64 {
            let chance = |step: i64| xxhash_rust::xxh3::xxh3_64_with_seed(&step.to_le_bytes(), seed);
            let value = |step: i64| match chance(step) % 16 {
                0 => 0.0,
                1 => f64::NAN,
                2 => (chance(step) % 1000) as f64 - 100.0,
                _ => (step % 70) as f64,
            };
            let (kind, mut odometer) = ([Counter, Amount][seed as usize % 2], Odometer::default());
            for step in 0..200 {
                let before = odometer.total();
                odometer.read(kind, step * MINUTE, value(step));
                assert!(odometer.total() >= before, "seed {seed}, step {step}");
            }
            let once = odometer.clone();
            (0..200).for_each(|step| odometer.read(kind, step * MINUTE, value(step)));
            assert_eq!(odometer, once);
        }
    }

    #[test]
    fn power_is_held_and_an_outage_is_left_out() {
        let energy = |on_change, readings: &[(Millis, f64)]| {
            let mut integral = Integral::default();
            readings.iter().for_each(|&(minute, power)| integral.read(minute * MINUTE, power, on_change));
            (integral.drawn, integral.fed)
        };
        assert_eq!(energy(true, &[(0, 0.0), (17, 1.2), (47, -2.0), (62, 0.0)]), (0.6, 0.5));
        assert_eq!(energy(false, &[(0, 2.0), (15, 2.0), (600, 2.0), (615, 0.0)]), (1.0, 0.0));
    }
}
