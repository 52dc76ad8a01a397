//! Which slave of a bus to poll, and when. No I/O and no clock.
//!
//! Call [`Schedule::begin`] with a tick, then [`Schedule::next`] and [`Schedule::record`] in turn until
//! there is no next, then [`Schedule::end`]. Times are measured from the cycle's tick.
//!
//! The slaves that answered last time come first. The others get only what time is left.

use wattmesh_protocol::{MINUTE, Millis};

use crate::live::ticks::{self, STRIKES};

const LONGEST_REST: Millis = MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Read,
    /// It answered, with nothing but exceptions.
    Refused,
    Silent,
    /// The port did not open, which says nothing of the slave.
    Unreachable,
}

#[derive(Clone, Copy, Default)]
struct Slave {
    /// Its last poll failed.
    is_doubted: bool,
    /// Failures in cycles in which the bus itself worked.
    strikes: u32,
    /// The cycle in which it was last polled.
    polled: u64,
    /// The first cycle in which it may be polled again.
    due: u64,
}

#[derive(Default)]
struct Cycle {
    /// Where the search for the next trusted slave goes on.
    cursor: usize,
    /// When the poll under way began, and whether it is of a doubted slave.
    poll: (Millis, bool),
    /// Spent on slaves that answered.
    used: Millis,
    /// Spent on slaves that were trusted and failed.
    lost: Millis,
    /// Spent on slaves that were doubted and failed again, if there were any.
    retried: Option<Millis>,
    is_heard: bool,
    is_unreachable: bool,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    /// Trusted slaves that were not polled: the port did not open, or too many others had just died.
    pub skipped: usize,
    /// What the slaves that answer need, once that has been more than the interval several times in a row.
    pub needs: Option<Millis>,
}

pub struct Schedule {
    interval: Millis,
    /// What a slave that does not answer costs.
    patience: Millis,
    slaves: Vec<Slave>,
    number: u64,
    cycle: Cycle,
    silent_cycles: u32,
    long_cycles: u32,
}

impl Schedule {
    pub fn new(slaves: usize, interval: Millis, patience: Millis) -> Schedule {
        let (slaves, cycle) = (vec![Slave::default(); slaves], Cycle::default());
        Schedule { interval, patience, slaves, number: 0, cycle, silent_cycles: 0, long_cycles: 0 }
    }

    pub fn begin(&mut self) {
        self.number += 1;
        self.cycle = Cycle::default();
    }

    pub fn next(&mut self, now: Millis) -> Option<usize> {
        let Cycle { cursor, lost, retried, is_unreachable, .. } = self.cycle;
        if is_unreachable {
            return None;
        }
        let (tick, latest_end) = (ticks::next(now, self.interval), now + self.patience);
        let costs_no_cycle = ticks::next(latest_end, self.interval) == tick;
        let trusted = self.trusted_from(cursor).next();
        if let Some(index) = trusted {
            if lost > self.interval / 2 && !costs_no_cycle {
                return None;
            }
            (self.cycle.cursor, self.cycle.poll) = (index + 1, (now, false));
            return Some(index);
        }
        (self.cycle.cursor, self.cycle.poll) = (self.slaves.len(), (now, true));
        // One retry may delay the next cycle a little, or on a full bus no slave could ever return.
        let has_time = retried
            .map_or(costs_no_cycle, |spent| latest_end <= tick && spent + self.patience <= self.interval / 4);
        let waiting = self.slaves.iter().enumerate().filter(|(_, it)| it.is_doubted && it.due <= self.number);
        waiting.min_by_key(|(_, slave)| slave.due).map(|(index, _)| index).filter(|_| has_time)
    }

    fn trusted_from(&self, first: usize) -> impl Iterator<Item = usize> + use<'_> {
        (first..self.slaves.len()).filter(|&index| !self.slaves[index].is_doubted)
    }

    pub fn record(&mut self, index: usize, outcome: Outcome, now: Millis) {
        let (cycle, slave) = (&mut self.cycle, &mut self.slaves[index]);
        let (began, is_retry) = cycle.poll;
        match outcome {
            Outcome::Unreachable => return cycle.is_unreachable = true,
            Outcome::Read => {
                cycle.used += now - began;
                slave.strikes = 0;
            }
            _ if is_retry => *cycle.retried.get_or_insert(0) += now - began,
            _ => cycle.lost += now - began,
        }
        cycle.is_heard |= outcome != Outcome::Silent;
        (slave.is_doubted, slave.polled, slave.due) =
            (outcome != Outcome::Read, self.number, self.number + 1);
    }

    pub fn end(&mut self) -> Summary {
        let Cycle { cursor, poll: (_, is_retry), used, is_heard, is_unreachable, .. } = self.cycle;
        let was_asked = is_unreachable || self.slaves.iter().any(|slave| slave.polled == self.number);
        self.silent_cycles = if is_heard { 0 } else { self.silent_cycles.saturating_add(was_asked.into()) };
        self.long_cycles = if used > self.interval { self.long_cycles.saturating_add(1) } else { 0 };
        let longest_rest = (LONGEST_REST / self.interval).max(1) as u64;
        for slave in self.slaves.iter_mut().filter(|it| is_heard && it.is_doubted && it.polled == self.number)
        {
            slave.strikes = slave.strikes.saturating_add(1);
            let rest = 2_u64.saturating_pow(slave.strikes.saturating_sub(STRIKES - 1));
            slave.due = self.number + rest.min(longest_rest);
        }
        Summary {
            skipped: self.trusted_from(cursor).count() + usize::from(is_unreachable && !is_retry),
            needs: (self.long_cycles >= STRIKES).then_some(used),
        }
    }

    /// Something answered in this cycle.
    pub fn is_heard(&self) -> bool {
        self.cycle.is_heard
    }

    /// Nothing has answered for several cycles, so no one slave is to blame.
    pub fn is_down(&self) -> bool {
        self.silent_cycles >= STRIKES
    }

    /// It keeps failing on a bus that works.
    pub fn is_dead(&self, index: usize) -> bool {
        self.slaves[index].strikes >= STRIKES
    }
}
