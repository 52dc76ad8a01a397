//! Mean and variance of a series' recent past, in O(1) per reading and bounded memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Millis;

/// Readings closer than this share of the window's length enter and leave it together.
pub const BUCKETS: Millis = 60;
/// The sums are rebuilt once their spread falls to this share of the largest sum that they held,
/// as when a huge value leaves: past that, rounding would start to show.
const PRECISION: f64 = 1e-7;
/// And after this many departures, so that rounding cannot pile up.
const DEPARTURES: u32 = 4096;

/// Its [`Sums`] are kept apart, so that a loop over readings can have them in registers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    buckets: VecDeque<Bucket>,
    departures: u32,
}

/// Packed, since sixty of them are a quarter of a series' memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[repr(Rust, packed(4))]
struct Bucket {
    start: Millis,
    count: u32,
    mean: f64,
    /// Squared distances from `mean`, summed.
    spread: f64,
}

/// Sums of distances from a `pivot` near the mean, which keeps a large offset out of the squares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pivot: f64,
    pub count: f64,
    distances: f64,
    squares: f64,
    peak_squares: f64,
}

impl Sums {
    /// Adds a bucket, or with a `sign` of −1 takes it away.
    #[inline]
    fn add(&mut self, bucket: &Bucket, sign: f64) {
        let (count, distance) = (f64::from(bucket.count), bucket.mean - self.pivot);
        self.count += sign * count;
        self.distances += sign * count * distance;
        self.squares += sign * (bucket.spread + count * distance * distance);
        if self.squares > self.peak_squares {
            self.peak_squares = self.squares;
        }
    }

    /// The count times the sum of squared distances from the mean.
    #[inline]
    fn scaled_spread(&self) -> f64 {
        self.count * self.squares - self.distances * self.distances
    }

    pub fn mean(&self) -> f64 {
        self.pivot + self.distances / self.count
    }

    /// The sample standard deviation.
    pub fn sigma(&self) -> f64 {
        (self.scaled_spread().max(0.0) / (self.count * (self.count - 1.0))).sqrt()
    }

    /// Whether the value is strictly outside mean ± kσ, found with no division or root.
    #[inline]
    pub fn is_outside(&self, value: f64, k: f64) -> bool {
        let Sums { pivot, count, distances, .. } = *self;
        let scaled_distance = count * (value - pivot) - distances;
        scaled_distance * scaled_distance * (count - 1.0) > k * k * count * self.scaled_spread()
    }
}

impl Window {
    /// Lets go of readings before `cutoff`, as long as `least` remain.
    #[inline]
    pub fn slide(&mut self, sums: &mut Sums, cutoff: Millis, least: f64) {
        while let Some(oldest) =
            self.buckets.pop_front_if(|b| b.start < cutoff && sums.count - f64::from(b.count) >= least)
        {
            sums.add(&oldest, -1.0);
            self.departures += 1;
        }
        let blurred = sums.scaled_spread() < PRECISION * sums.count * sums.peak_squares;
        if blurred || self.departures >= DEPARTURES {
            *sums = self.rebuild();
        }
    }

    #[inline]
    pub fn push(&mut self, sums: &mut Sums, time: Millis, value: f64, bucket_width: Millis) {
        let reading = Bucket { start: time, count: 1, mean: value, spread: 0.0 };
        match self.buckets.back_mut() {
            Some(newest) if time - newest.start < bucket_width && newest.count < u32::MAX => {
                let distance = value - newest.mean;
                newest.count += 1;
                newest.mean += distance / f64::from(newest.count);
                newest.spread += distance * (value - newest.mean);
            }
            Some(_) => self.buckets.push_back(reading),
            None => {
                sums.pivot = value;
                self.buckets.push_back(reading);
            }
        }
        sums.add(&reading, 1.0);
    }

    /// Takes out the newest reading, whose time was wrong.
    #[cold]
    pub fn forget_newest(&mut self) -> Sums {
        self.buckets.pop_back();
        self.rebuild()
    }

    #[cold]
    fn rebuild(&mut self) -> Sums {
        let mut sums =
            Sums { pivot: self.buckets.back().map_or(0.0, |newest| newest.mean), ..Sums::default() };
        self.buckets.iter().for_each(|bucket| sums.add(bucket, 1.0));
        self.departures = 0;
        sums
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};
    use wattmesh_protocol::{HOUR, MINUTE, SECOND};

    use super::*;

    fn two_pass(values: &[f64]) -> (f64, f64) {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt())
    }

    /// Feeds one value per `step`, and compares the window with the plain formula before each.
    fn assert_follows(values: &[f64], step: Millis, counts: std::ops::RangeInclusive<usize>) {
        let (mut window, mut sums) = (Window::default(), Sums::default());
        for (index, &value) in values.iter().enumerate() {
            let time = index as Millis * step;
            window.slide(&mut sums, time - HOUR, 60.0);
            if index > *counts.end() && index % 7 == 0 {
                let count = sums.count as usize;
                assert!(counts.contains(&count), "{count} readings at {index}");
                let (mean, sigma) = two_pass(&values[index - count..index]);
                assert!((sums.mean() - mean).abs() <= 1e-4 * sigma, "mean at {index}");
                assert!((sums.sigma() - sigma).abs() <= 1e-4 * sigma, "sigma at {index}");
            }
            window.push(&mut sums, time, value, HOUR / BUCKETS);
            assert!(window.buckets.len() <= 62);
        }
    }

    fn noise(count: usize, offset: f64) -> Vec<f64> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        (0..count).map(|_| offset + random.random::<f64>()).collect()
    }

    #[test]
    fn sigma_is_the_sample_deviation() {
        let (mut window, mut sums) = (Window::default(), Sums::default());
        (1..=3).for_each(|value| window.push(&mut sums, value, value as f64, 1));
        assert_eq!((sums.mean(), sums.sigma()), (2.0, 1.0));
        assert!(!sums.is_outside(6.0, 4.0) && sums.is_outside(6.001, 4.0) && sums.is_outside(-2.001, 4.0));
    }

    #[test]
    fn it_holds_the_last_hour_or_sixty_readings() {
        assert_follows(&noise(500, 0.0), 15 * MINUTE, 60..=60);
        assert_follows(&noise(500, 0.0), MINUTE, 60..=60);
        assert_follows(&noise(9000, 0.0), SECOND, 3540..=3600);
    }

    #[test]
    fn a_large_offset_or_a_huge_value_costs_no_precision() {
        assert_follows(&noise(20_000, 1e9), MINUTE, 60..=60);
        let mut values = noise(1000, 0.0);
        values[100] = 1e90;
        values[500..].iter_mut().for_each(|value| *value += 1e9);
        assert_follows(&values, MINUTE, 60..=60);
    }
}
