//! Thins readings out for a chart, and keeps their peaks.

use wattmesh_protocol::{Millis, Period, Reading, Series};

use crate::Chunk;

/// Keeps each series' lowest and highest reading in each interval, as they are. Intervals count from 1970.
pub struct Peaks {
    interval: Millis,
    open: Option<Interval>,
}

struct Interval {
    series: Series,
    number: i64,
    /// Each with how many readings came before it.
    low: (usize, Reading),
    high: (usize, Reading),
    count: usize,
}

impl Peaks {
    pub fn new(interval: Period) -> Peaks {
        Peaks { interval: interval.0.max(1), open: None }
    }

    /// Each series must come in order of time.
    pub fn take(&mut self, chunk: &Chunk) -> Chunk {
        let mut out = Chunk::default();
        for (series, run) in chunk.runs() {
            self.close_if(&mut out, |open| open.series != *series);
            for reading in run.readings() {
                let number = reading.time.div_euclid(self.interval);
                self.close_if(&mut out, |open| open.number != number);
                let (low, high) = ((0, reading), (0, reading));
                let open = self.open.get_or_insert_with(|| Interval {
                    series: series.clone(),
                    number,
                    low,
                    high,
                    count: 0,
                });
                if reading.value < open.low.1.value || open.low.1.value.is_nan() {
                    open.low = (open.count, reading);
                }
                if reading.value > open.high.1.value || open.high.1.value.is_nan() {
                    open.high = (open.count, reading);
                }
                open.count += 1;
            }
        }
        out
    }

    pub fn finish(&mut self) -> Chunk {
        let mut out = Chunk::default();
        self.close_if(&mut out, |_| true);
        out
    }

    fn close_if(&mut self, out: &mut Chunk, is_over: impl FnOnce(&mut Interval) -> bool) {
        let Some(Interval { series, low, high, .. }) = self.open.take_if(is_over) else { return };
        let (first, last) = if low.0 <= high.0 { (low, high) } else { (high, low) };
        out.add(&series, first.1);
        if last.0 != first.0 {
            out.add(&series, last.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{Flags, SeriesKind};

    use super::*;

    #[test]
    fn each_interval_keeps_its_extremes_in_order_of_time_across_chunks() {
        let mut peaks = Peaks::new(Period(10));
        let readings = [
            ("a", -1, 4.0),
            ("a", 0, f64::NAN),
            ("a", 1, 9.0),
            ("a", 2, 5.0),
            ("a", 9, 1.0),
            ("a", 10, 2.0),
            ("b", 11, 3.0),
        ];
        let mut outs = Vec::new();
        for (meter, time, value) in readings {
            let (series, mut chunk) = (Series::new(meter, "power", "W", SeriesKind::Gauge), Chunk::default());
            chunk.add(&series, Reading { time, value, flags: Flags::empty(), weight: 1.0 });
            outs.push(peaks.take(&chunk));
        }
        outs.push(peaks.finish());
        let kept: Vec<_> = outs.into_iter().flat_map(|out| out.columns.times).collect();
        assert_eq!(kept, [-1, 1, 9, 10, 11]);
    }
}
