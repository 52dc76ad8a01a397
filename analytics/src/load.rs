//! What a whole fleet draws, in five-minute slots of event time, for its last week of readings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{DAY, Flags, HOUR, MINUTE, Millis, Run, Series, SeriesKind};

use crate::cleaning::{Odometer, longest_hold};
use crate::detect::{is_export, is_of_tariff};
use crate::units::{per_kilowatt, per_kilowatt_hour};

pub const SLOT: Millis = 5 * MINUTE;
const SLOTS: i64 = 2048;
/// The newest slots may still wait for meters that report once an hour.
const UNSETTLED: i64 = 15;

/// A ring in which a slot gives way to the one a week later.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load(Vec<Slot>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Slot {
    number: i64,
    /// In kW times milliseconds.
    energy: f64,
    /// The time for which a series counted, summed over them.
    covered: Millis,
}

/// The fleet's mean in the slot from `start`, and how many series that is the sum of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub start: Millis,
    pub kilowatts: f64,
    pub series: f64,
}

impl Load {
    #[inline]
    fn add(&mut self, new: Slot) {
        if new.covered == 0 {
            return;
        }
        if self.0.is_empty() {
            self.0 = vec![Slot { number: i64::MIN, ..Slot::default() }; SLOTS as usize];
        }
        let slot = &mut self.0[new.number.rem_euclid(SLOTS) as usize];
        if slot.number < new.number {
            *slot = new;
        } else if slot.number == new.number {
            slot.energy += new.energy;
            slot.covered += new.covered;
        }
    }

    pub fn join(&mut self, other: &Load) {
        other.0.iter().for_each(|&slot| self.add(slot));
    }

    /// Oldest first. It ends with the last slot that nine in ten of the series have reported.
    pub fn levels(&self) -> Vec<Level> {
        let filled = self.0.iter().filter(|slot| slot.covered > 0);
        let slots: BTreeMap<_, _> = filled.map(|slot| (slot.number, slot)).collect();
        let Some(&newest) = slots.keys().next_back() else { return Vec::new() };
        let mut recent = slots.range(newest - UNSETTLED..).map(|(_, slot)| slot);
        let fullest = recent.clone().map(|slot| slot.covered).max().unwrap_or_default();
        let last = recent.rfind(|slot| 10 * slot.covered >= 9 * fullest).map_or(newest, |slot| slot.number);
        let level = |(number, slot): (&i64, &&Slot)| Level {
            start: number * SLOT,
            kilowatts: slot.energy / SLOT as f64,
            series: slot.covered as f64 / SLOT as f64,
        };
        slots.range(newest - SLOTS + 1..=last).map(level).collect()
    }
}

/// Sums within one slot at a time, so that most readings never touch the ring.
struct Pen<'a> {
    load: &'a mut Load,
    slot: Slot,
}

impl Pen<'_> {
    #[inline]
    fn end(&self) -> Millis {
        (self.slot.number + 1) * SLOT
    }

    #[inline]
    fn extend(&mut self, energy: f64, length: Millis) {
        self.slot.energy += energy;
        self.slot.covered += length;
    }

    #[inline]
    fn hold(&mut self, mut from: Millis, to: Millis, kilowatts: f64) {
        from = from.max(to - SLOTS * SLOT);
        while from < to {
            if !(self.end() - SLOT..self.end()).contains(&from) {
                let next = Slot { number: from.div_euclid(SLOT), ..Slot::default() };
                self.load.add(std::mem::replace(&mut self.slot, next));
            }
            let length = to.min(self.end()) - from;
            self.extend(kilowatts * length as f64, length);
            from += length;
        }
    }
}

/// How well a channel tells its meter's whole load. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Fitness {
    Power,
    Energy,
    /// All of a meter's tariffs count together.
    Tariff,
    Other,
}

/// One series' share of the load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draw {
    fitness: Fitness,
    /// From its unit to kW or kWh.
    factor: f64,
    /// What came before is counted already, by this series or one that it replaced.
    reached: Millis,
    /// The power at that time, or NaN.
    held: f64,
    gap: Millis,
    /// For energy.
    odometer: Option<Box<Odometer>>,
}

