//! Whether to believe a meter's clock. It reads none itself.

use std::ops::RangeInclusive;

use wattmesh_node::clock::{METER_TOLERANCE as TOLERANCE, Time};
use wattmesh_protocol::{Flags, Millis};

/// The times that the agent's clock gave to some readings. The others among them have their meters' own.
#[derive(Clone)]
pub struct Stamps {
    pub times: RangeInclusive<Millis>,
    /// See [`Time::boot`]. It shows whether the clock was set since.
    pub boot: Millis,
}

impl From<Time> for Stamps {
    fn from(now: Time) -> Stamps {
        Stamps { times: now.utc..=now.utc, boot: now.boot }
    }
}

/// Keep one for each meter, and ask it once for each message.
#[derive(Clone, Debug, Default)]
pub struct MeterClock {
    last: Option<Millis>,
    is_doubted: bool,
}

impl MeterClock {
    pub fn is_frozen_at(&self, time: Millis) -> bool {
        self.last == Some(time)
    }

    /// The time and flags for a message that `claims` a time, if it does, and was `received` by the wall clock.
    pub fn stamp(&mut self, claims: Option<Millis>, received: Millis) -> (Millis, Flags) {
        let Some(time) = claims else { return (received, Flags::empty()) };
        let is_frozen = self.last.replace(time) == Some(time);
        // A clock on the edge of the tolerance must not make times leap to and fro.
        let tolerance = if self.is_doubted { TOLERANCE / 2 } else { TOLERANCE };
        self.is_doubted = is_frozen || time.abs_diff(received) > tolerance.unsigned_abs();
        if self.is_doubted { (received, Flags::RESTAMPED) } else { (time, Flags::empty()) }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{DAY, HOUR, SECOND};

    use super::*;

    const NOW: Millis = 20_000 * DAY;

    /// For messages a second apart: how far each claim is ahead, and whether it is believed.
    fn believed<const N: usize>(leads: [Millis; N]) -> [bool; N] {
        let (mut clock, mut received) = (MeterClock::default(), NOW);
        leads.map(|lead| {
            received += SECOND;
            let stamp = clock.stamp(Some(received + lead), received);
            assert!([(received + lead, Flags::empty()), (received, Flags::RESTAMPED)].contains(&stamp));
            stamp.1.is_empty()
        })
    }

    #[test]
    fn a_message_with_no_time_gets_ours_and_no_flag() {
        assert_eq!(MeterClock::default().stamp(None, NOW), (NOW, Flags::empty()));
    }

    #[test]
    fn a_wrong_clock_is_replaced_until_it_is_set() {
        assert_eq!(believed([-NOW, HOUR, -HOUR, 40 * SECOND]), [false, false, false, true]);
    }

    #[test]
    fn a_frozen_clock_is_replaced_even_while_it_is_nearly_right() {
        assert_eq!(believed([0, -SECOND, -2 * SECOND, 0]), [true, false, false, true]);
    }

    #[test]
    fn a_clock_on_the_edge_is_given_up_once() {
        assert_eq!(
            believed([TOLERANCE, TOLERANCE + 1, TOLERANCE, TOLERANCE - 1]),
            [true, false, false, false]
        );
    }
}
