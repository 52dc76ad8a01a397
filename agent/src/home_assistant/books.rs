//! What each meter has to show: its power, and totals that never go back. No I/O, no clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_analytics::units::{per_kilowatt, per_kilowatt_hour};
use wattmesh_analytics::{Integral, Odometer};
use wattmesh_monitor::Step;
use wattmesh_protocol::{DAY, Flags, HOUR, MINUTE, Millis, Run, Series, SeriesKind};

pub const MAX_METERS: usize = 1000;
/// For each meter.
pub const MAX_CHANNELS: usize = 32;
/// A meter that has shown no counter in this much of its power has none.
const COUNTER_WITHIN: Millis = 2 * MINUTE;
/// Zigbee2MQTT gives up on a sleeping device after as long.
const ON_CHANGE_HOLDS: Millis = 25 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Quantity {
    Power,
    Energy,
    Gas,
    Water,
}

impl Quantity {
    /// With how many of the series' unit make a kW, a kWh or a m³.
    fn of(series: &Series) -> Option<(Quantity, f64)> {
        let volume = [("gas", Quantity::Gas), ("water", Quantity::Water)];
        let volume = || Some(volume.into_iter().find(|(name, _)| series.channel.contains(name))?.1);
        let (quantity, per) = match &*series.unit {
            "m³" | "m3" => (volume()?, 1.0),
            "L" | "l" => (volume()?, 1e3),
            unit => (per_kilowatt(unit).map(|per| (Quantity::Power, per)))
                .or(per_kilowatt_hour(unit).map(|per| (Quantity::Energy, per)))?,
        };
        // Today's energy would only repeat the total.
        let is_fit = (quantity == Quantity::Power) == (series.kind == SeriesKind::Gauge)
            && !series.channel.starts_with("energy_today");
        is_fit.then_some((quantity, per))
    }
}

/// Which of a channel's figures an entity shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Own,
    /// The energy of a power's positive values, and of its negative ones.
    Drawn,
    Fed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Figure {
    pub channel: Arc<str>,
    pub quantity: Quantity,
    pub part: Part,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Books {
    pub meters: BTreeMap<Arc<str>, Meter>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Meter {
    channels: BTreeMap<(Arc<str>, Quantity), Channel>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Channel {
    odometer: Odometer,
    integral: Integral,
    /// The figures of the readings that are in the spool, which a restart will reach again.
    total: Option<f64>,
    drawn: Option<f64>,
    fed: Option<f64>,
    newest: Option<(Millis, f64)>,
    /// The last two, of which at most one is likely to be an outage.
    gaps: [Millis; 2],
    on_change: bool,
    /// How far the agent's clock has been set back. Totals take only times that rise, so it is added to each.
    lead: Millis,
    /// When its last reading arrived, if that was since the start.
    #[serde(skip)]
    heard: Option<Millis>,
}

impl Books {
    /// Readings that were `heard` at no time are replayed. Returns `false` if there is no room for their series.
    pub fn read(&mut self, series: &Series, run: Run<'_>, heard: Option<Millis>, wall: Millis) -> bool {
        let Some((quantity, per)) = Quantity::of(series) else { return true };
        if self.meters.len() >= MAX_METERS && !self.meters.contains_key(&series.meter) {
            return false;
        }
        let channels = &mut self.meters.entry(series.meter.clone()).or_default().channels;
        let key = (series.channel.clone(), quantity);
        if channels.len() >= MAX_CHANNELS && !channels.contains_key(&key) {
            return false;
        }
        let channel = channels.entry(key).or_default();
        channel.on_change = series.reports_on_change();
        for (time, value, flags) in run.iter() {
            // All that follows a stray time in the future would be too old to count.
            if flags.contains(Flags::OUT_OF_RANGE) || !value.is_finite() || time > wall + DAY {
                continue;
            }
            let (time, value) = (time + channel.lead, value / per);
            match quantity {
                Quantity::Power => channel.integral.read(time, value, channel.on_change),
                _ => channel.odometer.read(series.kind, time, value),
            }
            let last = channel.newest.map_or(time, |(last, _)| last);
            if time > last {
                channel.gaps = [channel.gaps[1], time - last];
            }
            if time >= last {
                (channel.newest, channel.heard) = (Some((time, value)), heard);
            }
        }
        true
    }

    pub fn step(&mut self, step: Step) {
        for channel in self.meters.values_mut().flat_map(|meter| meter.channels.values_mut()) {
            if channel.newest.is_some_and(|(newest, _)| step.strands(newest - channel.lead)) {
                channel.lead += step.from - step.to;
            }
        }
    }

    /// All that was read is in the spool.
    pub fn settle(&mut self) {
        for meter in self.meters.values_mut() {
            let has_counter = meter.has_counter();
            for channel in meter.channels.values_mut() {
                let Integral { span, drawn, fed, .. } = channel.integral;
                channel.total = channel.odometer.total();
                if span >= COUNTER_WITHIN && !has_counter {
                    (channel.drawn, channel.fed) = (Some(drawn), Some(fed).filter(|fed| *fed > 0.0));
                }
            }
        }
    }
}

impl Channel {
    fn is_fresh(&self, now: Millis, patience: Millis) -> bool {
        let usual = if self.on_change { ON_CHANGE_HOLDS } else { 3 * self.gaps[0].min(self.gaps[1]) };
        self.heard.is_some_and(|heard| now - heard <= patience.max(usual))
    }
}

impl Meter {
    fn has_counter(&self) -> bool {
        self.channels.keys().any(|(_, quantity)| *quantity == Quantity::Energy)
    }

    /// It is known to be offline, so nothing that it said still holds.
    pub fn interrupt(&mut self) {
        for channel in self.channels.values_mut() {
            channel.integral.interrupt();
            channel.heard = None;
        }
    }

    pub fn is_fresh(&self, now: Millis, patience: Millis) -> bool {
        self.channels.values().any(|channel| channel.is_fresh(now, patience))
    }

    /// All that it has ever shown, and whether it still does. A power is in W, and `None` once it is stale.
    pub fn figures(&self, now: Millis, patience: Millis) -> Vec<(Figure, Option<f64>, bool)> {
        let (mut figures, integrates) = (Vec::new(), !self.has_counter());
        for ((name, quantity), channel) in &self.channels {
            let figure = |part| Figure { channel: name.clone(), quantity: *quantity, part };
            if *quantity == Quantity::Power {
                let fresh = channel.newest.filter(|_| channel.is_fresh(now, patience));
                figures.push((figure(Part::Own), fresh.map(|(_, kilowatts)| kilowatts * 1000.0), true));
            }
            let totals = [(Part::Own, channel.total), (Part::Drawn, channel.drawn), (Part::Fed, channel.fed)];
            let known = totals.into_iter().filter(|(_, total)| total.is_some());
            figures.extend(known.map(|(part, total)| (figure(part), total, part == Part::Own || integrates)));
        }
        figures
    }
}
