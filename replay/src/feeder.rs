//! Does an agent's work on recorded readings: runs its plan, and makes batches, each when it is due.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use wattmesh_analytics::{Densifier, Plan};
use wattmesh_monitor::{Change, Monitor};
use wattmesh_protocol::delivery::{Follows, Parcel};
use wattmesh_protocol::frame::MAX_PAYLOAD;
use wattmesh_protocol::{
    Catalog, Columns, Findings, Grouper, Millis, Packer, Reading, Rows, Run, Series, SeriesId,
};

use crate::Pace;

/// So that a column mistaken for meter names cannot fill the memory.
pub const MAX_SERIES: usize = 1_000_000;
/// Readings in a full frame, as in an agent's.
const FULL: usize = 16_384;
/// A fast pace gathers readings for this long, since each request costs a sync.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);

/// Where a feeder's frames go. An error of either method ends the replay.
pub trait Outlet {
    /// It waits while earlier frames do.
    fn send(&mut self, frame: Vec<Parcel>) -> Result<()>;

    fn wait(&mut self, time: Duration) -> Result<()>;
}

pub struct Feeder<O> {
    monitor: Monitor,
    name: Arc<str>,
    prefix: String,
    /// The monitor's number for each series of the files.
    renamed: Vec<SeriesId>,
    densifier: Densifier,
    /// What waits for the plan.
    rows: Rows,
    /// What waits to go as it is.
    copied: Columns,
    grouper: Grouper,
    packer: Packer,
    pace: Option<Pace>,
    started: Option<Instant>,
    outlet: O,
}

impl<O: Outlet> Feeder<O> {
    /// `prefix` goes before the name of each meter.
    pub fn new(plan: Plan, prefix: String, pace: Option<Pace>, densifier: Densifier, outlet: O) -> Self {
        let mut monitor = Monitor::default();
        monitor.catalog.set_limit(MAX_SERIES);
        monitor.apply(Change::Plan { plan, is_last: false }, Monitor::conclude);
        Feeder {
            monitor,
            name: "replay".into(),
            prefix,
            renamed: Vec::new(),
            densifier,
            rows: Rows::default(),
            copied: Columns::default(),
            grouper: Grouper::default(),
            packer: Packer::new(wattmesh_node::random()),
            pace,
            started: None,
            outlet,
        }
    }

    /// Passes a reading through the plan. The catalog must always be the same.
    pub fn take(&mut self, catalog: &Catalog, series: SeriesId, reading: Reading) -> Result<()> {
        while self.renamed.len() <= series.index() {
            let id = self.enlist(&catalog[SeriesId(self.renamed.len() as u32)])?;
            self.renamed.push(id);
        }
        let series = self.renamed[series.index()];
        self.densifier.take(series, reading).try_for_each(|reading| self.add(series, reading))
    }

    /// Sends readings exactly as they are, with their flags, weights and description, and past the plan.
    pub fn copy(&mut self, series: &Series, run: Run<'_>) -> Result<()> {
        // A batch has one description of each series.
        let catalog = &self.monitor.catalog;
        if catalog.find(series).is_some_and(|id| catalog[id] != *series) {
            self.send()?;
        }
        let id = self.enlist(series)?;
        self.monitor.catalog[id].thinned = series.thinned;
        run.readings().try_for_each(|reading| {
            self.make_room(reading.time)?;
            self.copied.add(reading);
            self.copied.end_run(id);
            Ok(())
        })
    }

    /// Sends the rest, and what the plan's open windows hold.
    pub fn finish(mut self) -> Result<()> {
        self.densifier.finish().try_for_each(|(series, reading)| self.add(series, reading))?;
        self.send()?;
        self.monitor.flush();
        self.send()
    }

    fn enlist(&mut self, series: &Series) -> Result<SeriesId> {
        let meter = format!("{}{}", self.prefix, series.meter);
        let id = self.monitor.catalog.intern(Series { meter: (&*meter).into(), ..series.clone() });
        id.with_context(|| format!("cannot replay {meter}"))
    }

    fn add(&mut self, series: SeriesId, reading: Reading) -> Result<()> {
        self.make_room(reading.time)?;
        self.rows.push(series, reading.time, reading.value, reading.flags);
        Ok(())
    }

    /// Returns when a reading that was taken at `time` is due, and fits.
    fn make_room(&mut self, time: Millis) -> Result<()> {
        if let Some(pace) = &mut self.pace {
            let (due, started) = (pace.due(time), *self.started.get_or_insert_with(Instant::now));
            if due > started.elapsed() {
                self.send()?;
                self.outlet.wait(due.saturating_sub(started.elapsed()).max(SHORTEST_WAIT))?;
            }
        }
        if self.rows.len() + self.copied.len() >= FULL { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let mut columns = std::mem::take(&mut self.copied);
        self.ship(&columns, Findings::default())?;
        self.grouper.group(&self.rows, &mut columns);
        self.rows.clear();
        if !columns.is_empty() {
            self.monitor.inspect(&self.name, &mut columns, Vec::new());
        }
        loop {
            if self.monitor.transforms() {
                self.monitor.transform(&mut columns, 2 * FULL);
            }
            let findings = self.monitor.conclude().findings;
            self.ship(&columns, findings)?;
            columns.clear();
            if !self.monitor.has_output() {
                return Ok(());
            }
        }
    }

    fn ship(&mut self, columns: &Columns, findings: Findings) -> Result<()> {
        let (mut frame, mut bytes) = (Vec::new(), 0);
        for batch in self.packer.pack(&self.monitor.catalog, columns, findings) {
            // Many series with long names and labels would overfill one frame.
            if bytes > MAX_PAYLOAD / 4 {
                self.outlet.send(std::mem::take(&mut frame))?;
                bytes = 0;
            }
            bytes += batch.block.catalog.len();
            frame.push(Parcel { follows: Follows::Previous, batch });
        }
        if frame.is_empty() { Ok(()) } else { self.outlet.send(frame) }
    }
}
