//! Tells a series' new readings from its repeated and late ones, in bounded memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Flags, Millis};

/// Stretches remembered exactly. A punctual meter starts one only after a gap.
const STRETCHES: usize = 16;
/// Readings further apart than this never share a stretch.
const LONGEST_STEP: Millis = 32 * DAY;
/// This many readings in a row, in order and over a day late, mean that the newest time was the
/// wrong one (a clock jumped ahead) or that older data is being read. The timeline goes back to them.
const STRAYS_TO_REWIND: u8 = 8;

/// The times that one series has had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    current: Stretch,
    earlier: VecDeque<Stretch>,
    /// After a rewind, where `current` would run into an earlier stretch.
    fence: Millis,
    strays: u8,
    last_late: Millis,
}

/// Evenly spaced times, or with no `step` a span whose exact times are forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stretch {
    first: Millis,
    last: Millis,
    step: Millis,
}

impl Stretch {
    const NONE: Stretch = Stretch::at(Millis::MIN / 2);

    const fn at(time: Millis) -> Self {
        Stretch { first: time, last: time, step: 0 }
    }

    #[inline]
    fn extend(&mut self, time: Millis) -> bool {
        let step = time - self.last;
        let fits = step == self.step || (self.first == self.last && (1..=LONGEST_STEP).contains(&step));
        if fits {
            (self.last, self.step) = (time, step);
        }
        fits
    }

    fn spans(&self, time: Millis) -> bool {
        (self.first..=self.last).contains(&time)
    }

    fn holds(&self, time: Millis) -> bool {
        time == self.first
            || time == self.last
            || (self.spans(time) && (time - self.first).checked_rem(self.step) == Some(0))
    }

    fn may_hold(&self, time: Millis) -> bool {
        self.step == 0 && self.spans(time)
    }
}

impl Default for Timeline {
    fn default() -> Self {
        Timeline {
            current: Stretch::NONE,
            earlier: VecDeque::new(),
            fence: Millis::MAX,
            strays: 0,
            last_late: 0,
        }
    }
}

impl Timeline {
    /// Records a reading's time and says what is wrong with it, if anything.
    #[inline]
    pub fn place(&mut self, time: Millis) -> Flags {
        if time > self.current.last && time < self.fence {
            self.advance(time);
            return Flags::empty();
        }
        self.revisit(time)
    }

    #[inline]
    fn advance(&mut self, time: Millis) {
        self.strays = 0;
        if !self.current.extend(time) {
            self.restart(time);
        }
    }

    fn restart(&mut self, time: Millis) {
        let ended = std::mem::replace(&mut self.current, Stretch::at(time));
        if ended != Stretch::NONE {
            self.remember(ended);
        }
    }

    #[cold]
    fn revisit(&mut self, time: Millis) -> Flags {
        if self.current.holds(time) || self.earlier.iter().any(|stretch| stretch.holds(time)) {
            return Flags::REPEATED;
        }
        if self.earlier.iter().any(|stretch| stretch.may_hold(time)) {
            return Flags::LATE;
        }
        if time > self.current.last {
            self.advance(time);
        } else {
            let in_a_row = if time > self.last_late { self.strays + 1 } else { 1 };
            self.strays = if self.current.last - time > DAY { in_a_row } else { 0 };
            self.last_late = time;
            if self.strays < STRAYS_TO_REWIND {
                if !self.earlier.back_mut().is_some_and(|stretch| stretch.extend(time)) {
                    self.remember(Stretch::at(time));
                }
                return Flags::LATE;
            }
            self.strays = 0;
            self.restart(time);
        }
        let ahead = self.earlier.iter().filter(|stretch| stretch.last > time);
        self.fence = ahead.map(|stretch| stretch.first).min().unwrap_or(Millis::MAX);
        Flags::empty()
    }

    fn remember(&mut self, stretch: Stretch) {
        if self.earlier.len() == STRETCHES
            && let Some(oldest) = self.earlier.pop_front()
            && let Some(next) = self.earlier.front_mut()
            && next.first - oldest.last <= LONGEST_STEP
            && oldest.first - next.last <= LONGEST_STEP
        {
            *next =
                Stretch { first: oldest.first.min(next.first), last: oldest.last.max(next.last), step: 0 };
        }
        self.earlier.push_back(stretch);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};
    use wattmesh_protocol::{HOUR, MINUTE};

    use super::*;

    const NEW: Flags = Flags::empty();

    fn place_all(timeline: &mut Timeline, times: impl IntoIterator<Item = Millis>) -> Vec<Flags> {
        times.into_iter().map(|time| timeline.place(time)).collect()
    }

    #[test]
    fn repeats_and_late_readings_are_told_apart() {
        let flags = place_all(&mut Timeline::default(), [0, 10, 10, 20, 40, 30, 30, 0, 50]);
        let (repeated, late) = (Flags::REPEATED, Flags::LATE);
        assert_eq!(flags, [NEW, NEW, repeated, NEW, NEW, late, repeated, repeated, NEW]);
    }

    #[test]
    fn a_year_read_twice_is_all_repeats() {
        let year = || (0..8760).filter(|hour| hour % 1000 != 7).map(|hour| hour * HOUR);
        let mut timeline = Timeline::default();
        assert!(place_all(&mut timeline, year()).iter().all(|flags| flags.is_empty()));
        assert!(place_all(&mut timeline, year()).iter().all(|&flags| flags == Flags::REPEATED));
    }

    #[test]
    fn irregular_times_read_twice_are_never_new() {
        let times = || (0..5000).map(|n| n * HOUR + n * n % 977);
        let mut timeline = Timeline::default();
        place_all(&mut timeline, times());
        assert!(place_all(&mut timeline, times()).iter().all(|flags| !flags.is_empty()));
        assert!(timeline.earlier.len() <= STRETCHES);
    }

    #[test]
    fn one_time_far_ahead_does_not_make_the_rest_late_for_ever() {
        let mut timeline = Timeline::default();
        place_all(&mut timeline, [0, MINUTE, 30_000 * DAY]);
        let flags = place_all(&mut timeline, (2..100).map(|minute| minute * MINUTE));
        assert_eq!(flags.iter().filter(|flags| !flags.is_empty()).count(), 7);
    }

    #[test]
    fn older_data_is_new_until_it_meets_what_came_first() {
        let mut timeline = Timeline::default();
        place_all(&mut timeline, (100..200).map(|hour| hour * HOUR));
        let flags = place_all(&mut timeline, (0..300).map(|hour| hour * HOUR));
        assert!(flags[8..100].iter().chain(&flags[200..]).all(|flags| flags.is_empty()));
        assert!(flags[100..200].iter().all(|&flags| flags == Flags::REPEATED));
    }

    #[test]
    fn a_repeat_is_never_new_and_only_a_repeat_is_called_one() {
        for seed in 0..200 {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
            let (mut timeline, mut seen, mut hour) = (Timeline::default(), HashSet::new(), 0);
            for _ in 0..400 {
                hour += if random.random_bool(0.9) { 1 } else { random.random_range(-60..60) };
                let flags = timeline.place(hour * HOUR);
                let wrong = if seen.insert(hour) { Flags::REPEATED } else { NEW };
                assert_ne!(flags, wrong, "seed {seed}, hour {hour}");
            }
        }
    }
}
