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
        past.reserve_exact(if past.len() < 7 { 7 } else { DAYS } - past.len());
    }
    past.push_back(day);
}

pub fn weekday(time: Millis) -> u8 {
    time.div_euclid(DAY).rem_euclid(7) as u8
}

/// The value below which this share of them lie, or NaN if there are none. NaNs are left out.
pub fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> f64 {
    let mut all = [f32::NAN; ROOM];
    let count = all.iter_mut().zip(values).map(|(slot, value)| *slot = value).count();
    ranked(&all, count, share).into()
}

/// Comparing each with all takes no branch, and so a fraction of the time of a selection.
#[inline(never)]
fn ranked(all: &[f32; ROOM], count: usize, share: f32) -> f32 {
    let known = all.iter().filter(|value| !value.is_nan()).count();
    let (rank, mut found) = ([((known as f32 - 1.0) * share + 0.5) as i32; 8], [f32::NAN; 8]);
    for candidates in all.as_chunks().0 {
        keep_ranked(&mut found, candidates, all[..count].iter().map(|&other| [other; 8]), rank);
    }
    found.into_iter().fold(f32::NAN, f32::max)
}

/// The median of each column, or NaN. NaNs are left out.
pub fn medians<const N: usize>(rows: &[[f32; N]]) -> [f32; N] {
    let (mut known, mut found) = ([0; N], [f32::NAN; N]);
    for row in rows {
        known.iter_mut().zip(row).for_each(|(known, value)| *known += i32::from(!value.is_nan()));
    }
    rows.iter()
        .for_each(|row| keep_ranked(&mut found, row, rows.iter().copied(), known.map(|known| known / 2)));
    found
}

/// In each column, keeps the highest candidate that has no more than `rank` of the others below it.
#[inline(always)]
fn keep_ranked<const N: usize>(
    found: &mut [f32; N],
    candidates: &[f32; N],
    others: impl Iterator<Item = [f32; N]>,
    mut rank: [i32; N],
) {
    for others in others {
        (0..N).for_each(|column| rank[column] -= i32::from(others[column] < candidates[column]));
    }
    for column in 0..N {
        let is_better = (rank[column] >= 0) & ((candidates[column] > found[column]) | found[column].is_nan());
        found[column] = if is_better { candidates[column] } else { found[column] };
    }
}

/// How low a quiet day goes, from each day's weekday and low: a low `share` of them, or what the quietest
/// weekday does week after week, even if it is only one day in seven.
pub fn quiet_level(lows: impl Iterator<Item = (u8, f32)> + Clone, share: f32) -> f64 {
    let (mut weeks, mut counts) = ([[f32::NAN; 8]; DAYS], [0; 7]);
    for (weekday, low) in lows.clone().map(|(weekday, low)| (usize::from(weekday), low)) {
        weeks[counts[weekday]][weekday] = low;
        counts[weekday] += 1;
    }
    let weekly = medians(&weeks[..counts.into_iter().fold(0, usize::max)]);
    weekly.into_iter().map(f64::from).fold(quantile(lows.map(|(_, low)| low), share), f64::min)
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
            let known = |found: f32| Some(found).filter(|found| !found.is_nan());
            assert_eq!(known(medians(values.as_chunks::<1>().0)[0]).as_ref(), sorted.get(sorted.len() / 2));
            assert_eq!(known(quantile(values, share) as f32).as_ref(), expected);
        }
    }

    #[test]
    fn four_weeks_take_no_more_room_than_that() {
        let mut past = VecDeque::new();
        (0..100_u32).for_each(|day| remember(&mut past, day));
        assert_eq!((past[0], past.len(), past.capacity()), (72, DAYS, DAYS));
    }
}
