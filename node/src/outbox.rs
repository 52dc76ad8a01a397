//! Findings that wait on disk for a broker, however long it is away.
//!
//! Findings come from the records of another log, which is synced first. So the outbox needs a sync
//! only at that log's checkpoints: what a crash takes is found again when its tail is replayed.

use std::path::Path;

use anyhow::Result;
use log::warn;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Findings, Pace, Rate};

use crate::clock;
use crate::disk::{Consumer, Cursor, Log, Producer};
use crate::metrics::{Counter, Gauge, Metrics};

const VERSION: u8 = 1;
/// Findings published between two saves of the position; a crash repeats at most twice this many.
const ROUND: usize = 32;
/// Outliers past this rate are left out, so that they never hold up alerts.
const OUTLIER_RATE: Rate = Rate { every: 10, burst: 1000 };
/// The most that waits in memory while the disk fails: some two thousand alerts.
const HELD_BYTES: u64 = 512 << 10;

#[derive(Serialize, Deserialize)]
struct Record {
    findings: Findings,
    /// The offset in the other log up to which all findings are in the outbox.
    covers: u64,
}

pub struct Outbox {
    queue: Producer,
    max_bytes: u64,
    covers: u64,
    outliers: Pace,
    waiting: Gauge,
    thinned: Counter,
    overflowed: Counter,
}

pub struct Pickup {
    queue: Consumer,
    waiting: Gauge,
    damaged: Counter,
}

fn segment_bytes(max_bytes: u64) -> u64 {
    (max_bytes / 16).min(4 << 20)
}

impl Outbox {
    pub fn open(folder: &Path, max_bytes: u64, metrics: &Metrics) -> Result<(Outbox, Pickup)> {
        let opened = Producer::open(folder, VERSION, segment_bytes(max_bytes), Cursor::default())?;
        Outbox::around(opened, max_bytes, metrics)
    }

    /// With a [hardy](Log::open_hardy) log.
    pub fn open_hardy(folder: &Path, max_bytes: u64, metrics: &Metrics) -> Result<(Outbox, Pickup)> {
        let opened = Producer::open_hardy(folder, VERSION, segment_bytes(max_bytes), Cursor::default())?;
        Outbox::around(opened, max_bytes, metrics)
    }

    fn around(
        (queue, consumer): (Producer, Consumer),
        max_bytes: u64,
        metrics: &Metrics,
    ) -> Result<(Outbox, Pickup)> {
        let covers = queue.log.last::<Record>()?.map_or(0, |record| record.covers);
        let waiting: Gauge = metrics.add("outbox_findings", "Alerts and outliers that wait for the broker");
        waiting.set(queue.log.end().items.saturating_sub(queue.released().items) as i64);
        let damaged = metrics.dropped("findings", "damaged");
        let pickup = Pickup { queue: consumer, waiting: waiting.clone(), damaged };
        let thinned = metrics.dropped("outlier_messages", "broker_rate");
        let overflowed = metrics.dropped("findings", "outbox_full");
        Ok((
            Outbox { queue, max_bytes, covers, outliers: Pace::default(), waiting, thinned, overflowed },
            pickup,
        ))
    }

    /// Whether the findings of the record that ends at `source` are here already. Ask only during replay.
    pub fn has(&self, source: Cursor) -> bool {
        source.offset <= self.covers
    }

    /// Queues the findings of the record that ends at `source`.
    pub fn post(&mut self, source: Cursor, Findings { mut alerts, mut outliers }: Findings) -> Result<()> {
        let (found, now) = (outliers.len(), clock::steady());
        outliers.retain(|_| self.outliers.allows(OUTLIER_RATE, now));
        self.thinned.inc_by((found - outliers.len()) as u64);
        let (mut alerts, mut outliers) = (alerts.drain(..), outliers.drain(..));
        while alerts.len() + outliers.len() > 0 {
            let alerts_now: Vec<_> = alerts.by_ref().take(ROUND).collect();
            let outliers_now = outliers.by_ref().take(ROUND - alerts_now.len()).collect();
            let findings = Findings { alerts: alerts_now, outliers: outliers_now };
            if alerts.len() + outliers.len() == 0 {
                self.covers = source.offset;
            }
            let count = findings.len() as u32;
            self.queue.log.append(&Record { findings, covers: self.covers }, count)?;
            self.waiting.inc_by(count.into());
        }
        Ok(())
    }

    /// Hands over what was posted, and frees the space of what was published.
    pub fn dispatch(&mut self) -> Result<()> {
        self.queue.offer()?;
        self.queue.log.trim(self.queue.released())?;
        self.queue.log.forget(self.queue.released());
        let mut lost = 0;
        while let Some(next) = self.excess() {
            lost += self.queue.give_up(next);
            self.queue.log.trim(next)?;
            self.queue.log.forget(next);
        }
        if lost > 0 {
            self.overflowed.inc_by(lost);
            self.waiting.dec_by(lost as i64);
            warn!("the outbox is full: dropped its {lost} oldest alerts and outliers");
        }
        Ok(())
    }

    /// If it is over its cap, the place up to which it must drop findings first.
    fn excess(&self) -> Option<Cursor> {
        let log = &self.queue.log;
        match log.held_from() {
            Some(from) => log.second_held().filter(|_| log.end().offset - from.offset > HELD_BYTES),
            None => log.second_segment().filter(|_| log.bytes() > self.max_bytes),
        }
    }

    /// For the care of a hardy one.
    pub fn log(&mut self) -> &mut Log {
        &mut self.queue.log
    }

    pub fn is_empty(&self) -> bool {
        self.queue.released() >= self.queue.log.end()
    }

    /// Forgets all that waits, because another node has published it.
    pub fn clear(&mut self) {
        self.waiting.dec_by(self.queue.give_up(self.queue.log.end()) as i64);
    }

    pub fn sync(&mut self) -> Result<()> {
        self.queue.log.sync()
    }
}

impl Pickup {
    /// Passes findings to `publish` in order, for as long as it succeeds. What it fails on comes first next time.
    pub async fn drain(&mut self, mut publish: impl AsyncFnMut(Findings) -> Result<()>) -> anyhow::Error {
        let mut offers = self.queue.offers();
        self.queue.rewind();
        loop {
            let Some((findings, end)) = self.gather().unwrap_or_else(|error| crate::daemon::fail(error))
            else {
                offers.wait().await;
                continue;
            };
            let count = findings.len() as u64;
            if let Err(error) = publish(findings).await {
                return error;
            }
            // Whatever else is ready to leave, such as the batch with these findings, goes before the disk is written.
            tokio::task::yield_now().await;
            let released = self.queue.release(end);
            self.waiting.dec_by(released as i64);
            self.damaged.inc_by(released.saturating_sub(count));
            self.queue.save(0);
        }
    }

    fn gather(&mut self) -> Result<Option<(Findings, Cursor)>> {
        let (mut findings, mut end) = (Findings::default(), None);
        while findings.len() < ROUND
            && let Some(entry) = self.queue.try_next::<Record>()?
        {
            findings.append(entry.record.map(|record| record.findings).unwrap_or_default());
            end = Some(entry.end);
        }
        Ok(end.map(|end| (findings, end)))
    }
}
