//! Makes more readings of recorded ones, to try a mesh under load.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;
use wattmesh_protocol::{Millis, Reading, SeriesId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Densification {
    /// Each reading comes n times, unchanged.
    Multiplication,
    /// The way from each reading to its series' next is cut in n, so N readings become (N−1)n+1.
    #[default]
    Interpolation,
}

#[derive(Debug)]
pub struct Densifier {
    method: Densification,
    factor: Millis,
    /// By series: the reading that waits for its successor.
    held: Vec<Option<Reading>>,
}

impl Densifier {
    pub fn new(method: Densification, factor: NonZeroU16) -> Self {
        Densifier { method, factor: factor.get().into(), held: Vec::new() }
    }

    /// The series' readings that are due now that this one has come.
    pub fn take(&mut self, series: SeriesId, to: Reading) -> impl Iterator<Item = Reading> + use<> {
        let (from, factor) = (self.start(series, to), self.factor);
        from.into_iter().flat_map(move |from| (0..factor).map(move |step| between(from, to, step, factor)))
    }

    fn start(&mut self, series: SeriesId, reading: Reading) -> Option<Reading> {
        if self.method == Densification::Multiplication || self.factor == 1 {
            return Some(reading);
        }
        self.held.resize(self.held.len().max(series.index() + 1), None);
        self.held[series.index()].replace(reading)
    }

    /// Each series' last reading, if it is still held.
    pub fn finish(&mut self) -> impl Iterator<Item = (SeriesId, Reading)> + use<> {
        (0..)
            .map(SeriesId)
            .zip(std::mem::take(&mut self.held))
            .filter_map(|(series, last)| Some((series, last?)))
    }
}

fn between(from: Reading, to: Reading, step: i64, steps: i64) -> Reading {
    let time = from.time + (to.time - from.time) * step / steps;
    // Recorded values stay the same bit for bit, and the difference of two large ones might overflow.
    if step == 0 || from.value.to_bits() == to.value.to_bits() {
        return Reading { time, ..from };
    }
    let share = step as f64 / steps as f64;
    Reading { time, value: from.value * (1.0 - share) + to.value * share, ..from }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use wattmesh_protocol::Flags;

    use super::*;
    use crate::chain::Random;

    type Row = (u32, Millis, f64);

    fn densified(method: Densification, factor: u16, rows: &[Row]) -> Vec<Row> {
        let (mut densifier, mut out) = (Densifier::new(method, factor.try_into().unwrap()), Vec::new());
        for &(series, time, value) in rows {
            let reading = Reading { time, value, flags: Flags::empty(), weight: 1.0 };
            out.extend(densifier.take(SeriesId(series), reading).map(|made| (series, made.time, made.value)));
        }
        out.extend(densifier.finish().map(|(series, last)| (series.0, last.time, last.value)));
        out
    }

    #[test]
    fn each_method_makes_what_it_says() {
        let rows = [(0, 0, 1.0), (1, 5, 7.0), (0, 100, 3.0)];
        assert_eq!(
            densified(Densification::Interpolation, 2, &rows),
            [(0, 0, 1.0), (0, 50, 2.0), (0, 100, 3.0), (1, 5, 7.0)]
        );
        assert_eq!(densified(Densification::Multiplication, 2, &rows), rows.map(|row| [row; 2]).concat());
    }

    #[test]
    fn interpolation_keeps_every_recorded_reading_in_its_place() {
        for seed in 0..50 {
            let mut random = Random::seed_from_u64(seed);
            let factor = random.random_range(1..9);
            let rows: Vec<Row> = (0..random.random_range(1..60))
                .map(|index| {
                    (random.random_range(0..4), index * 1000, random.random_range(-1.0..1.0) * f64::MAX)
                })
                .collect();
            let dense = densified(Densification::Interpolation, factor, &rows);
            for series in rows.iter().map(|row| row.0) {
                let [own, made] =
                    [&rows, &dense].map(|rows| rows.iter().filter(|row| row.0 == series).collect::<Vec<_>>());
                assert_eq!(made.len(), (own.len() - 1) * usize::from(factor) + 1, "seed {seed}");
                assert!(made.iter().step_by(factor.into()).eq(&own), "seed {seed}");
                assert!(made.is_sorted_by(|a, b| a.1 < b.1) && made.iter().all(|row| row.2.is_finite()));
            }
        }
    }
}
