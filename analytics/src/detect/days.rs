//! The few numbers that a series keeps of its last four weeks, and their quantiles.

use std::collections::VecDeque;

use wattmesh_protocol::{DAY, Millis};

const DAYS: usize = 28;
const ROOM: usize = 32;

/// It makes no room for more than it keeps, since every series has several of these.
pub fn remember<T>(past: &mut VecDeque<T>, day: T) {
    if past.len() == DAYS {
        past.pop_front();
    } else if past.len() == past.capacity() {
        past.reserve_exact(past.len().max(7).min(DAYS - past.len()));
    }
    past.push_back(day);
}

pub fn weekday(time: Millis) -> u8 {
    time.div_euclid(DAY).rem_euclid(7) as u8
}

/// The value below which this share of them lie, or NaN if there are none. NaNs are left out.
pub fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> f64 {
    let mut few = Few::NONE;
    values.into_iter().for_each(|value| few.add(value));
    few.quantile(share)
}

/// How low a quiet day goes, from each day's weekday and low: a low `share` of them, or what the quietest
/// weekday does week after week, even if it is only one day in seven.
pub fn quiet_level(lows: impl Iterator<Item = (u8, f32)>, share: f32) -> f64 {
    let (mut all, mut weekly) = (Few::NONE, [Few::NONE; 7]);
    for (weekday, low) in lows {
        all.add(low);
        weekly[usize::from(weekday)].add(low);
    }
    weekly.iter().map(|lows| lows.quantile(0.5)).fold(all.quantile(share), f64::min)
}

/// The places past its count hold NaN.
struct Few {
    values: [f32; ROOM],
    count: usize,
}

impl Few {
    const NONE: Few = Few { values: [f32::NAN; ROOM], count: 0 };

    #[inline]
    fn add(&mut self, value: f32) {
        self.values[self.count] = value;
        self.count += usize::from(!value.is_nan());
    }

    #[inline(never)]
    fn quantile(&self, share: f32) -> f64 {
        let rank = (self.count.saturating_sub(1) as f32 * share + 0.5) as i32;
        match self.count {
            0 => f64::NAN,
            1..=4 => self.ranked::<4>(rank),
            _ => self.ranked::<ROOM>(rank),
        }
    }

    /// Comparing each with all takes no branch, and a fifth of the time of a selection.
    fn ranked<const N: usize>(&self, rank: i32) -> f64 {
        let (values, mut below) = (&self.values[..N], [0; N]);
        for other in &self.values[..self.count] {
            below.iter_mut().zip(values).for_each(|(below, value)| *below += i32::from(other < value));
        }
        let candidates =
            values.iter().zip(below).map(|(&value, below)| if below <= rank { value } else { f32::NAN });
        candidates.fold(f32::NEG_INFINITY, |most, value| if value > most { value } else { most }).into()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_quantile_is_that_of_the_sorted_values() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let choices = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -1.5, 0.0, 0.25, 2.0, 3.0, 7.0, 1e9];
        for _ in 0..5000 {
            let (count, share) = (random.random_range(0..=DAYS + 1), random.random::<f32>());
            let values: Vec<f32> =
                (0..count).map(|_| choices[random.random_range(0..choices.len())]).collect();
            let mut sorted: Vec<f32> = values.iter().copied().filter(|value| !value.is_nan()).collect();
            sorted.sort_by(f32::total_cmp);
            let expected = sorted.get(((sorted.len() as f32 - 1.0) * share).round() as usize);
            let found = Some(quantile(values, share) as f32).filter(|found| !found.is_nan());
            assert_eq!(found.as_ref(), expected);
        }
    }

    #[test]
    fn four_weeks_take_no_more_room_than_that() {
        let mut past = VecDeque::new();
        (0..100_u32).for_each(|day| remember(&mut past, day));
        assert_eq!((past[0], past.len(), past.capacity()), (72, DAYS, DAYS));
    }
}
