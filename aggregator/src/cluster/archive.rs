//! A partition's folder as of a checkpoint, in the shared storage.
//!
//! | Below `partition-N/` | Holds |
//! |---|---|
//! | `manifests/OFFSET-ID` | The files that make up the folder at this offset in Kafka. It is written last. |
//! | `checkpoints/OFFSET-ID/` | Those of them that change: the state and the outbox. |
//! | `segments/` | Those that never do, which every later manifest lists too, until the log is trimmed. |
//!
//! No object is ever replaced by another content, so a deposed owner can do no harm here.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use log::warn;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use wattmesh_node::disk::{self, Cursor, snapshot};

use super::storage::Storage;

const VERSION: u8 = 1;
/// The older one is there for a node that is fetching it, and in case the newer is damaged.
const KEPT: usize = 2;
const LOG: &str = "log";
const SEALED: [&str; 2] = [LOG, "alerts"];

#[derive(Clone)]
pub struct Archive {
    storage: Storage,
    partition: u8,
    pub folder: PathBuf,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Of the first record in Kafka that it does not cover.
    pub offset: i64,
    pub log_end: Cursor,
    /// The log before this has been trimmed.
    pub log_start: Cursor,
    id: u64,
    segments: BTreeSet<Segment>,
    /// Each path, with its content's CRC-32. Segments have their own.
    files: Vec<(String, u32)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Segment {
    path: String,
    length: u64,
}

/// The folder at one moment. What may change is held open.
pub struct Capture {
    manifest: Manifest,
    files: Vec<(String, fs::File, u64)>,
}

impl Manifest {
    /// A segment's name starts with its offset.
    fn has_trimmed(&self, path: &str) -> bool {
        path.starts_with(LOG) && *path < *format!("{LOG}/{:016x}", self.log_start.offset)
    }

    fn label(&self) -> String {
        format!("{:020}-{:016x}", self.offset, self.id)
    }
}

impl Archive {
    pub fn new(storage: Storage, partition: u8, state_dir: &Path) -> Archive {
        Archive { storage, partition, folder: state_dir.join(format!("partition-{partition}")) }
    }

    fn name(&self, rest: &str) -> String {
        format!("partition-{}/{rest}", self.partition)
    }

    fn segment_name(&self, Segment { path, length }: &Segment) -> String {
        self.name(&format!("segments/{path}-{length}"))
    }

    /// The files in a folder of the partition's that are not empty.
    fn list(&self, folder: &str) -> Result<Vec<Segment>> {
        let Ok(entries) = fs::read_dir(self.folder.join(folder)) else { return Ok(Vec::new()) };
        let mut files = Vec::new();
        for entry in entries {
            let entry = entry?;
            let path = format!("{folder}/{}", entry.file_name().display());
            // A download may have ended or been given up meanwhile.
            let length = entry.metadata().map_or(0, |found| found.len());
            files.extend((length > 0 && !path.ends_with(".part")).then_some(Segment { path, length }));
        }
        Ok(files)
    }

    /// Call it with the logs sealed and a checkpoint just taken. `last` has the segments that may not be here yet.
    pub fn capture(&self, offset: i64, log: Range<Cursor>, last: &Manifest) -> Result<Capture> {
        let (log_start, log_end) = (log.start.max(last.log_start), log.end);
        let mut manifest =
            Manifest { offset, log_start, log_end, id: fastrand::u64(..), files: Vec::new(), ..last.clone() };
        let known: BTreeSet<_> = last.segments.iter().map(|segment| &segment.path).collect();
        for folder in SEALED {
            // A copy that damage has cut short must not take the place of the whole one.
            manifest.segments.extend(self.list(folder)?.into_iter().filter(|new| !known.contains(&new.path)));
        }
        let segments = std::mem::take(&mut manifest.segments).into_iter();
        manifest.segments = segments.filter(|segment| !manifest.has_trimmed(&segment.path)).collect();
        let mut files = Vec::new();
        for path in self.list("outbox")?.into_iter().map(|file| file.path).chain(["checkpoint".into()]) {
            let file = fs::File::open(self.folder.join(&path))?;
            let length = file.metadata()?.len();
            files.push((path, file, length));
        }
        Ok(Capture { manifest, files })
    }

    /// It asks which segments the storage has, since earlier ones may have gone into a share that was not mounted.
    pub async fn save(&self, Capture { mut manifest, files }: Capture) -> Result<Manifest> {
        let stored = self.storage.list(&self.name("segments")).await?;
        for segment in &manifest.segments {
            let (name, path) = (self.segment_name(segment), self.folder.join(&segment.path));
            let is_here = || path.metadata().is_ok_and(|found| found.len() == segment.length);
            if stored.binary_search(&name).is_err() && is_here() {
                self.storage.put(&name, tokio::fs::File::open(path).await?).await?;
            }
        }
        let label = manifest.label();
        for (path, file, length) in files {
            let content = tokio::fs::File::from_std(file).take(length);
            let sum = self.storage.put(&self.name(&format!("checkpoints/{label}/{path}")), content).await?;
            manifest.files.push((path, sum));
        }
        let name = self.name(&format!("manifests/{label}"));
        self.storage.put(&name, &snapshot::encode(VERSION, &manifest)?[..]).await?;
        self.prune(&manifest, &stored).await.unwrap_or_else(|error| warn!("{error:#}"));
        Ok(manifest)
    }

