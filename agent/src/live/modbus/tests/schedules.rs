//! A bus in simulated time.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wattmesh_protocol::Millis;

use crate::live::modbus::schedule::{Outcome, Schedule, Summary};
use crate::live::ticks;

const INTERVAL: Millis = 10_000;

struct Bus {
    schedule: Schedule,
    /// What each slave does when it is polled.
    outcomes: Vec<Outcome>,
    answer: Millis,
    patience: Millis,
    late: Millis,
    missed: Millis,
    polls: Vec<usize>,
    readings: Vec<usize>,
    /// The most that failures have taken of one cycle.
    most_wasted: Millis,
}

impl Bus {
    fn new(slaves: usize, answer: Millis, patience: Millis) -> Bus {
        let (schedule, outcomes) = (Schedule::new(slaves, INTERVAL, patience), vec![Outcome::Read; slaves]);
        let (polls, readings) = (vec![0; slaves], vec![0; slaves]);
        Bus { schedule, outcomes, answer, patience, late: 0, missed: 0, polls, readings, most_wasted: 0 }
    }

    fn cycle(&mut self) -> Summary {
        let (mut now, mut wasted) = (self.late, 0);
        self.schedule.begin();
        while let Some(index) = self.schedule.next(now) {
            let outcome = self.outcomes[index];
            let cost = if outcome == Outcome::Silent { self.patience } else { self.answer };
            now += cost;
            wasted += if outcome == Outcome::Read { 0 } else { cost };
            self.polls[index] += 1;
            self.readings[index] += usize::from(outcome == Outcome::Read);
            self.schedule.record(index, outcome, now);
        }
        let tick = ticks::next(now, INTERVAL);
        self.missed += tick / INTERVAL - 1;
        (self.late, self.most_wasted) = ((now - tick).max(0), self.most_wasted.max(wasted));
        self.schedule.end()
    }

    fn run(&mut self, cycles: usize) {
        (0..cycles).for_each(|_| _ = self.cycle());
    }

    fn dead(&self) -> Vec<usize> {
        (0..self.outcomes.len()).filter(|&index| self.schedule.is_dead(index)).collect()
    }
}

#[test]
fn a_dead_slave_is_named_rests_and_returns_while_the_others_miss_nothing() {
    let mut bus = Bus::new(200, 40, 1000);
    bus.outcomes[7] = Outcome::Silent;
    bus.run(2);
    assert_eq!(bus.dead(), [0; 0]);
    bus.run(1);
    assert_eq!(bus.dead(), [7]);
    bus.run(60);
    assert_eq!(bus.polls[7], 3 + 2 + 9, "after 2 and 4 cycles, then once a minute");
    bus.outcomes[7] = Outcome::Read;
    bus.run(6);
    assert_eq!((bus.dead(), bus.missed, bus.schedule.is_down()), (vec![], 0, false));
    assert_eq!(bus.readings.iter().filter(|&&count| count == 69).count(), 199);
}

#[test]
fn a_slave_that_fails_now_and_then_is_never_dead() {
    let mut bus = Bus::new(3, 40, 1000);
    for cycle in 0..30 {
        bus.outcomes[1] = if cycle % 3 == 2 { Outcome::Read } else { Outcome::Silent };
        bus.run(1);
        assert_eq!(bus.dead(), [0; 0]);
    }
    assert_eq!(bus.readings, [30, 10, 30]);
}

#[test]
fn many_deaths_at_once_cost_no_cycle_and_then_a_quarter_of_each_at_most() {
    let mut bus = Bus::new(200, 20, 1000);
    bus.run(1);
    bus.outcomes[100..160].fill(Outcome::Silent);
    assert_eq!(bus.cycle().skipped, 87);
    bus.run(10);
    bus.most_wasted = 0;
    let before = bus.readings[199];
    bus.run(100);
    assert_eq!((bus.missed, bus.readings[0], bus.readings[199] - before), (0, 112, 100));
    assert!(bus.most_wasted <= INTERVAL / 4, "{}", bus.most_wasted);
    assert_eq!(bus.dead(), Vec::from_iter(100..160));
}

#[test]
fn a_dead_bus_blames_no_slave_and_all_return_together() {
    for failure in [Outcome::Silent, Outcome::Unreachable] {
        let mut bus = Bus::new(50, 40, 1000);
        bus.run(1);
        bus.outcomes.fill(failure);
        bus.run(2);
        assert!(!bus.schedule.is_down());
        bus.run(200);
        assert_eq!(bus.cycle().skipped, if failure == Outcome::Unreachable { 50 } else { 0 });
        assert_eq!((bus.schedule.is_down(), bus.dead()), (true, vec![]));
        bus.outcomes.fill(Outcome::Read);
        bus.run(1);
        assert_eq!((bus.schedule.is_down(), bus.readings), (false, vec![2; 50]));
    }
}

#[test]
fn a_slave_that_refuses_everything_is_dead_on_a_bus_that_works() {
    let mut bus = Bus::new(1, 40, 1000);
    bus.outcomes[0] = Outcome::Refused;
    for _ in 0..30 {
        bus.run(1);
        assert!(!bus.schedule.is_down());
    }
    assert_eq!(bus.dead(), [0]);
}

#[test]
fn a_bus_that_cannot_fit_says_what_it_needs_and_still_reads_every_slave() {
    let mut bus = Bus::new(100, 170, 1000);
    bus.outcomes[0] = Outcome::Silent;
    assert_eq!([(); 3].map(|()| bus.cycle().needs), [None, None, Some(99 * 170)]);
    assert_eq!((bus.missed, bus.readings[99]), (3, 3));
    bus.outcomes[0] = Outcome::Read;
    bus.run(5);
    assert!(bus.readings[0] > 0);
    bus.answer = 50;
    assert_eq!(bus.cycle().needs, None);
}

#[test]
fn on_any_bus_that_fits_slaves_known_to_be_dead_cost_the_others_nothing_and_all_return() {
    for seed in 0..200 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let slaves = random.random_range(2..60);
        let answer = random.random_range(1..INTERVAL / slaves as Millis);
        let mut bus = Bus::new(slaves, answer, random.random_range(answer..=INTERVAL / 2));
        let share = random.random();
        let dead: Vec<_> = (1..slaves).filter(|_| random.random_bool(share)).collect();
        dead.iter().for_each(|&index| bus.outcomes[index] = Outcome::Silent);
        bus.run(5 * slaves + 20);
        assert_eq!(bus.dead(), dead, "seed {seed}");

        bus.missed = 0;
        bus.readings.fill(0);
        bus.run(50);
        let expected: Vec<_> = (0..slaves).map(|index| if dead.contains(&index) { 0 } else { 50 }).collect();
        assert_eq!((bus.missed, &bus.readings), (0, &expected), "seed {seed}");

        bus.outcomes.fill(Outcome::Read);
        bus.run(slaves + 6);
        assert_eq!((bus.missed, bus.dead()), (0, vec![]), "seed {seed}");
    }
}
