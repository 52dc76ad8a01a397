//! A rate cap with a burst, on whichever clock the caller passes in.

use serde::{Deserialize, Serialize};

use crate::Millis;

/// One event per `every`, after a first `burst` at once.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub every: Millis,
    pub burst: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    last: Millis,
    /// How far ahead of the steady rate the events so far have run.
    lead: Millis,
}

impl Pace {
    /// Whether an event may happen now. A clock that steps back delays nothing further.
    pub fn allows(&mut self, rate: Rate, now: Millis) -> bool {
        self.lead = (self.lead - (now - self.last).max(0)).max(0);
        self.last = now;
        let allowed = self.lead < rate.every * rate.burst;
        if allowed {
            self.lead += rate.every;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_the_steady_rate() {
        let (mut pace, rate) = (Pace::default(), Rate { every: 10, burst: 3 });
        assert_eq!((0..5).filter(|_| pace.allows(rate, 1000)).count(), 3);
        assert_eq!((1001..=1100).filter(|&now| pace.allows(rate, now)).count(), 10);
    }
}