impl Draw {
    /// `None` unless it tells of electricity that is used.
    pub fn of(series: &Series) -> Option<Draw> {
        let (channel, is_power) = (series.channel.to_lowercase(), series.kind == SeriesKind::Gauge);
        let per = if is_power { per_kilowatt(&series.unit) } else { per_kilowatt_hour(&series.unit) }?;
        let is_aside = ["gas", "today", "demand"].iter().any(|word| channel.contains(word))
            || matches!(&*series.unit, "MJ" | "GJ")
            || series.label(Series::DERIVED_FROM).is_some()
            || is_export(series);
        let fitness = match &*channel {
            _ if is_aside => return None,
            "power" => Fitness::Power,
            "energy" => Fitness::Energy,
            _ if !is_power && is_of_tariff(&channel) => Fitness::Tariff,
            _ => Fitness::Other,
        };
        let (reached, odometer) = (Millis::MIN / 2, (!is_power).then(Box::default));
        Some(Draw { fitness, factor: per.recip(), reached, held: f64::NAN, gap: 0, odometer })
    }

    /// Weighs a new channel against one of the same meter, so that the meter counts once.
    pub fn compete(new: &mut Option<Draw>, old: &mut Option<Draw>) {
        let Some((challenger, holder)) = new.as_mut().zip(old.as_ref()) else { return };
        if challenger.fitness < holder.fitness {
            challenger.reached = challenger.reached.max(holder.reached);
            *old = None;
        } else if [challenger.fitness, holder.fitness] != [Fitness::Tariff; 2] {
            *new = None;
        }
    }

    /// Readings that are no newer than the last, or are dated past `horizon`, change nothing.
    pub fn count(&mut self, series: &Series, run: Run<'_>, horizon: Millis, load: &mut Load) {
        let Draw { factor, mut reached, mut held, mut gap, .. } = *self;
        let mut pen = Pen { load, slot: Slot { number: Millis::MIN / SLOT, ..Slot::default() } };
        let readings = run.iter().filter(|&(time, value, flags)| {
            time <= horizon && value.is_finite() && !flags.contains(Flags::OUT_OF_RANGE)
        });
        if let Some(odometer) = &mut self.odometer {
            for (time, value, _) in readings {
                // Once a slot is enough for a register.
                let is_early = odometer.is_register(series.kind) && time < reached + SLOT;
                if time <= reached || is_early {
                    continue;
                }
                let before = odometer.total();
                odometer.read(series.kind, time, value * factor);
                // A register tells of the time since its last reading, and an amount of the interval that it starts.
                let since = time - reached;
                let (from, length) =
                    if odometer.is_register(series.kind) { (reached, since) } else { (time, since.min(gap)) };
                if let Some((before, after)) = before.zip(odometer.total()).filter(|_| length <= 2 * DAY) {
                    pen.hold(from, from + length, (after - before) * HOUR as f64 / length as f64);
                }
                (reached, gap) = (time, since);
            }
        } else {
            let on_change = series.reports_on_change();
            // Most readings keep to their step and stay in their slot, and those need only be summed.
            let (mut steady_from, mut steady_until, mut sum) = (reached, Millis::MIN, 0.0);
            for (time, value, _) in readings {
                let since = time - reached;
                if since == gap && time <= steady_until {
                    sum += held;
                } else if since > 0 {
                    pen.extend(std::mem::take(&mut sum) * gap as f64, reached - steady_from);
                    let is_held = since <= longest_hold(gap, on_change) && !held.is_nan();
                    if is_held {
                        pen.hold(reached, time, held);
                    }
                    gap = if held.is_nan() { 0 } else { since };
                    (steady_from, steady_until) = (time, if is_held { pen.end() } else { Millis::MIN });
                } else {
                    continue;
                }
                (reached, held) = (time, value * factor);
            }
            pen.extend(sum * gap as f64, reached - steady_from);
        }
        pen.load.add(pen.slot);
        (self.reached, self.held, self.gap) = (reached, held, gap);
    }
}

#[cfg(test)]
mod tests {
    use SeriesKind::{Amount, Counter, Gauge};
    use wattmesh_protocol::SeriesId;

    use super::*;

