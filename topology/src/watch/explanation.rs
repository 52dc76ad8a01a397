//! Whether the grid accounts for a meter's alert, which users then need not hear of.

use wattmesh_protocol::{Alert, AlertKind, DAY, Millis};

use super::area::Area;
use super::climb::TOGETHER;
use super::meter::{Meter, Sign};
use super::outages::Outages;
use super::switching::{SKEW, overdue_since, was_switched_off};
use super::{ALL_HAVE_TOLD, Scene, Site, Watch, meters_of};
use crate::Grids;

/// A dropout is a sign of a cut if it is to this share of what was expected.
const ALMOST_NOTHING: f64 = 0.05;

impl Watch {
    /// Whether an outage or switching accounts for all of the alert so far.
    pub fn is_explained(&mut self, grids: &Grids, alert: &Alert) -> bool {
        let Watch { meters, outages, tracer, newest, .. } = self;
        let (scene, names) = (&mut Scene { grids, meters, tracer }, meters_of(alert));
        let is_explained = |name: &str| {
            Site::of(grids, name, alert.start).is_some()
                && ((is_of_supply(alert.kind) && was_cut_off(scene, outages, alert, name, *newest))
                    || (is_of_load(alert.kind) && had_other_loads(scene, alert, name)))
        };
        !names.is_empty() && names.iter().map(|name| &**name).all(is_explained)
    }
}

/// How long such an alert may lag behind its cause. The slow ones go by a day's lowest hour.
fn grace(kind: AlertKind) -> Millis {
    use AlertKind::*;
    if matches!(kind, UnderReading | Surge | LeftOn | ExportStopped) { 2 * DAY } else { ALL_HAVE_TOLD }
}

/// `newest` is how far the readings of all meters are.
fn was_cut_off(scene: &mut Scene<'_>, outages: &Outages, alert: &Alert, name: &str, newest: Millis) -> bool {
    use AlertKind::{Offline, Silent};
    let (&Alert { kind, start, raised, .. }, meter) = (alert, scene.meters.get(name));
    let own = meter.and_then(Meter::newest).filter(|_| !matches!(kind, Silent | Offline));
    let until = alert.end.or(own).unwrap_or(newest) - grace(kind);
    // One that is raised after the supply is back is of a new loss, however soon that began.
    let until = if kind == Offline { until.max(raised) } else { until };
    // While nobody delivers, only the map's last word tells whether the switching is over.
    let is_timeless = kind == Offline && alert.is_firing() && newest <= start + SKEW;
    let failed = failed_at(alert, meter);
    outages.cover(name, start..raised, failed, until)
        || was_switched_off(scene, name, start..raised, if is_timeless { Millis::MAX } else { until })
        || overdue_since(scene, name, start..raised)
            .is_some_and(|since| outages.cover(name, since..since, failed, until))
}

/// Whether it is a feeder whose area changed about then.
fn had_other_loads(scene: &mut Scene<'_>, alert: &Alert, name: &str) -> bool {
    let &Alert { kind, start, raised, .. } = alert;
    let Some(before) = Area::of(scene, name, start - grace(kind)) else { return false };
    let differs =
        |time| Area::of(scene, name, time).is_none_or(|area| area.fingerprint != before.fingerprint);
    [start - TOGETHER, start, start.midpoint(raised), raised + TOGETHER].into_iter().any(differs)
        && !failed_at(alert, scene.meters.get(name))
            .is_some_and(|failed| belies(scene, alert, name, &before, failed))
}

pub fn is_deep(dropout: &Alert) -> bool {
    dropout.value.zip(dropout.expected).is_some_and(|(value, usual)| value.abs() <= ALMOST_NOTHING * usual)
}

/// When the meter stopped measuring, if the alert is of that. A dropout may have begun as a shallow one.
fn failed_at(alert: &Alert, meter: Option<&Meter>) -> Option<Millis> {
    match alert.kind {
        AlertKind::Silent | AlertKind::Offline | AlertKind::Stuck => Some(alert.start),
        AlertKind::Dropout => {
            let times = alert.start..alert.end.unwrap_or(Millis::MAX);
            let mut spells = meter.into_iter().flat_map(|meter| &meter.spells);
            let zero = spells.rfind(|spell| {
                let is_own = spell.sign == Sign::Zero && times.contains(&spell.start);
                is_own && spell.told.is_some() && !spell.follows_switching
            });
            zero.map(|spell| spell.start).or(is_deep(alert).then_some(alert.start))
        }
        _ => None,
    }
}

/// Whether the feeder of this area had too much to feed, in the hour after it `failed`, for what the alert says it read.
fn belies(scene: &mut Scene<'_>, alert: &Alert, feeder: &str, before: &Area, failed: Millis) -> bool {
    // A few meters that are left of many may well draw almost nothing, but not nothing at all.
    let reads_some = alert.kind == AlertKind::Dropout && alert.value != Some(0.0);
    let few = if reads_some { before.meters().count() / 4 } else { 0 };
    Area::of(scene, feeder, failed + TOGETHER).is_some_and(|area| {
        let below = area.meters().filter(|name| ***name != *feeder).filter_map(|name| scene.meters.get(name));
        below.filter(|meter| meter.was_live(failed..failed + TOGETHER)).count() > few
    })
}

/// Whether a loss of supply could cause it. One that takes a night away looks like a load left on.
pub fn is_of_supply(kind: AlertKind) -> bool {
    use AlertKind::*;
    matches!(kind, Silent | Offline | Dropout | Stuck | UnderReading | ExportStopped | Surge | LeftOn)
}

/// Whether a feeder could get it from having more or fewer loads.
pub fn is_of_load(kind: AlertKind) -> bool {
    use AlertKind::*;
    matches!(kind, Spike | Surge | LeftOn | Dropout | Stuck | UnderReading)
}
