//! Makes frames of recorded readings with an agent's own batcher, each when it is due.

use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use wattmesh_agent::Batcher;
use wattmesh_analytics::{Densifier, Plan};
use wattmesh_monitor::{Change, Monitor};
use wattmesh_protocol::delivery::{Follows, Parcel};
use wattmesh_protocol::frame::Frame;
use wattmesh_protocol::{Catalog, MINUTE, Reading, Rows, Series, SeriesId};

use super::courier::Load;
use super::merge;
use super::pace::Pace;
use crate::detect::sources::Source;
use crate::input::Tour;

/// A fast pace gathers readings for this long, since each request costs a sync.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);

pub struct Feeder {
    batcher: Batcher,
    prefix: String,
    /// The batcher's number for each series of the files.
    renamed: Vec<SeriesId>,
    rows: Rows,
    pace: Option<Pace>,
    started: Option<Instant>,
    loads: SyncSender<Load>,
}

impl Feeder {
    pub fn new(plan: Plan, prefix: Option<String>, pace: Option<Pace>, loads: SyncSender<Load>) -> Feeder {
        let mut batcher = Batcher::new(Monitor::default(), "replay".into(), MINUTE, wattmesh_node::random());
        batcher.apply(Change::Plan { plan, is_last: false });
        let prefix = prefix.unwrap_or_default();
        Feeder { batcher, prefix, renamed: Vec::new(), rows: Rows::default(), pace, started: None, loads }
    }

    pub fn run(
        mut self,
        sources: &[Source],
        by_time: bool,
        mut densifier: Densifier,
        tour: &mut Tour,
    ) -> Result<()> {
        let mut catalog = Catalog::default();
        for together in sources.chunks(if by_time { merge::MAX_FILES } else { 1 }) {
            merge::read(together, &mut catalog, tour, |catalog, series, reading| {
                let series = self.rename(series, catalog)?;
                densifier.take(series, reading).try_for_each(|reading| self.take(series, reading))
            })?;
        }
        densifier.finish().try_for_each(|(series, reading)| self.take(series, reading))?;
        self.send()?;
        self.batcher.monitor.flush();
        self.send()
    }

    fn rename(&mut self, id: SeriesId, catalog: &Catalog) -> Result<SeriesId> {
        while self.renamed.len() <= id.index() {
            let series = &catalog[SeriesId(self.renamed.len() as u32)];
            let meter = format!("{}{}", self.prefix, series.meter);
            let renamed =
                self.batcher.monitor.catalog.intern(Series { meter: (&*meter).into(), ..series.clone() });
            self.renamed.push(renamed.with_context(|| format!("cannot replay {meter}"))?);
        }
        Ok(self.renamed[id.index()])
    }

    fn take(&mut self, series: SeriesId, reading: Reading) -> Result<()> {
        if let Some(pace) = &mut self.pace {
            let (due, started) = (pace.due(reading.time), *self.started.get_or_insert_with(Instant::now));
            if due > started.elapsed() {
                self.send()?;
                thread::sleep(due.saturating_sub(started.elapsed()).max(SHORTEST_WAIT));
            }
        }
        self.rows.push(series, reading.time, reading.value, reading.flags);
        if self.rows.len() >= self.batcher.room() { self.send() } else { Ok(()) }
    }

    /// Waits while the courier's queue is full.
    fn send(&mut self) -> Result<()> {
        self.batcher.add(&self.rows, 0);
        self.rows.clear();
        loop {
            let batches = self.batcher.seal(Vec::new()).batches;
            if !batches.is_empty() {
                let readings = batches.iter().map(|batch| batch.readings).collect();
                let parcels = batches.into_iter().map(|batch| Parcel { follows: Follows::Previous, batch });
                let mut frame = Default::default();
                Frame::Parcels(parcels.collect()).encode(&mut frame)?;
                self.loads
                    .send(Load { frame: frame.into(), readings })
                    .or(Err(anyhow!("the replay has stopped")))?;
            }
            if !self.batcher.monitor.has_output() {
                return Ok(());
            }
        }
    }
}
