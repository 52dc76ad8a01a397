//! Round numbers and round times to label a chart with.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Span, ToSpan, ZonedDateTime};
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, SECOND, timestamp};

/// The value axis: `steps` equal steps from `low` up.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    low: f64,
    step: f64,
    steps: u32,
}

impl Scale {
    /// It starts from zero, unless that would flatten the values.
    pub fn around(low: f64, high: f64) -> Scale {
        let (low, high) = (low.clamp(-1e300, 1e300), high.clamp(-1e300, 1e300));
        let low = if low > 0.0 && low < high / 2.0 { 0.0 } else { low };
        let height = (high - low).max(high.abs() / 100.0);
        let least = if height > 1e-12 { height / 4.0 } else { 1.0 };
        let magnitude = 10f64.powf(least.log10().floor());
        let round = [1.0, 2.0, 2.5, 5.0].into_iter().find(|round| round * magnitude >= least);
        let step = round.unwrap_or(10.0) * magnitude;
        let low = (low / step).floor() * step;
        Scale { low, step, steps: (((high - low) / step).ceil() as u32).max(1) }
    }

    /// From 0 at the top to 1 at the bottom.
    pub fn depth(&self, value: f64) -> f64 {
        1.0 - (value - self.low) / self.step / f64::from(self.steps)
    }

    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let values = (0..=self.steps).map(|count| self.low + self.step * f64::from(count));
        values.map(|value| (self.depth(value), self.label(value)))
    }

    fn label(&self, value: f64) -> String {
        let (size, suffix) = match self.step {
            1e9.. => return format!("{value:.1e}"),
            1e6.. => (1e6, "M"),
            1e4.. => (1e3, "k"),
            _ => (1.0, ""),
        };
        // Rounding hides the binary error of sums such as 0.1 + 0.2.
        let digits = 10f64.powf((2.0 - (self.step / size).log10().floor()).max(0.0));
        let rounded = (value / size * digits).round() / digits;
        if rounded == 0.0 { "0".into() } else { format!("{rounded}{suffix}") }
    }
}

/// From 0 at the span's start to 1 at its end.
pub fn across(span: &Range<Millis>, time: Millis) -> f64 {
    (time - span.start) as f64 / (span.end - span.start).max(1) as f64
}

const MONTH: Millis = 30 * DAY;
const YEAR: Millis = 12 * MONTH;
const UNITS: [(Millis, &[i64]); 6] = [
    (SECOND, &[1, 5, 15, 30]),
    (MINUTE, &[1, 2, 5, 10, 15, 30]),
    (HOUR, &[1, 2, 3, 6, 12]),
    (DAY, &[1, 2, 4, 7, 14]),
    (MONTH, &[1, 2, 3, 6]),
    (YEAR, &[1, 2, 5, 10, 50]),
];

/// About `most` round times at most, with their labels.
pub fn time_ticks(span: &Range<Millis>, zone: &TimeZone, most: i64) -> Vec<(Millis, String)> {
    let mut steps = UNITS.iter().flat_map(|&(unit, counts)| counts.iter().map(move |&count| (unit, count)));
    let fits = |&(unit, count): &(Millis, i64)| (span.end - span.start) / (unit * count) <= most;
    let (unit, count) = steps.find(fits).unwrap_or((YEAR, 500));
    let start = timestamp(span.start).to_zoned_datetime(zone.clone()).datetime();
    let (first, step): (_, Span) = match unit {
        YEAR => (start.first_of_year().start_of_day(), count.years()),
        MONTH => (start.first_of_year().start_of_day(), count.months()),
        DAY => (start.start_of_day(), count.days()),
        _ => (start.start_of_day(), (unit * count).milliseconds()),
    };
    let times = first.series(step).filter_map(|time| time.to_zoned_datetime(zone.clone()).ok());
    times
        .map(|time| (time.timestamp().as_millisecond(), time))
        .skip_while(|(time, _)| *time < span.start)
        .take_while(|(time, _)| *time < span.end)
        .map(|(time, zoned)| (time, time_label(&zoned, unit)))
        .collect()
}

/// The first of a year or of a day is named after it.
fn time_label(time: &ZonedDateTime, unit: Millis) -> String {
    let format = match unit {
        YEAR.. => "%Y",
        MONTH.. if time.month() == 1 => "%Y",
        MONTH.. => "%b",
        _ if unit == DAY || time.time() == jiff::civil::Time::midnight() => "%-d %b",
        MINUTE.. => "%H:%M",
        _ => "%T",
    };
    time.strftime(format).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(low: f64, high: f64) -> Vec<String> {
        Scale::around(low, high).ticks().map(|(_, label)| label).collect()
    }

    #[test]
    fn values_get_round_labels() {
        assert_eq!(labels(0.05, 0.38), ["0", "0.1", "0.2", "0.3", "0.4"]);
        assert_eq!(labels(228.0, 243.0), ["225", "230", "235", "240", "245"]);
        assert_eq!(labels(-9000.0, 31_000.0), ["-10k", "0", "10k", "20k", "30k", "40k"]);
        assert_eq!(labels(0.0, 9e6), ["0", "2.5M", "5M", "7.5M", "10M"]);
        assert_eq!(labels(0.0, 0.0), ["0", "1"]);
        assert!(labels(f64::MIN, f64::MAX).len() <= 6);
    }

    #[test]
    fn times_get_round_labels_on_the_local_clock() {
        let labels = |span: Range<Millis>| -> Vec<String> {
            let zone = TimeZone::fixed(jiff::tz::offset(2));
            time_ticks(&span, &zone, 4).into_iter().map(|(_, label)| label).collect()
        };
        assert_eq!(labels(0..DAY), ["06:00", "12:00", "18:00", "2 Jan"]);
        assert_eq!(labels(0..365 * DAY), ["Apr", "Jul", "Oct", "1971"]);
    }
}
