//! Decides when one partition's history is written. Its methods block.

use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::{info, warn};
use wattmesh_history::{Compactor, History, Round, Scan, Selection, Sorted, Tail};
use wattmesh_node::disk::Cursor;
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_node::{Backoff, clock};

use super::{Settings, tail};
use crate::api::HistoryStatus;
use crate::partition::bulletin::Logs;

const GLANCE: Duration = Duration::from_secs(1);
/// A year with nothing new for this long is tidied.
const REST: Duration = Duration::from_secs(3600);
/// A log of mere events is passed over in steps of this size, so that an idle node writes nothing.
const EVENT_BYTES: u64 = 1 << 20;
/// A query has the log compacted first if it would otherwise sort more readings than this, or look through more.
const MAX_SORTED: u64 = 1 << 20;
const MAX_SEARCHED: u64 = 1 << 23;
/// A file is written again to expire readings at most this many times in one retention.
const EXPIRY_STEPS: i64 = 20;

pub struct Keeper {
    pub history: Arc<History>,
    compactor: Mutex<Compactor>,
    logs: Logs,
    settings: Settings,
    /// Why the last attempt failed.
    trouble: Mutex<Option<String>>,
    failures: Counter,
    expired: Counter,
}

/// What the keeper's thread remembers.
struct Schedule {
    /// Since when the log has had news.
    waiting: Option<Instant>,
    /// Kept while a backlog lasts.
    spare: Tail,
    /// The rounds of the last two sweeps.
    at_rest: Round,
    swept: (Instant, Round),
}

impl Keeper {
    /// Call it before the log takes readings.
    pub fn new(
        mut compactor: Compactor,
        logs: Logs,
        settings: Settings,
        metrics: &Metrics,
    ) -> Result<Keeper> {
        let (history, end) = (compactor.history.clone(), logs.ends().readings);
        let through = history.manifest().through;
        if through.offset > end.offset || through.items > end.items {
            warn!("the log is older than the history, or is a new one; the history goes on from its end");
            compactor.go_on_from(end)?;
        }
        Ok(Keeper {
            history,
            compactor: Mutex::new(compactor),
            logs,
            settings,
            trouble: Mutex::default(),
            failures: metrics
                .add("history_failures", "Attempts to write the history that will be made again"),
            expired: metrics.dropped("readings", "expired"),
        })
    }

    fn compactor(&self) -> MutexGuard<'_, Compactor> {
        self.compactor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn trouble(&self) -> MutexGuard<'_, Option<String>> {
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Readings that are stored, and readings that damage has since taken.
    pub fn readings(&self) -> (u64, u64) {
        let (manifest, end) = (self.history.manifest(), self.logs.ends().readings);
        let (in_files, in_log) = (self.history.damaged(), self.logs.damage.after(manifest.through));
        let all = manifest.readings() + end.items.saturating_sub(manifest.through.items);
        (all.saturating_sub(in_files + in_log), manifest.lost() + in_files + in_log)
    }

    pub fn status(&self) -> HistoryStatus {
        let manifest = self.history.manifest();
        let (readings, files, bytes) = (manifest.readings(), manifest.files(), manifest.bytes());
        HistoryStatus {
            readings,
            files,
            bytes,
            damaged: self.history.damaged(),
            error: self.trouble().clone(),
        }
    }

    /// Of all that is stored now.
    pub fn scan(&self, selection: Selection) -> Result<Scan> {
        let (end, most) =
            (self.logs.ends().readings, if selection.meter.is_some() { MAX_SEARCHED } else { MAX_SORTED });
        if end.items.saturating_sub(self.history.manifest().through.items) > most {
            self.compact(end, &mut Tail::default())?;
        }
        loop {
            let (manifest, mut gaps) = (self.history.manifest(), Vec::new());
            let (tail, _) = tail::read(
                &self.logs,
                Tail::default(),
                manifest.through..end,
                &selection,
                |_| false,
                &mut gaps,
            )?;
            // It may only have been trimmed meanwhile.
            if gaps.is_empty() || self.history.manifest().through == manifest.through {
                return Ok(Scan::new(self.history.clone(), selection, manifest.round, tail));
            }
        }
    }

    fn compact(&self, end: Cursor, spare: &mut Tail) -> Result<()> {
        while self.history.manifest().through < end {
            self.compact_some(end, spare)?;
        }
        Ok(())
    }

    fn compact_some(&self, end: Cursor, spare: &mut Tail) -> Result<()> {
        let mut sorted = Sorted::default();
        self.compactor().add(|next| {
            (sorted, next.through) = self.read(std::mem::take(spare), next.through..end, &mut next.gaps)?;
            Ok(sorted.clone())
        })?;
        *spare = sorted.recycle();
        Ok(())
    }

