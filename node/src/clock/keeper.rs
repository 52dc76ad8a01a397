//! The time on a device whose clock may be wrong. It reads no clock itself.
//!
//! All that it has to know is when the device was booted: the kernel counts the rest, and never jumps.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis};

/// Clocks that differ by no more than this agree. It is far more than a trip to the aggregator takes.
pub const TOLERANCE: Millis = MINUTE;
/// The same for a meter's. Less than the shortest silence, so that the change from one clock to the other is none.
pub const METER_TOLERANCE: Millis = 5 * MINUTE;
/// From 2026, before which there was no wattmesh, to 2076.
pub const PLAUSIBLE: Range<Millis> = 20_454 * DAY..38_716 * DAY;

/// What the time rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The device's clock cannot be right, so the time goes on from the last that was known.
    Guess,
    /// Nothing speaks for the device's clock or against it.
    Device,
    Meter,
    Aggregator,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time {
    pub utc: Millis,
    /// What the device's own clock shows, which dates its files.
    pub device: Millis,
    /// When the device was booted, by `utc`. It moves only when that is set.
    pub boot: Millis,
    pub basis: Basis,
}

/// The kernel's two clocks at one instant.
#[derive(Clone, Copy)]
pub struct Dials {
    pub device: Millis,
    pub since_boot: Millis,
}

impl Dials {
    pub fn believed(self) -> Time {
        Time { utc: self.device, device: self.device, boot: self.boot(), basis: Basis::Device }
    }

    fn boot(self) -> Millis {
        self.device - self.since_boot
    }
}

/// What outlives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub last: Millis,
    /// A meter whose clock was right, and when that was last seen.
    witness: Option<(Arc<str>, Millis)>,
}

pub struct Keeper {
    boot: Millis,
    /// By the device's clock, when that was last read. The same as `boot` while it is believed.
    device_boot: Millis,
    basis: Basis,
    /// The stored time may be the wrong one, so a guess does not outrank a plausible clock for ever.
    guess_until: Millis,
    witness: Option<(Arc<str>, Millis)>,
    /// A meter has agreed with the device since the start. Until then the meter may be the one that is wrong.
    is_confirmed: bool,
}

impl Keeper {
    pub fn new(Kept { last, witness }: Kept, now: Dials) -> Keeper {
        // A device with no battery goes on from a time that it saved, perhaps an hour before its power was cut.
        let is_wrong = !PLAUSIBLE.contains(&now.device) || (TOLERANCE..DAY).contains(&(last - now.device));
        let (time, basis) =
            if is_wrong { (last.max(PLAUSIBLE.start), Basis::Guess) } else { (now.device, Basis::Device) };
        let guess_until = now.since_boot + DAY;
        Keeper {
            boot: time - now.since_boot,
            device_boot: now.boot(),
            basis,
            guess_until,
            witness,
            is_confirmed: false,
        }
    }

    pub fn kept(&mut self, now: Dials) -> Kept {
        Kept { last: self.read(now).utc, witness: self.witness.clone() }
    }

    pub fn read(&mut self, now: Dials) -> Time {
        let before = std::mem::replace(&mut self.device_boot, now.boot());
        let (has_jumped, is_plausible) =
            ((now.boot() - before).abs() > TOLERANCE, PLAUSIBLE.contains(&now.device));
        // Half, so that a clock on the edge does not make the time leap to and fro.
        let agrees = (self.boot == before && !has_jumped) || (now.boot() - self.boot).abs() <= TOLERANCE / 2;
        if self.basis == Basis::Meter && !self.is_confirmed && has_jumped && is_plausible {
            (self.basis, self.witness) = (Basis::Device, None);
        }
        let is_believed = match self.basis {
            // Most often, a jump is the network's time arriving.
            Basis::Device => is_plausible,
            Basis::Guess => is_plausible && (agrees || has_jumped || now.since_boot > self.guess_until),
            Basis::Meter | Basis::Aggregator => agrees,
        };
        if is_believed {
            self.boot = now.boot();
        }
        if matches!(self.basis, Basis::Device | Basis::Guess) {
            self.basis = if is_believed { Basis::Device } else { Basis::Guess };
        }
        Time { utc: self.boot + now.since_boot, boot: self.boot, basis: self.basis, ..now.believed() }
    }

    pub fn hear(&mut self, time: Millis, now: Dials) {
        if time.abs_diff(self.read(now).utc) > TOLERANCE.unsigned_abs() {
            self.boot = time - now.since_boot;
        }
        self.basis = Basis::Aggregator;
    }

