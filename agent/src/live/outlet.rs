//! A source's end of the hand-over.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use log::warn;
use tokio::sync::{mpsc, oneshot};
use wattmesh_node::clock;
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_protocol::{Catalog, Flags, Millis, Pace, Rows};

use super::{Health, Parcel, Stamps};
use crate::sources::BAD_LINE_RATE;

/// A broker or a client can make up names without end.
const MAX_SERIES: usize = 100_000;

/// Tasks that share one put it in a `tokio::sync::Mutex`.
pub struct Outlet {
    /// The source's own. A series stays as it was at its first [`send`](Self::send).
    pub catalog: Catalog,
    /// What the next [`send`](Self::send) takes. The source bounds it.
    pub rows: Rows,
    pub health: Health,
    source: usize,
    place: Arc<str>,
    /// How many series the collector has been told of.
    told: usize,
    stamps: Option<Stamps>,
    parcels: mpsc::Sender<Parcel>,
    complaints: Pace,
    metrics: Metrics,
    restamped: Counter,
}

/// Resolves once the readings are in the spool and on the disk, or with an error if the agent stops first.
pub type Receipt = oneshot::Receiver<()>;

impl Outlet {
    pub(super) fn new(
        source: usize,
        place: &str,
        health: Health,
        parcels: mpsc::Sender<Parcel>,
        metrics: &Metrics,
    ) -> Outlet {
        let mut catalog = Catalog::default();
        catalog.set_limit(MAX_SERIES);
        Outlet {
            catalog,
            rows: Rows::default(),
            health,
            source,
            place: place.into(),
            told: 0,
            stamps: None,
            parcels,
            complaints: Pace::default(),
            metrics: metrics.clone(),
            restamped: metrics.add("readings_restamped", "Readings whose meter had a wrong or frozen clock"),
        }
    }

    /// The time for readings that have none of their own. Those that get it are put right if it proves wrong.
    pub fn now(&mut self) -> Millis {
        let now = clock::now();
        self.note(now.utc);
        now.utc
    }

    /// Says that readings get this time too from the agent's clock, as it is now.
    pub fn note(&mut self, time: Millis) {
        let is_first = self.rows.is_empty();
        match self.stamps.as_mut().filter(|_| !is_first) {
            Some(Stamps { times, .. }) => *times = time.min(*times.start())..=time.max(*times.end()),
            None => self.stamps = Some(Stamps { times: time..=time, boot: clock::now().boot }),
        }
    }

    /// For a source that dates only some of its readings itself.
    pub fn forget_stamps(&mut self) {
        self.stamps = None;
    }

    /// Hands the rows over, and waits only while the collector is behind. If cancelled, it keeps them.
    pub async fn send(&mut self) {
        if !self.rows.is_empty() {
            self.hand_over(None).await;
        }
    }

    /// The same, and has their batch sealed `within` this time at the latest. Each seal writes to the card.
    /// The receipt covers all that was sent before, too.
    pub async fn send_durably(&mut self, within: Duration) -> Receipt {
        let (stored, receipt) = oneshot::channel();
        self.hand_over(Some((within, stored))).await;
        receipt
    }

    async fn hand_over(&mut self, waiter: Option<(Duration, oneshot::Sender<()>)>) {
        let Ok(place) = self.parcels.reserve().await else { return self.rows.clear() };
        let series = self.catalog.iter().skip(self.told).map(|(_, series)| series.clone()).collect();
        self.told = self.catalog.len();
        let restamped = self.rows.flags.iter().filter(|flags| flags.contains(Flags::RESTAMPED));
        self.restamped.inc_by(restamped.count() as u64);
        place.send(Parcel {
            source: self.source,
            series,
            rows: self.rows.clone(),
            stamps: self.stamps.clone(),
            waiter,
        });
        self.rows.clear();
    }

    pub fn count_dropped(&self, what: &'static str, reason: &'static str, count: u64) {
        self.metrics.dropped(what, reason).inc_by(count);
    }

    /// Counts one of `what` in `wattmesh_dropped_total`, and logs the cause unless there are many.
    pub fn refuse(&mut self, what: &'static str, reason: &'static str, cause: impl Display) {
        self.count_dropped(what, reason, 1);
        if self.complaints.allows(BAD_LINE_RATE, clock::steady()) {
            warn!("{}: {cause:#}", self.place);
        }
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::SeriesId;

    use super::*;

    #[tokio::test]
    async fn a_parcel_tells_which_times_came_from_the_agents_clock() {
        let (parcels, mut sent) = mpsc::channel(1);
        let health = Health::new(&Arc::default(), "port", 0);
        let mut outlet = Outlet::new(0, "port", health, parcels, &Metrics::default());
        for (noted, expected) in [(&[7, 5, 9][..], Some(5..=9)), (&[20], Some(20..=20)), (&[], None)] {
            if noted.is_empty() {
                outlet.forget_stamps();
            }
            for &time in noted {
                outlet.note(time);
                outlet.rows.push(SeriesId(0), time, 1.0, Flags::empty());
            }
            outlet.rows.push(SeriesId(0), 30, 1.0, Flags::empty());
            outlet.send().await;
            assert_eq!(sent.try_recv().unwrap().stamps.map(|stamps| stamps.times), expected);
        }
    }
}