    fn read(
        &self,
        tail: Tail,
        stretch: Range<Cursor>,
        gaps: &mut Vec<Range<Cursor>>,
    ) -> Result<(Sorted, Cursor)> {
        tail::read(&self.logs, tail, stretch, &Selection::default(), tail::is_full, gaps)
    }

    /// Reads the gaps again that the log still spans, since a segment may have been put back.
    fn mend(&self) -> Result<()> {
        let (start, mut gaps) = (self.logs.readings.start()?, self.history.manifest().gaps.clone());
        while let Some(gap) = gaps.pop() {
            let mut left = Vec::new();
            let (tail, reached) =
                if gap.end > start { self.read(Tail::default(), gap.clone(), &mut left)? } else { continue };
            if tail.is_empty() {
                continue;
            }
            let unread = (reached.items < gap.end.items).then_some(reached..gap.end);
            gaps.extend(unread.clone());
            self.compactor().add(|next| {
                let index =
                    next.gaps.iter().position(|known| *known == gap).context("another node has mended it")?;
                next.gaps.splice(index..=index, left.into_iter().chain(unread));
                Ok(tail)
            })?;
        }
        Ok(())
    }

    /// Until the sender is dropped. It then leaves nothing for the log alone to hold, if it can.
    pub fn run(&self, stop: Receiver<()>) {
        let (glance, mut backoff) = (GLANCE.min(self.settings.every.into()), Backoff::up_to(60 * GLANCE));
        let (go_on, round) = (|| stop.try_recv() == Err(TryRecvError::Empty), self.history.manifest().round);
        let (mut schedule, mut pause) = (
            Schedule { waiting: None, spare: Tail::default(), at_rest: 0, swept: (Instant::now(), round) },
            glance,
        );
        self.note(self.mend());
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            pause = if self.note(self.step(&mut schedule, &go_on)) {
                backoff.reset();
                glance
            } else {
                glance.max(backoff.after(Duration::ZERO))
            };
        }
        self.note(self.finish(schedule.spare));
    }

    fn step(&self, schedule: &mut Schedule, go_on: &dyn Fn() -> bool) -> Result<()> {
        let (end, through) = (self.logs.ends().readings, || self.history.manifest().through);
        if !tail::is_full(&(through()..end)) {
            schedule.spare = Tail::default();
        }
        while go_on() && tail::is_full(&(through()..end)) {
            self.compact_some(end, &mut schedule.spare)?;
            schedule.waiting = None;
        }
        let has_news = end.items > through().items || end.offset > through().offset + EVENT_BYTES;
        schedule.waiting = has_news.then(|| schedule.waiting.unwrap_or_else(Instant::now));
        if schedule.waiting.is_some_and(|since| since.elapsed() >= Duration::from(self.settings.every)) {
            self.compact(end, &mut schedule.spare)?;
            schedule.waiting = None;
        }
        while go_on() && self.compactor().merge(schedule.at_rest, go_on)? {}
        if let Some(retention) = self.settings.retention {
            let cutoff = clock::wall() - retention.0;
            let overdue = cutoff - retention.0 / EXPIRY_STEPS;
            while go_on()
                && let Some(expired) = self.compactor().expire(cutoff, overdue, go_on)?
            {
                self.expired.inc_by(expired);
            }
        }
        if schedule.swept.0.elapsed() >= REST {
            self.compactor().sweep()?;
            (schedule.at_rest, schedule.swept) =
                (schedule.swept.1, (Instant::now(), self.history.manifest().round));
        }
        Ok(())
    }

    fn finish(&self, mut spare: Tail) -> Result<()> {
        let (end, started) = (self.logs.ends().readings, Instant::now());
        if end.items > self.history.manifest().through.items {
            self.compact(end, &mut spare)?;
        }
        let go_on = || started.elapsed() < 2 * GLANCE;
        while go_on() && self.compactor().merge(Round::MAX, &go_on)? {}
        Ok(())
    }

    /// Says whether it went well.
    fn note(&self, outcome: Result<()>) -> bool {
        let cause = outcome.err().map(|error| format!("{error:#}"));
        match (std::mem::replace(&mut *self.trouble(), cause.clone()), &cause) {
            (None, Some(cause)) => warn!("{cause}; the log keeps the readings meanwhile"),
            (Some(_), None) => info!("the history is being written again"),
            _ => {}
        }
        self.failures.inc_by(cause.is_some().into());
        cause.is_none()
    }
}
