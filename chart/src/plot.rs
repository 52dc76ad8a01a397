//! Readings boiled down to what a chart can show. Peaks and gaps survive.

use std::ops::Range;

use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis, SECOND};

/// Widths that fit the clock. Half a day is not one: day and night would alternate from bin to bin.
const WIDTHS: [Millis; 12] = [
    1,
    100,
    SECOND,
    5 * SECOND,
    15 * SECOND,
    MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    4 * HOUR,
];
/// A gap is longer than this many times the spacing around it.
const GAP: f64 = 2.5;

/// One series over one span of time. What falls outside it, or is not finite, is left out.
#[derive(Clone, Debug)]
pub struct Plot {
    pub(crate) span: Range<Millis>,
    pub(crate) readings: Bins,
    pub(crate) expected: Bins,
    pub(crate) outliers: Bins,
    pub(crate) results: Bins,
}

#[derive(Clone, Debug)]
pub(crate) struct Bins {
    origin: Millis,
    width: Millis,
    bins: Vec<Option<Bin>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bin {
    pub first: Millis,
    pub last: Millis,
    pub low: f64,
    pub high: f64,
    pub mean: f64,
    count: u32,
}

impl Plot {
    /// It has about `most_bins` at most, however many readings come.
    pub fn new(span: Range<Millis>, most_bins: u16) -> Plot {
        let span = span.start..span.end.max(span.start + 1);
        let least = (span.end - span.start - 1) / Millis::from(most_bins.max(1)) + 1;
        let width = WIDTHS.into_iter().find(|&width| width >= least).unwrap_or((least - 1) / DAY * DAY + DAY);
        let [readings, outliers, results, expected] =
            [width, width, width, width.max(HOUR)].map(|width| Bins::new(&span, width));
        Plot { span, readings, expected, outliers, results }
    }

    pub fn add_reading(&mut self, time: Millis, value: f64) {
        if self.span.contains(&time) {
            self.readings.add(time, time, value, value);
        }
    }

    /// What a plan made of the readings. They then fade behind its dots.
    pub fn add_result(&mut self, time: Millis, value: f64) {
        if self.span.contains(&time) {
            self.results.add(time, time, value, value);
        }
    }

    /// Marks a reading that has been added.
    pub fn add_outlier(&mut self, time: Millis, value: f64) {
        if self.span.contains(&time) {
            self.outliers.add(time, time, value, value);
        }
    }

    /// What was expected in the hour from `start`.
    pub fn add_band(&mut self, start: Millis, low: f64, high: f64) {
        if start < self.span.end && start + HOUR > self.span.start {
            self.expected.add(start, start + HOUR, low, high);
        }
    }

    pub fn span(&self) -> Range<Millis> {
        self.span.clone()
    }

    /// Where the line has a point: its time, and the lowest, the mean and the highest of its readings.
    pub fn points(&self) -> impl Iterator<Item = (Millis, [f64; 3])> {
        self.readings.filled().map(|bin| (bin.middle(), [bin.low, bin.mean, bin.high]))
    }

    pub fn is_empty(&self) -> bool {
        self.readings.is_empty()
    }
}

impl Bin {
    pub fn middle(&self) -> Millis {
        self.first.midpoint(self.last)
    }
}

impl Bins {
    fn new(span: &Range<Millis>, width: Millis) -> Bins {
        let origin = span.start.div_euclid(width) * width;
        Bins { origin, width, bins: vec![None; ((span.end - origin) / width + 1) as usize] }
    }

    fn add(&mut self, first: Millis, last: Millis, low: f64, high: f64) {
        if !(low.is_finite() && high.is_finite()) {
            return;
        }
        let slot = &mut self.bins[((first - self.origin).max(0) / self.width) as usize];
        let bin = slot.get_or_insert(Bin { first, last, low, high, mean: 0.0, count: 0 });
        (bin.first, bin.last) = (bin.first.min(first), bin.last.max(last));
        (bin.low, bin.high) = (bin.low.min(low), bin.high.max(high));
        bin.count = bin.count.saturating_add(1);
        bin.mean += (low.midpoint(high) - bin.mean) / f64::from(bin.count);
    }

    pub fn filled(&self) -> impl Iterator<Item = Bin> {
        self.bins.iter().flatten().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.filled().next().is_none()
    }

    /// Whether any bin has two values.
    pub fn has_spread(&self) -> bool {
        self.filled().any(|bin| bin.low < bin.high)
    }

    /// The filled bins, cut wherever readings are missing. Sparse readings leave bins empty and are no gap.
    pub fn stretches(&self) -> Vec<Vec<Bin>> {
        let bins: Vec<Bin> = self.filled().collect();
        let spacings: Vec<Millis> = bins.windows(2).map(|pair| pair[1].first - pair[0].last).collect();
        let is_gap = |at: usize| {
            let mut around = spacings[at.saturating_sub(3)..spacings.len().min(at + 4)].to_vec();
            around.sort_unstable();
            spacings[at] >= self.width && spacings[at] as f64 > GAP * around[around.len() / 2] as f64
        };
        let starts: Vec<_> =
            (0..bins.len()).filter(|&at| at == 0 || is_gap(at - 1)).chain([bins.len()]).collect();
        starts.windows(2).map(|pair| bins[pair[0]..pair[1]].to_vec()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stretches(plot: &Plot) -> Vec<(Millis, Millis)> {
        plot.readings.stretches().iter().map(|bins| (bins[0].first, bins[bins.len() - 1].last)).collect()
    }

    #[test]
    fn one_peak_and_one_gap_survive_among_many_readings() {
        let mut plot = Plot::new(0..300 * DAY, 400);
        for time in (0..100 * DAY).step_by(MINUTE as usize) {
            plot.add_reading(time, if time == 50 * DAY { 99.0 } else { 1.0 });
            plot.add_reading(time + 102 * DAY, 1.0);
        }
        assert!(plot.readings.bins.len() <= 400);
        assert_eq!(plot.readings.filled().filter(|bin| bin.high == 99.0).count(), 1);
        assert_eq!(stretches(&plot), [(0, 100 * DAY - MINUTE), (102 * DAY, 202 * DAY - MINUTE)]);
    }

    #[test]
    fn sparse_readings_are_joined_even_where_their_step_changes() {
        let mut plot = Plot::new(0..DAY, 2000);
        let times = (0..12).map(|hour| hour * HOUR).chain((720..1440).map(|minute| minute * MINUTE));
        times.for_each(|time| plot.add_reading(time, 1.0));
        assert_eq!(stretches(&plot), [(0, DAY - MINUTE)]);
    }

    #[test]
    fn what_cannot_be_drawn_is_left_out() {
        let mut plot = Plot::new(DAY..2 * DAY, 100);
        for (time, value) in [(DAY - 1, 1.0), (2 * DAY, 1.0), (DAY, f64::NAN), (DAY, f64::INFINITY)] {
            plot.add_reading(time, value);
        }
        plot.add_band(DAY - HOUR, 0.0, 1.0);
        assert_eq!(plot.readings.filled().chain(plot.expected.filled()).count(), 0);
    }
}