    async fn prune(&self, manifest: &Manifest, segments: &[String]) -> Result<()> {
        let folder = self.name("segments/");
        for name in segments
            .iter()
            .filter(|name| name.strip_prefix(&folder).is_some_and(|path| manifest.has_trimmed(path)))
        {
            self.storage.delete(name).await?;
        }
        let manifests = self.storage.list(&self.name("manifests")).await?;
        let Some(oldest_kept) = manifests.iter().rev().nth(KEPT - 1) else { return Ok(()) };
        let checkpoints = self.storage.list(&self.name("checkpoints")).await?;
        let label = |name: &str| name.split('/').nth(2).map(String::from);
        for name in manifests.iter().chain(&checkpoints).filter(|name| label(name) < label(oldest_kept)) {
            self.storage.delete(name).await?;
        }
        Ok(())
    }

    pub fn has_log(&self) -> Result<bool> {
        Ok(!self.list(LOG)?.is_empty())
    }

    /// Makes the folder that of the latest checkpoint, but for the log that it may lack.
    /// Nothing is removed until `admit` has passed the checkpoint's offset: this may be the last copy.
    pub async fn restore(&self, admit: impl AsyncFn(i64) -> Result<()>) -> Result<Manifest> {
        disk::create_folder(&self.folder)?;
        let mut trouble = None;
        for name in self.storage.list(&self.name("manifests")).await?.iter().rev() {
            match self.restore_from(name, &admit).await {
                Ok(manifest) => {
                    trouble.inspect(|cause| warn!("{cause:#}; going on from the checkpoint before"));
                    return Ok(manifest);
                }
                Err(error) => _ = trouble.get_or_insert(error),
            }
        }
        trouble.map_or(Ok(()), Err)?;
        admit(0).await?;
        self.clear(&Manifest::default()).map(|()| Manifest::default())
    }

    async fn restore_from(&self, name: &str, admit: &impl AsyncFn(i64) -> Result<()>) -> Result<Manifest> {
        let (copy, damaged) = (self.folder.join("manifest"), |name: &str| {
            format!("{name} in the shared storage is damaged or missing")
        });
        self.storage.get(name, &copy).await?.with_context(|| damaged(name))?;
        let manifest: Manifest = snapshot::load(&copy, VERSION)?.with_context(|| damaged(name))?;
        admit(manifest.offset).await?;
        self.clear(&manifest)?;
        for (path, sum) in &manifest.files {
            let name = self.name(&format!("checkpoints/{}/{path}", manifest.label()));
            ensure!(
                self.storage.get(&name, &self.make_way(path).await?).await? == Some(*sum),
                damaged(&name)
            );
        }
        self.fetch_segments(&manifest, |path| !path.starts_with(LOG)).await?;
        Ok(manifest)
    }

    pub async fn fetch_log(&self, manifest: &Manifest) -> Result<()> {
        self.fetch_segments(manifest, |path| path.starts_with(LOG)).await
    }

    async fn fetch_segments(&self, manifest: &Manifest, is_wanted: fn(&str) -> bool) -> Result<()> {
        for segment in manifest.segments.iter().filter(|segment| is_wanted(&segment.path)) {
            let (name, path) = (self.segment_name(segment), self.make_way(&segment.path).await?);
            if !path.exists() && self.storage.get(&name, &path).await?.is_none() {
                let is_away = self.storage.list(&self.name("manifests")).await?.is_empty();
                ensure!(!is_away, "the shared storage is suddenly empty");
                warn!(
                    "{name} is missing from the shared storage; what the history lacks of it counts as damaged"
                );
            }
        }
        Ok(())
    }

    async fn make_way(&self, path: &str) -> Result<PathBuf> {
        let is_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "a manifest names a file outside its partition");
        let path = self.folder.join(path);
        tokio::fs::create_dir_all(path.parent().unwrap_or(&self.folder)).await?;
        Ok(path)
    }

    /// Leaves only the manifest's segments, which spares a node that has had the partition their download.
    fn clear(&self, manifest: &Manifest) -> Result<()> {
        let root = self.folder.read_dir()?.map(|entry| Ok((entry?, "")));
        let sealed = SEALED.iter().filter_map(|name| Some((self.folder.join(name).read_dir().ok()?, *name)));
        for found in root
            .chain(sealed.flat_map(|(entries, name)| entries.map(move |entry| anyhow::Ok((entry?, name)))))
        {
            let (entry, folder) = found?;
            let (name, metadata) = (entry.file_name().display().to_string(), entry.metadata()?);
            let segment = Segment { path: format!("{folder}/{name}"), length: metadata.len() };
            let removed = match metadata.is_dir() {
                _ if SEALED.contains(&&*name) || manifest.segments.contains(&segment) => Ok(()),
                true => fs::remove_dir_all(entry.path()),
                false => fs::remove_file(entry.path()),
            };
            removed.with_context(|| format!("cannot remove {}", entry.path().display()))?;
        }
        Ok(())
    }
}