    fn count(load: &mut Load, draw: &mut Draw, series: &Series, readings: &[(Millis, f64)]) {
        let (times, values): (Vec<_>, Vec<_>) = readings.iter().copied().unzip();
        let flags = &vec![Flags::empty(); times.len()];
        let run = Run { series: SeriesId(0), times: &times, values: &values, flags, weights: &[] };
        draw.count(series, run, 100 * DAY, load);
    }

    fn load_of(series: Series, readings: impl Iterator<Item = (Millis, f64)>) -> Load {
        let (mut load, mut draw) = (Load::default(), Draw::of(&series).unwrap());
        readings.collect::<Vec<_>>().chunks(7).for_each(|part| count(&mut load, &mut draw, &series, part));
        load
    }

    fn every(step: Millis, hours: i64) -> impl Iterator<Item = Millis> + Clone {
        (0..=hours * HOUR).step_by(step as usize)
    }

    fn at(load: &Load, time: Millis) -> Option<f64> {
        let level = load.levels().into_iter().find(|level| level.start == time)?;
        Some((level.kilowatts * 1e6).round() / 1e6)
    }

    #[test]
    fn power_registers_and_amounts_add_up_in_kilowatts() {
        let register = |time| (time, 5000.0 + 2.0 * time as f64 / HOUR as f64);
        let amount = |time| (time, if time == 8 * HOUR { 3.0 } else { 0.5 });
        let mut load = load_of(Series::new("a", "power", "W", Gauge), every(7000, 10).map(|at| (at, 500.0)));
        load.join(&load_of(Series::new("b", "energy", "kWh", Counter), every(MINUTE, 10).map(register)));
        load.join(&load_of(Series::new("c", "energy", "kWh", Amount), every(HOUR / 2, 10).map(amount)));
        load.join(&load_of(Series::new("d", "energy", "kWh", Amount), every(HOUR / 4, 10).map(register)));
        assert_eq!([7, 8].map(|hour| at(&load, hour * HOUR)), [Some(5.5), Some(10.5)]);
        assert!(load.levels().iter().all(|level| level.kilowatts < 11.0));
    }

    #[test]
    fn repeats_outages_and_times_in_the_future_count_for_nothing() {
        let times = every(MINUTE, 1).chain([200 * DAY]).chain(every(MINUTE, 9));
        let readings = times.filter(|time| !(2 * HOUR..4 * HOUR).contains(time)).map(|time| (time, 1.0));
        let load = load_of(Series::new("a", "power", "kW", Gauge), readings);
        assert_eq!([0, 3, 5].map(|hour| at(&load, hour * HOUR)), [Some(1.0), None, Some(1.0)]);
    }

    #[test]
    fn it_keeps_a_week_and_waits_a_while_for_slower_meters() {
        let flat = |end: Millis| {
            let times = (0..=end).step_by(SLOT as usize);
            load_of(Series::new("a", "power", "kW", Gauge), times.map(|time| (time, 1.0)))
        };
        let mut load = flat(30 * DAY);
        load.join(&flat(30 * DAY - HOUR));
        load.join(&flat(DAY));
        let levels = load.levels();
        assert!((7 * 288..=SLOTS as usize).contains(&levels.len()));
        assert!(levels.iter().all(|level| (level.kilowatts, level.series) == (2.0, 2.0)));
        assert_eq!(levels[levels.len() - 1].start, 30 * DAY - HOUR - SLOT);
    }

    #[test]
    fn a_meter_counts_once() {
        let counted = |channels: &[&'static str]| -> Vec<&str> {
            let mut draws: Vec<Option<Draw>> = Vec::new();
            for channel in channels {
                let (unit, kind) = if channel.contains("power") { ("kW", Gauge) } else { ("kWh", Counter) };
                let mut new = Draw::of(&Series::new("a", channel, unit, kind));
                draws.iter_mut().for_each(|old| Draw::compete(&mut new, old));
                draws.push(new);
            }
            channels.iter().zip(draws).filter_map(|(channel, draw)| draw.map(|_| *channel)).collect()
        };
        assert_eq!(counted(&["energy_t1", "energy_t2", "power_l1", "power", "energy"]), ["power"]);
        assert_eq!(counted(&["energy_t1", "energy_export_t1", "energy_t2"]), ["energy_t1", "energy_t2"]);
        assert_eq!(counted(&["power_export", "E1", "E2"]), ["E1"]);
    }
}
