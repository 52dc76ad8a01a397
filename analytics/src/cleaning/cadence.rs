//! How often a series reports.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, Millis};

use super::Marks;

/// Equal gaps in a row that make a new step.
const CONFIRMATIONS: u8 = 4;
/// A gap on the step adds one to the trust in it, and any other takes away two.
const MAX_TRUST: u8 = 64;
const PUNCTUAL_FROM: u8 = 16;
/// A source that reports on change means its last value until the next, up to this long.
const IRREGULAR_HOLD_S: u32 = (6 * HOUR / 1000) as u32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cadence {
    newest: Option<Millis>,
    /// The time before `newest`, if that was a leap ahead.
    before_leap: Option<Millis>,
    step: Millis,
    trust: u8,
    candidate: Millis,
    confirmations: u8,
    /// A step and a half.
    holds_s: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beat {
    /// Also every reading of a series that keeps to no step.
    OnTime,
    OffStep,
    Finer,
    Coarser,
    /// The series has gone back in time.
    Rewound,
    /// It goes on from before a leap, which was thus a wrong time.
    Back,
}

#[inline]
fn is_near(gap: Millis, step: Millis) -> bool {
    (gap - step).abs() <= step / 4
}

impl Cadence {
    pub fn newest(&self) -> Option<Millis> {
        self.newest
    }

    /// Whether a reading at this time follows on from the ones that count.
    pub(super) fn goes_on_at(&self, time: Millis) -> bool {
        self.before_leap.or(self.newest).is_some_and(|last| time > last)
    }

    pub fn is_punctual(&self) -> bool {
        self.trust >= PUNCTUAL_FROM
    }

    /// For how many seconds a reading stands, and whether the series is punctual.
    #[inline]
    pub(super) fn standing(&self) -> (u32, Marks) {
        if self.is_punctual() {
            (self.holds_s, Marks::PUNCTUAL)
        } else {
            (self.holds_s.max(IRREGULAR_HOLD_S), Marks::empty())
        }
    }

    #[inline]
    pub(super) fn beat(&mut self, time: Millis) -> Beat {
        let Some(newest) = self.newest.replace(time) else { return Beat::OnTime };
        let (gap, before_leap) = (time - newest, self.before_leap.take());
        if is_near(gap, self.step) {
            (self.trust, self.confirmations) = ((self.trust + 1).min(MAX_TRUST), 0);
            return Beat::OnTime;
        }
        if gap < 0 {
            return if before_leap.is_some_and(|before| time > before) { Beat::Back } else { Beat::Rewound };
        }
        self.before_leap = (gap > 3 * self.step).then_some(newest);
        self.miss(gap)
    }

    /// Takes the times that are on a step that it fully trusts, and says how many there were.
    #[inline]
    pub(super) fn keep(&mut self, times: impl Iterator<Item = Millis>) -> usize {
        let is_settled = self.trust == MAX_TRUST && self.confirmations == 0 && self.before_leap.is_none();
        let Some(mut newest) = self.newest.filter(|_| is_settled) else { return 0 };
        let step = self.step;
        let count = times.map_while(|time| is_near(time - newest, step).then(|| newest = time)).count();
        self.newest = Some(newest);
        count
    }

    #[cold]
    fn miss(&mut self, gap: Millis) -> Beat {
        let was_punctual = self.is_punctual();
        self.trust = self.trust.saturating_sub(2);
        self.confirmations = if is_near(gap, self.candidate) { self.confirmations + 1 } else { 1 };
        self.candidate = gap;
        if self.confirmations < CONFIRMATIONS && self.step != 0 {
            return if was_punctual { Beat::OffStep } else { Beat::OnTime };
        }
        self.confirmations = 0;
        self.holds_s = ((gap + gap / 2).min(400 * DAY) as u64).div_ceil(1000) as u32;
        match std::mem::replace(&mut self.step, gap) {
            _ if !was_punctual => Beat::OnTime,
            before if gap < before => Beat::Finer,
            _ => Beat::Coarser,
        }
    }
}
