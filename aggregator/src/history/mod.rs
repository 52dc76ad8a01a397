//! Moves each partition's readings from its log into Parquet files, and then trims the log.

pub mod calls;
mod keeper;
mod tail;
pub mod trimming;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use tokio::runtime::Handle;
use wattmesh_history::Location;
use wattmesh_node::disk::{self, Log};
use wattmesh_protocol::{DAY, MINUTE, Period};

pub use self::keeper::Keeper;
use crate::partition::record::LOG_VERSION;

/// The `[history]` table.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    dir: Option<PathBuf>,
    pub every: Period,
    retention: Option<Period>,
    pub keep_log: ByteSize,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { dir: None, every: Period(MINUTE), retention: None, keep_log: ByteSize::mib(64) }
    }
}

impl Settings {
    pub fn check(&self, is_in_cluster: bool) -> Result<()> {
        let Settings { dir, every, retention, keep_log } = self;
        ensure!(
            !is_in_cluster || dir.is_none(),
            "[history] takes no `dir` in a cluster, whose storage has it"
        );
        ensure!((100..=DAY).contains(&every.0), "`every` in [history] must be from 100ms to 1d");
        // So that "6m" for half a year deletes nothing.
        ensure!(retention.is_none_or(|kept| kept.0 >= DAY), "`retention` in [history] must be at least 1d");
        ensure!(*keep_log >= ByteSize::kib(16), "`keep_log` in [history] must be at least 16KiB");
        Ok(())
    }

    /// The log is trimmed, and checkpointed, in pieces of this size.
    pub fn segment_bytes(&self) -> u64 {
        (self.keep_log.0 / 2).min(32 << 20)
    }

    /// For a single node.
    pub fn location(&self, state_dir: &Path) -> Result<Location> {
        let folder = self.dir.clone().unwrap_or_else(|| state_dir.join("history"));
        let is_needed = Log::start_of(&state_dir.join("log"), LOG_VERSION)?.offset > 0;
        // A disk that is not mounted must not pass for an empty one.
        ensure!(
            ["manifests", "readings"].iter().any(|part| folder.join(part).is_dir()) || !is_needed,
            "{} is missing or empty, and the log no longer has its readings; put it back, or create a folder `readings` in it to go on without them",
            folder.display()
        );
        disk::create_folder(&folder)?;
        Location::folder(&folder, Handle::current())
    }
}
