//! The collector's end of the hand-over.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use log::warn;
use tokio::sync::{mpsc, oneshot};
use wattmesh_formats::Labels;
use wattmesh_node::metrics::{Counter, Gauge, Metrics};
use wattmesh_protocol::{Alert, Catalog, Millis, Rows, SECOND, Series, SeriesId, TIME_RANGE};

use super::health::{Now, Ward, lock};
use super::{Common, Health, Outlet, Source, Stamps};

/// Longer than a meter takes to restart, or a cable to be moved.
const GRACE: Millis = 30 * SECOND;
/// Receipts that may wait for one batch.
const MAX_WAITERS: usize = 1024;

/// Readings, numbered by their source's catalog.
pub struct Parcel {
    pub(super) source: usize,
    /// Those that the catalog has gained since the last parcel.
    pub(super) series: Vec<Series>,
    pub(super) rows: Rows,
    pub stamps: Option<Stamps>,
    pub(super) waiter: Option<(Duration, oneshot::Sender<()>)>,
}

pub struct Intake {
    sources: Vec<Supply>,
    ward: Arc<Mutex<Ward>>,
    waiters: Vec<oneshot::Sender<()>>,
    down: Gauge,
    unfit: Counter,
}

struct Supply {
    labels: Labels,
    /// By the source's number: the agent's, unless it has no room for the series.
    ids: Vec<Option<SeriesId>>,
}

impl Intake {
    /// Parcels that may wait for the collector, from all sources together.
    pub const QUEUE: usize = 64;

    /// `firing` are the alerts from before the start.
    pub fn new(firing: impl Iterator<Item = Alert>, metrics: &Metrics) -> Intake {
        Intake {
            sources: Vec::new(),
            ward: Arc::new(Mutex::new(Ward::new(firing))),
            waiters: Vec::new(),
            down: metrics.add("devices_down", "Meters, ports and brokers that a source cannot reach"),
            unfit: metrics.dropped("readings", "unfit"),
        }
    }

    pub fn connect(
        &mut self,
        source: &dyn Source,
        parcels: mpsc::Sender<Parcel>,
        metrics: &Metrics,
    ) -> Outlet {
        let (place, Common { labels, offline_after, .. }) = (source.place(), source.common());
        let grace = offline_after.map_or(GRACE, |after| after.0);
        self.sources.push(Supply { labels: labels.cloned().unwrap_or_default(), ids: Vec::new() });
        Outlet::new(self.sources.len() - 1, &place, Health::new(&self.ward, &place, grace), parcels, metrics)
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// Moves the parcel's readings after the first `taken` to `rows`, up to `limit`. Says whether there are more.
    pub fn unpack(
        &mut self,
        parcel: &mut Parcel,
        taken: &mut usize,
        catalog: &mut Catalog,
        rows: &mut Rows,
        limit: usize,
    ) -> bool {
        let Supply { labels, ids } = &mut self.sources[parcel.source];
        for mut series in parcel.series.drain(..) {
            series.labels.retain(|(name, _)| labels.0.iter().all(|(set, _)| set != name));
            series.labels.extend_from_slice(&labels.0);
            let meter = series.meter.clone();
            ids.push(catalog.intern(series).inspect_err(|error| warn!("{meter}: {error}")).ok());
        }
        for (series, time, value, flags) in parcel.rows.iter().skip(*taken).take(limit) {
            *taken += 1;
            match ids[series.index()].filter(|_| TIME_RANGE.contains(&time) && value.is_finite()) {
                Some(series) => rows.push(series, time, value, flags),
                None => _ = self.unfit.inc(),
            }
        }
        *taken < parcel.rows.len()
    }

    /// Keeps the parcel's receipt for [`confirm`](Self::confirm), and says how long it may wait.
    pub fn hold(&mut self, parcel: Parcel) -> Option<Duration> {
        let (within, waiter) = parcel.waiter?;
        self.waiters.push(waiter);
        Some(if self.waiters.len() < MAX_WAITERS { within } else { Duration::ZERO })
    }

    /// All that was unpacked is durable.
    pub fn confirm(&mut self) {
        self.waiters.drain(..).for_each(|waiter| _ = waiter.send(()));
    }

    /// Alerts about devices that have gone or come back.
    pub fn news(&mut self, agent: &Arc<str>) -> Vec<Alert> {
        let mut ward = lock(&self.ward);
        self.down.set(ward.count() as i64);
        ward.news(agent, Now::read())
    }
}
