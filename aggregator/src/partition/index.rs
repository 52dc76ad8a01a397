//! The actor that keeps the sled index of alerts up to date.
//!
//! sled's flush is not power-safe, so nothing is only here. Each write carries how far their log is
//! indexed, and whatever sled forgets is indexed again.

use std::path::Path;
use std::time::Duration;

use actix::prelude::*;
use anyhow::{Context as _, Result, ensure};
use log::warn;
use wattmesh_node::daemon::{Stop, fail};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::to_bytes;

use crate::partition::alert_index::AlertIndex;
use crate::partition::bulletin::Logs;
use crate::partition::journal::Page;

/// An index of another version is rebuilt.
const VERSION: u8 = 1;
/// Holds the version and how far the alerts are indexed.
const PROGRESS: &[u8] = b"p";
/// How much of a log goes into one write.
const STRETCH: u64 = 4 << 20;

pub struct Indexer {
    db: sled::Db,
    logs: Logs,
}

impl Indexer {
    pub fn open(folder: &Path, logs: Logs) -> Result<Indexer> {
        Indexer::resume(folder, logs.clone()).or_else(|cause| {
            warn!("rebuilding the index: {cause:#}");
            std::fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
            Indexer::resume(folder, logs)
        })
    }

    fn resume(folder: &Path, mut logs: Logs) -> Result<Indexer> {
        let db =
            sled::Config::new().path(folder).cache_capacity(16 << 20).flush_every_ms(Some(5000)).open()?;
        if let Some(progress) = db.get(PROGRESS)? {
            let (version, alerts): (u8, Cursor) = postcard::from_bytes(&progress)?;
            let ends = logs.ends();
            ensure!(version == VERSION, "it is of another version");
            ensure!(alerts <= ends.alerts, "it is ahead of the logs");
            logs.alerts.seek(alerts);
        }
        Ok(Indexer { db, logs })
    }

    fn catch_up(&mut self) -> Result<()> {
        let ends = self.logs.ends();
        while self.logs.alerts.position() < ends.alerts {
            let mut write = sled::Batch::default();
            self.index_alerts(ends.alerts, &mut write)?;
            write.insert(PROGRESS, to_bytes(&(VERSION, self.logs.alerts.position())));
            self.db.apply_batch(write)?;
        }
        Ok(())
    }

    fn index_alerts(&mut self, end: Cursor, write: &mut sled::Batch) -> Result<()> {
        let (reader, mut revisions) = (&mut self.logs.alerts, Vec::new());
        let from = reader.position().offset;
        while reader.position().offset < from + STRETCH
            && let Some(entry) = reader.next::<Page>(end)?
        {
            revisions.extend(entry.record.into_iter().flat_map(|page| page.alerts));
        }
        AlertIndex(self.db.clone()).revise(revisions, write)
    }
}

impl Actor for Indexer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(Duration::from_secs(1), |indexer, _| {
            indexer.catch_up().unwrap_or_else(|error| fail(error))
        });
    }
}

#[derive(Message)]
#[rtype(result = "Result<AlertIndex>")]
pub struct Refresh;

impl Handler<Refresh> for Indexer {
    type Result = Result<AlertIndex>;

    fn handle(&mut self, _: Refresh, _: &mut Context<Self>) -> Result<AlertIndex> {
        self.catch_up().map(|()| AlertIndex(self.db.clone()))
    }
}

impl Handler<Stop> for Indexer {
    type Result = Result<()>;

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) -> Result<()> {
        ctx.terminate();
        Ok(self.db.flush().map(drop)?)
    }
}
