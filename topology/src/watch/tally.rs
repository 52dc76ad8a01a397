//! What a partition tells home of each meter: its energy by the hour, and when it read nothing.
//!
//! It brings powers, registers and amounts of any unit and interval to one form, so that they can be added up.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::Odometer;
use wattmesh_protocol::{Catalog, Columns, DAY, Flags, HOUR, MINUTE, Millis, Series, SeriesId, SeriesKind};

/// Less than this, in kW, is nothing.
const NOTHING: f64 = 0.001;
/// A power or a register that is missing for no longer has no hole.
const SHORT_GAP: Millis = 15 * MINUTE;
const UNFIT: Flags = Flags::REPEATED
    .union(Flags::LATE)
    .union(Flags::OUT_OF_RANGE)
    .union(Flags::SUSPECT)
    .union(Flags::ESTIMATED);

/// Of one series in one delivery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub(super) meter: Arc<str>,
    pub(super) channel: Arc<str>,
    pub(super) is_export: bool,
    pub(super) newest: Millis,
    /// The shortest time in which it can show that it used nothing.
    pub(super) grain: Millis,
    pub(super) entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Entry {
    /// Its first reading.
    Start(Millis),
    /// An hour since 1970 that has no hole, and its kWh.
    Hour(i64, f32),
    Zero(Millis),
    Back(Millis),
    Hole(Millis, Millis),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tallies {
    /// By series.
    tallies: Vec<Option<Box<Tally>>>,
    /// The best series so far for a meter's import or export, with its rank.
    chosen: HashMap<(Arc<str>, bool), (u8, SeriesId)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Tally {
    is_export: bool,
    /// To kW or kWh.
    scale: f64,
    /// `None` for a power.
    odometer: Option<Odometer>,
    last: Option<(Millis, f64)>,
    step: Millis,
    last_gap: Millis,
    /// The hour that is being summed, how much of it is covered, and its kWh.
    hour: (i64, Millis, f64),
    /// Since when it has used nothing, and whether home knows.
    zero: Option<(Millis, bool)>,
}

/// A rank, of which the lowest is best, and a tally, if the series may be all that its meter draws or feeds in.
fn appraise(series: &Series) -> Option<(u8, Tally)> {
    let (name, is_export) = match &*series.channel {
        "B1" => ("energy", true),
        "E1" => ("energy", false),
        name => name.strip_suffix("_export").map_or((name, false), |name| (name, true)),
    };
    let (prefix, is_energy) = match series.unit.strip_suffix("Wh") {
        Some(prefix) => (prefix, true),
        None if series.unit.is_empty() => ("k", series.kind != SeriesKind::Gauge),
        None => (series.unit.strip_suffix('W')?, false),
    };
    let (_, scale) = [("", 1e-3), ("k", 1.0), ("M", 1e3)].into_iter().find(|(known, _)| *known == prefix)?;
    let rank = match name {
        "energy" | "power" => u8::from(!is_energy),
        "value" => 2,
        // One phase, one tariff and the like, which have names of this form.
        _ if series.unit.is_empty() || name.contains("power_") || name.contains("energy_") => return None,
        _ => 3,
    };
    let is_whole = !series.thinned && series.label(Series::DERIVED_FROM).is_none();
    is_whole.then(|| {
        (rank, Tally { is_export, scale, odometer: is_energy.then(Odometer::default), ..Tally::default() })
    })
}

impl Tallies {
    /// Takes readings that a pipeline has flagged, always with the same catalog.
    pub fn read(&mut self, catalog: &Catalog, columns: &Columns) -> Vec<Account> {
        for (id, series) in catalog.iter().skip(self.tallies.len()) {
            self.tallies.push(None);
            let Some((rank, tally)) = appraise(series) else { continue };
            let best = self.chosen.entry((series.meter.clone(), tally.is_export)).or_insert((u8::MAX, id));
            if rank < best.0 {
                self.tallies[std::mem::replace(best, (rank, id)).1.index()] = None;
                self.tallies[id.index()] = Some(tally.into());
            }
        }
        let accounts = columns.runs().filter_map(|run| {
            let (series, tally) = (&catalog[run.series], self.tallies[run.series.index()].as_mut()?);
            let mut entries = Vec::new();
            let fit = run.iter().filter(|(_, value, flags)| value.is_finite() && !flags.intersects(UNFIT));
            fit.for_each(|(time, value, _)| tally.read(series, time, value * tally.scale, &mut entries));
            let (meter, channel, newest) = (series.meter.clone(), series.channel.clone(), tally.last?.0);
            let account =
                Account { meter, channel, is_export: tally.is_export, newest, grain: tally.grain(), entries };
            (!series.thinned).then_some(account)
        });
        accounts.collect()
    }
}

impl Tally {
    /// A register stands still until its last digit turns.
    fn grain(&self) -> Millis {
        self.step.max(if self.odometer.is_some() { SHORT_GAP } else { MINUTE })
    }

    fn read(&mut self, series: &Series, time: Millis, value: f64, entries: &mut Vec<Entry>) {
        if self.last.is_some_and(|(last, _)| time <= last) {
            // Its timeline has gone back.
            self.odometer.iter_mut().for_each(|odometer| *odometer = Odometer::default());
            self.last = None;
        }
        let rise = self.odometer.as_mut().map(|odometer| {
            let before = odometer.total();
            odometer.read(series.kind, time, value);
            (
                odometer.total().zip(before).map(|(after, before)| after - before),
                odometer.is_register(series.kind),
            )
        });
        let Some((since, held)) = self.last.replace((time, value)) else {
            return entries.push(Entry::Start(time));
        };
        let (gap, is_amount) = (time - since, matches!(rise, Some((_, false))));
        let longest = if series.reports_on_change() { DAY } else { SHORT_GAP };
        let is_regular = 2 * gap <= 3 * self.step || gap == self.last_gap || (!is_amount && gap <= longest);
        self.last_gap = gap;
        if is_regular && gap <= DAY {
            self.step = gap;
        } else {
            self.end_zero(since, entries);
            entries.push(Entry::Hole(since, time));
        }
        let hours = gap as f64 / HOUR as f64;
        // A power holds until the next, and an amount is timed by its interval's start.
        let (used, is_zero, changed) = match rise {
            None => (Some(held * hours), value.abs() < NOTHING, time),
            Some((rise, false)) => (rise.map(|_| held), value == 0.0, time),
            Some((_, true)) if value < held => (Some(value - held), false, since),
            Some((rise, true)) => (rise, value == held, since),
        };
        if let Some(used) = used.filter(|_| self.step == gap) {
            self.spread(since, time, used, entries);
        }
        if !is_zero {
            return self.end_zero(changed, entries);
        }
        let (grain, (start, is_told)) = (self.grain(), self.zero.get_or_insert((changed, false)));
        if !*is_told && time - *start + self.step >= grain {
            *is_told = true;
            entries.push(Entry::Zero(*start));
        }
    }

    fn end_zero(&mut self, time: Millis, entries: &mut Vec<Entry>) {
        entries.extend(self.zero.take().filter(|(_, is_told)| *is_told).map(|_| Entry::Back(time)));
    }

    fn spread(&mut self, mut from: Millis, to: Millis, used: f64, entries: &mut Vec<Entry>) {
        let rate = used / (to - from) as f64;
        while from < to {
            let hour = from.div_euclid(HOUR);
            let length = to.min((hour + 1) * HOUR) - from;
            let (_, covered, sum) = if self.hour.0 == hour { self.hour } else { (hour, 0, 0.0) };
            self.hour = (hour, covered + length, sum + rate * length as f64);
            if self.hour.1 == HOUR {
                entries.push(Entry::Hour(hour, self.hour.2 as f32));
            }
            from += length;
        }
    }
}