    pub fn witness(&mut self, meter: &str, time: Millis, now: Dials) {
        let Time { utc, device, basis, .. } = self.read(now);
        let agrees = |other: Millis| time.abs_diff(other) <= METER_TOLERANCE.unsigned_abs();
        let is_known = self.witness.as_ref().is_some_and(|(known, _)| **known == *meter);
        // A meter that is reset goes back.
        let could_be =
            PLAUSIBLE.contains(&time) && self.witness.as_ref().is_none_or(|(_, seen)| time >= *seen);
        let outranks = match basis {
            Basis::Guess => could_be,
            // No mistake about its zone puts a meter a day ahead.
            Basis::Device => could_be && (is_known || time > utc + DAY),
            // The kernel's count drifts, with nothing to set it.
            Basis::Meter => is_known && utc != device && agrees(utc) && (time - utc).abs() > TOLERANCE,
            Basis::Aggregator => false,
        };
        if basis != Basis::Aggregator && agrees(device) && PLAUSIBLE.contains(&device) {
            (self.boot, self.basis) = (now.boot(), Basis::Meter);
            self.is_confirmed |= basis != Basis::Guess;
        } else if outranks {
            (self.boot, self.basis) = (time - now.since_boot, Basis::Meter);
        }
        let is_right = agrees(self.boot + now.since_boot);
        match &mut self.witness {
            Some((_, seen)) if is_known && is_right => *seen = time,
            Some(_) if is_known => self.witness = None,
            Some((_, seen)) if time.abs_diff(*seen) < HOUR.unsigned_abs() => {}
            _ if is_right => self.witness = Some((meter.into(), time)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::SECOND;

    use super::*;

    const NOW: Millis = PLAUSIBLE.start + 400 * DAY;
    const YEAR: Millis = 365 * DAY;

    /// So many seconds after `NOW`, on a device whose clock is off by `error`.
    fn at(second: i64, error: Millis) -> Dials {
        Dials { device: NOW + second * SECOND + error, since_boot: (50 + second) * SECOND }
    }

    /// How far off it is, and on what basis.
    fn error(keeper: &mut Keeper, now: Dials) -> (Millis, Basis) {
        let time = keeper.read(now);
        (time.boot - at(0, 0).boot(), time.basis)
    }

    fn stopped(ago: Millis, witness: Option<&str>) -> Kept {
        Kept { last: NOW - ago, witness: witness.map(|meter| (meter.into(), NOW - ago)) }
    }

    #[test]
    fn a_clock_that_cannot_be_right_gives_way_to_the_stored_time_until_it_is_set() {
        for wrong in [-NOW, -2 * HOUR, 80 * YEAR] {
            let mut keeper = Keeper::new(stopped(HOUR, None), at(0, wrong));
            assert_eq!(error(&mut keeper, at(9, wrong)), (-HOUR, Basis::Guess));
            assert_eq!(error(&mut keeper, at(10, 0)), (0, Basis::Device));
            assert_eq!(error(&mut keeper, at(11, -NOW)), (0, Basis::Guess));
        }
    }

    #[test]
    fn a_stored_time_in_the_future_does_not_hold_the_device_there() {
        assert_eq!(error(&mut Keeper::new(stopped(-YEAR, None), at(0, 0)), at(1, 0)), (0, Basis::Device));
        let mut keeper = Keeper::new(stopped(-HOUR, None), at(0, 0));
        assert_eq!(error(&mut keeper, at(1, 0)), (HOUR, Basis::Guess));
        assert_eq!(error(&mut keeper, at(90_000, 0)), (0, Basis::Device));
    }

    #[test]
    fn the_aggregators_time_holds_through_any_jump_and_any_meter() {
        let mut random = fastrand::Rng::with_seed(12);
        let mut keeper = Keeper::new(Kept::default(), at(0, YEAR));
        keeper.hear(NOW, at(0, YEAR));
        for second in 1..1000 {
            let wrong = [0, -NOW, HOUR, -HOUR, 80 * YEAR][random.usize(..5)];
            keeper.witness("flat", NOW + random.i64(-YEAR..YEAR), at(second, wrong));
            assert_eq!(error(&mut keeper, at(second, wrong)), (0, Basis::Aggregator));
        }
    }

    #[test]
    fn a_clock_that_is_nearly_right_is_left_alone() {
        let mut keeper = Keeper::new(Kept::default(), at(0, 50 * SECOND));
        keeper.hear(NOW, at(0, 50 * SECOND));
        assert_eq!(error(&mut keeper, at(1, 51 * SECOND)), (51 * SECOND, Basis::Aggregator));
    }

    #[test]
    fn a_meter_outranks_the_device_only_with_cause() {
        // The meter that was known, the errors of the device and of the meter, and whose is taken.
        let cases = [
            (None, -NOW, 0, 0),
            (None, -9 * DAY, 0, 0),
            (Some("flat"), -HOUR / 2, 0, 0),
            (Some("flat"), YEAR, 0, 0),
            (Some("shop"), 0, HOUR, 0),
            (None, 0, -9 * DAY, 0),
            (Some("flat"), 0, -9 * DAY, 0),
            (Some("flat"), 0, 80 * YEAR, 0),
            (None, HOUR, 0, HOUR),
        ];
        for (known, device, meter, taken) in cases {
            let mut keeper = Keeper::new(stopped(HOUR, known), at(0, device));
            keeper.witness("flat", NOW + meter, at(0, device));
            assert_eq!(error(&mut keeper, at(1, device)).0, taken, "{known:?} {device} {meter}");
        }
    }

    #[test]
    fn a_wrong_meter_that_outranked_a_guess_gives_way_when_the_clock_is_set_and_stays_down() {
        let mut keeper = Keeper::new(stopped(HOUR, None), at(0, -2 * HOUR));
        for (second, device, taken) in [(0, -2 * HOUR, HOUR), (1, 0, 0), (2, 0, 0)] {
            keeper.witness("flat", NOW + second * SECOND + HOUR, at(second, device));
            assert_eq!(error(&mut keeper, at(second, device)).0, taken);
        }
        let mut keeper = Keeper::new(keeper.kept(at(3, 0)), at(4, 0));
        keeper.witness("flat", NOW + 4 * SECOND + HOUR, at(4, 0));
        assert_eq!(error(&mut keeper, at(5, 0)), (0, Basis::Device));
    }

    #[test]
    fn once_the_two_have_agreed_the_one_that_jumps_is_wrong() {
        let mut keeper = Keeper::new(Kept::default(), at(0, 0));
        for (second, device, meter) in [(0, 0, 0), (1, YEAR, 0), (2, 0, 0), (3, 0, YEAR), (4, -HOUR, 0)] {
            keeper.witness("flat", NOW + second * SECOND + meter, at(second, device));
            assert_eq!(error(&mut keeper, at(second, device)), (0, Basis::Meter));
        }
    }
}
