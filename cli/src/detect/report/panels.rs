//! What the report shows of one series, and which series and alerts get the room.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use wattmesh_analytics::Band;
use wattmesh_chart::Plot;
use wattmesh_protocol::{Alert, Millis, Scope, Series, SeriesId, Severity};

use crate::detect::analysis::{Extent, Outcome};
use crate::detect::sources::natural_order;
use crate::detect::summary::meters_of;

const MAX_PANELS: usize = 100;
const MAX_CLOSE_UPS: usize = 4;
const OVERVIEW_BINS: u16 = 800;
const CLOSE_UP_BINS: u16 = 400;
/// On each side of an alert, a close-up shows at least this many readings.
const CONTEXT: i64 = 60;

pub struct Panel<'a> {
    pub id: SeriesId,
    pub series: &'a Series,
    pub extent: &'a Extent,
    /// Of what is charted, which for a counter is its rate.
    pub unit: String,
    /// The gravest first.
    pub alerts: Vec<&'a Alert>,
    pub overview: Plot,
    /// In order of time.
    pub close_ups: Vec<(&'a Alert, Plot)>,
}

/// An alert that still fires lasts until `end`.
pub fn span_of(alert: &Alert, end: Millis) -> Range<Millis> {
    alert.start..alert.end.unwrap_or(end).max(alert.start)
}

/// Orders the most severe first, and among those the longest.
pub fn gravity(alert: &Alert, end: Millis) -> Reverse<(Severity, Millis)> {
    Reverse((alert.severity, span_of(alert, end).end - alert.start))
}

/// The series with the worst alerts first, and among those the ones with most.
pub fn choose(outcome: &Outcome) -> Vec<Panel<'_>> {
    let mut by_meter = HashMap::<&str, Vec<&Alert>>::default();
    for alert in &outcome.alerts {
        meters_of(alert).iter().for_each(|meter| by_meter.entry(meter).or_default().push(alert));
    }
    let alerts_of = |series: &Series| -> Vec<&Alert> {
        let concerns =
            |alert: &&Alert| alert.channel == series.channel || matches!(alert.scope, Scope::Many { .. });
        by_meter.get(&*series.meter).into_iter().flatten().copied().filter(concerns).collect()
    };
    let mut ranked: Vec<_> =
        outcome.catalog.iter().map(|(id, series)| (id, series, alerts_of(series))).collect();
    ranked.sort_by_cached_key(|(_, series, alerts)| {
        let worst = alerts.iter().map(|alert| alert.severity).max();
        (Reverse((worst, alerts.len())), natural_order(&*series.meter))
    });
    let panel =
        |(id, series, alerts): (SeriesId, _, _)| Panel::new(id, series, &outcome.extents[id.index()], alerts);
    ranked.into_iter().take(MAX_PANELS).map(panel).collect()
}

impl<'a> Panel<'a> {
    fn new(id: SeriesId, series: &'a Series, extent: &'a Extent, mut alerts: Vec<&'a Alert>) -> Self {
        let whole = extent.span.start..extent.span.end + 1;
        let step = (whole.end - whole.start) / extent.readings.max(1) as i64;
        let close_up = |alert: &'a Alert| {
            let span = span_of(alert, whole.end);
            let margin = (CONTEXT * step).max((span.end - span.start) / 2);
            let around = (span.start - margin).max(whole.start)..(span.end + margin).min(whole.end);
            (alert, Plot::new(around, CLOSE_UP_BINS))
        };
        alerts.sort_by_key(|alert| gravity(alert, whole.end));
        let mut close_ups: Vec<_> = alerts.iter().copied().take(MAX_CLOSE_UPS).map(close_up).collect();
        close_ups.sort_by_key(|(alert, _)| alert.start);
        let overview = Plot::new(whole, OVERVIEW_BINS);
        Panel { id, series, extent, unit: String::new(), alerts, overview, close_ups }
    }

    pub fn add_reading(&mut self, time: Millis, value: f64) {
        self.plots().for_each(|plot| plot.add_reading(time, value));
    }

    pub fn add_band(&mut self, band: Band) {
        self.plots().for_each(|plot| plot.add_band(band.time, band.low, band.high));
    }

    fn plots(&mut self) -> impl Iterator<Item = &mut Plot> {
        self.close_ups.iter_mut().map(|(_, plot)| plot).chain([&mut self.overview])
    }
}
