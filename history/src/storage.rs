//! One partition's objects. Its methods block, so they are not for the runtime's own thread.
//!
//! | Name | Holds |
//! |---|---|
//! | `readings/year=YEAR/PARTITION-ROUND-MARK-ID.parquet` | Readings. The round is the one that it was written for. |
//! | `manifests/PARTITION/ROUND` | The files that count. Creating it commits the round. |
//!
//! Only one writer can create a name, and all have the same log, so it does not matter which of two owners wins.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use wattmesh_node::disk::snapshot;

use crate::manifest::Manifest;
use crate::sheet::Round;

const MANIFEST_VERSION: u8 = 1;
const READINGS: &str = "readings";
pub(crate) const BARRIER: &str = "being-replaced";

/// Where the history of all partitions is.
#[derive(Clone)]
pub struct Location {
    pub objects: Arc<dyn ObjectStore>,
    /// The same place, if it is a folder.
    pub folder: Option<PathBuf>,
    pub runtime: Handle,
}

impl Location {
    /// The folder must exist.
    pub fn folder(folder: &Path, runtime: Handle) -> Result<Location> {
        let objects = LocalFileSystem::new_with_prefix(folder)?.with_fsync(true).with_automatic_cleanup(true);
        Ok(Location { objects: Arc::new(objects), folder: Some(folder.into()), runtime })
    }
}

pub(crate) struct Storage {
    pub location: Location,
    pub partition: u8,
}

/// A file that nobody sees until it is published.
pub(crate) struct Draft {
    writer: Option<BufWriter>,
    runtime: Handle,
}

pub(crate) struct Listed {
    pub name: String,
    pub round: Round,
    pub size: u64,
}

pub(crate) fn mark_of(name: &str) -> Option<&str> {
    name.rsplit('/').next()?.split('-').nth(2)
}

impl Storage {
    fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.location.runtime.block_on(call)
    }

    /// For a file that this manifest is to list.
    pub fn name(&self, year: i16, next: &Manifest, id: &str) -> String {
        format!("{READINGS}/year={year}/{}-{:08}-{}-{id}.parquet", self.partition, next.round, next.mark())
    }

    /// `None` unless it is one of the partition's files.
    fn round_of(&self, name: &str) -> Option<Round> {
        let rest = name
            .rsplit('/')
            .next()?
            .strip_suffix(".parquet")?
            .strip_prefix(&format!("{}-", self.partition))?;
        rest.split_once('-')?.0.parse().ok()
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let found =
            self.location.objects.list(Some(&folder.into())).map_ok(|one| (one.location.into(), one.size));
        self.wait(found.try_collect()).context("cannot list the history")
    }

    pub fn files(&self) -> Result<Vec<Listed>> {
        let listed = |(name, size): (String, u64)| Some(Listed { round: self.round_of(&name)?, name, size });
        Ok(self.list(READINGS)?.into_iter().filter_map(listed).collect())
    }

    /// `None` if the file is not there, or ends before the range.
    pub fn read(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let (objects, path, end) = (&self.location.objects, name.into(), range.end);
        match self.wait(objects.get_range(&path, range)) {
            Err(Error::NotFound { .. }) => Ok(None),
            Err(_) if self.wait(objects.head(&path)).is_ok_and(|found| found.size < end) => Ok(None),
            read => read.map(Some).with_context(|| format!("cannot read {name} in the history")),
        }
    }

    pub fn draft(&self, name: &str) -> Draft {
        let Location { objects, runtime, .. } = self.location.clone();
        Draft { writer: Some(BufWriter::new(objects, name.into())), runtime }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match self.wait(self.location.objects.delete(&name.into())) {
            Err(Error::NotFound { .. }) => Ok(()),
            deleted => deleted.with_context(|| format!("cannot delete {name} in the history")),
        }
    }

    /// Puts a file where no reader of the history will find it.
    pub fn set_aside(&self, name: &str) -> Result<()> {
        Ok(self.wait(self.location.objects.rename(&name.into(), &format!("damaged/{name}.damaged").into()))?)
    }

    /// Removes what a killed process was writing to a folder. object_store neither lists nor deletes that.
    pub fn clear_drafts(&self, up_to: Round) {
        let list =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for path in self.location.folder.iter().flat_map(|root| list(root.join(READINGS))).flat_map(list) {
            let round = path.to_str().and_then(|name| self.round_of(name.rsplit_once('#')?.0));
            if round.is_some_and(|round| round <= up_to) {
                _ = std::fs::remove_file(path);
            }
        }
    }

    fn manifest_name(&self, round: Round) -> String {
        format!("manifests/{}/{round:010}", self.partition)
    }

    /// Those that have a manifest, in order.
    pub fn rounds(&self) -> Result<Vec<Round>> {
        let names = self.list(&format!("manifests/{}", self.partition))?;
        let mut rounds: Vec<_> =
            names.iter().filter_map(|(name, _)| name.rsplit('/').next()?.parse().ok()).collect();
        rounds.sort_unstable();
        Ok(rounds)
    }

    /// `None` if it is damaged.
    pub fn manifest(&self, round: Round) -> Result<Option<Manifest>> {
        let name = self.manifest_name(round);
        let bytes =
            self.wait(async { self.location.objects.get(&name.as_str().into()).await?.bytes().await });
        let bytes = bytes.with_context(|| format!("cannot read {name} in the history"))?;
        snapshot::decode(&bytes, MANIFEST_VERSION, &format!("{name} in the history"))
    }

    /// It fails unless `after` has the newest manifest.
    pub fn commit(&self, manifest: &Manifest, after: Option<Round>) -> Result<()> {
        let (name, overtaken) =
            (self.manifest_name(manifest.round), "something else has changed the history");
        ensure!(self.rounds()?.last() == after.as_ref(), overtaken);
        let (path, content) = (name.as_str().into(), snapshot::encode(MANIFEST_VERSION, manifest)?);
        let put = self.location.objects.put_opts(&path, content.into(), PutMode::Create.into());
        self.wait(put).with_context(|| format!("cannot write {name} in the history"))?;
        // After a long pause, the name may have been free only because its manifest had come and gone.
        let mut rounds = self.rounds()?;
        ensure!(rounds.pop() == Some(manifest.round), overtaken);
        rounds.into_iter().try_for_each(|round| self.delete(&self.manifest_name(round)))
    }
}

impl Draft {
    pub fn publish(mut self) -> Result<()> {
        let mut writer = self.writer.take().context("it is published already")?;
        self.runtime.block_on(writer.shutdown()).context("cannot write to the history")
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.as_mut().map_or(Ok(0), |writer| self.runtime.block_on(writer.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take() {
            _ = self.runtime.block_on(writer.abort());
        }
    }
}
