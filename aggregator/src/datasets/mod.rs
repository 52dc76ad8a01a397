//! Files that users have uploaded, to look at and to replay. They belong to the node that took them.
//!
//! Each is `datasets/ID`, with a random id, and `ID.about`, which is written last. Its name is only text.

mod glimpse;
mod replay;
pub mod types;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use wattmesh_formats::{Hints, Untimed};
use wattmesh_node::disk::{self, snapshot};
use wattmesh_replay::Recording;

pub use self::replay::Replay;
use self::types::{About, Dataset, Glimpse, HintTexts, Listing};

pub const USUAL_MAX_SIZE: ByteSize = ByteSize::mib(512);
const VERSION: u8 = 1;
const ABOUT: &str = "about";
const MAX_DATASETS: usize = 200;
const MAX_REPLAYS: usize = 4;
/// Further ones wait.
const MAX_GLIMPSES: usize = 2;

/// The `[datasets]` table.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    max_size: ByteSize,
    max_total: ByteSize,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { max_size: USUAL_MAX_SIZE, max_total: ByteSize::gib(4) }
    }
}

#[derive(Debug)]
pub enum Refusal {
    Unknown,
    TooLarge(ByteSize),
    NoRoom(String),
    Conflict(String),
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Refusal::Unknown => f.write_str("this node has no such dataset"),
            Refusal::TooLarge(most) => write!(f, "a dataset is at most {most}; gzip makes one smaller"),
            Refusal::NoRoom(cause) | Refusal::Conflict(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Refusal {}

pub struct Datasets {
    folder: PathBuf,
    settings: Settings,
    shelf: Mutex<Shelf>,
    glimpses: Arc<Semaphore>,
    /// Held while files and the shelf are changed together.
    changing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Shelf {
    entries: BTreeMap<String, Entry>,
    /// The size of each upload under way.
    coming: BTreeMap<String, u64>,
}

struct Entry {
    about: About,
    replay: Option<Replay>,
}

impl Shelf {
    fn used(&self) -> u64 {
        self.entries.values().map(|entry| entry.about.bytes).chain(self.coming.values().copied()).sum()
    }

    fn entry(&mut self, id: &str) -> Result<&mut Entry, Refusal> {
        self.entries.get_mut(id).ok_or(Refusal::Unknown)
    }
}

impl Entry {
    fn describe(&self, id: &str) -> Dataset {
        Dataset {
            id: id.into(),
            about: self.about.clone(),
            replay: self.replay.as_ref().map(Replay::progress),
        }
    }
}

/// Room for a file that is on its way. Unless it is [kept](Self::keep), nothing stays of it.
pub struct Upload<'a> {
    datasets: &'a Datasets,
    id: String,
    pub path: PathBuf,
}

impl Upload<'_> {
    /// The file must be on disk.
    pub async fn keep(self, about: About) -> Result<Dataset> {
        self.datasets.save(&self.id, about.clone()).await?;
        let mut shelf = self.datasets.lock();
        shelf.coming.remove(&self.id);
        Ok(shelf.entries.entry(self.id.clone()).or_insert(Entry { about, replay: None }).describe(&self.id))
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if self.datasets.lock().coming.remove(&self.id).is_some() {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// A dataset, ready to be read on a thread that may block.
pub struct Source {
    path: PathBuf,
    name: String,
    hints: Hints,
}

impl Source {
    fn open(&self) -> Result<Recording, wattmesh_formats::Error> {
        Recording::open(&self.path, Some(&self.name), &self.hints, Untimed::default())
    }
}

pub fn parse_hints(texts: &HintTexts) -> Result<Hints> {
    let parse = |texts: BTreeMap<&String, &String>| serde_json::from_value(serde_json::to_value(texts)?);
    for (key, text) in texts {
        parse([(key, text)].into()).map_err(|cause| anyhow!("`{key}`: {cause}"))?;
    }
    Ok(parse(texts.iter().collect())?)
}

impl Datasets {
    /// Removes what is left of uploads and deletions that a crash cut short.
    pub fn open(state_dir: &Path, settings: Settings) -> Result<Datasets> {
        let (folder, mut shelf) = (state_dir.join("datasets"), Shelf::default());
        disk::create_folder(&folder)?;
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))? {
            let path = entry?.path();
            let (file, id) =
                (path.with_extension(""), path.file_stem().unwrap_or_default().to_string_lossy());
            match snapshot::load(&path.with_extension(ABOUT), VERSION)?.filter(|_| file.exists()) {
                Some(about) => _ = shelf.entries.insert(id.into(), Entry { about, replay: None }),
                None if id.len() == 16 && u64::from_str_radix(&id, 16).is_ok() => fs::remove_file(&path)?,
                None => {}
            }
        }
        let (shelf, glimpses) = (Mutex::new(shelf), Arc::new(Semaphore::new(MAX_GLIMPSES)));
        Ok(Datasets { folder, settings, shelf, glimpses, changing: Default::default() })
    }

    fn lock(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn list(&self, node: Arc<str>) -> Listing {
        let (shelf, Settings { max_size, max_total }) = (self.lock(), self.settings);
        let mut datasets: Vec<_> = shelf.entries.iter().map(|(id, entry)| entry.describe(id)).collect();
        datasets.sort_by_key(|dataset| std::cmp::Reverse(dataset.about.uploaded));
        Listing { node, used: shelf.used(), max_size: max_size.0, max_total: max_total.0, datasets }
    }

    pub fn show(&self, id: &str) -> Result<Dataset> {
        Ok(self.lock().entry(id)?.describe(id))
    }

    pub fn admit(&self, bytes: u64) -> Result<Upload<'_>, Refusal> {
        let (mut shelf, Settings { max_size, max_total }) = (self.lock(), self.settings);
        if bytes > max_size.0 {
            return Err(Refusal::TooLarge(max_size));
        }
        if shelf.used().saturating_add(bytes) > max_total.0 {
            return Err(Refusal::NoRoom(format!(
                "all datasets together are at most {max_total}; delete one"
            )));
        }
        if shelf.entries.len() + shelf.coming.len() >= MAX_DATASETS {
            return Err(Refusal::NoRoom(format!("there are {MAX_DATASETS} datasets already; delete one")));
        }
        let id = format!("{:016x}", wattmesh_node::random());
        shelf.coming.insert(id.clone(), bytes);
        Ok(Upload { datasets: self, path: self.folder.join(&id), id })
    }

    async fn save(&self, id: &str, about: About) -> Result<()> {
        let path = self.folder.join(id).with_extension(ABOUT);
        spawn_blocking(move || snapshot::save(&path, VERSION, &about)).await?.map(drop)
    }

    /// They must have been [parsed](parse_hints). A replay that runs keeps those it started with.
    pub async fn set_hints(&self, id: &str, hints: HintTexts) -> Result<Dataset> {
        let _alone = self.changing.lock().await;
        let about = About { hints, ..self.show(id)?.about };
        self.save(id, about.clone()).await?;
        self.lock().entry(id)?.about = about;
        self.show(id)
    }

    fn source(&self, id: &str) -> Result<Source> {
        let About { name, hints, .. } = self.show(id)?.about;
        Ok(Source { path: self.folder.join(id), name, hints: parse_hints(&hints)? })
    }

    pub async fn glimpse(&self, id: &str) -> Result<Glimpse> {
        let (source, turn) = (self.source(id)?, self.glimpses.clone().acquire_owned().await?);
        Ok(spawn_blocking(move || (glimpse::take(&source), turn).0).await?)
    }

    pub fn replay(&self, id: &str, name: &str, start: impl FnOnce(Source) -> Replay) -> Result<Dataset> {
        let (source, mut shelf) = (self.source(id)?, self.lock());
        let replays = shelf.entries.iter().filter_map(|(id, entry)| Some((id, entry.replay.as_ref()?)));
        let running: Vec<_> = replays.filter(|(_, replay)| replay.is_running()).collect();
        let conflict = if running.iter().any(|(other, _)| *other == id) {
            "it is being replayed already".into()
        } else if running.iter().any(|(_, replay)| replay.progress().name == name) {
            format!("a replay named {name} is running")
        } else if running.len() >= MAX_REPLAYS {
            format!("{MAX_REPLAYS} datasets are being replayed already")
        } else {
            let entry = shelf.entry(id)?;
            entry.replay = Some(start(source));
            return Ok(entry.describe(id));
        };
        Err(Refusal::Conflict(conflict).into())
    }

    /// Returns once its count of stored readings is final.
    pub async fn cancel(&self, id: &str) -> Result<Dataset> {
        let replay = self.lock().entry(id)?.replay.clone();
        if let Some(replay) = replay {
            replay.cancel().await;
        }
        self.show(id)
    }

    pub async fn delete(&self, id: &str) -> Result<Dataset> {
        let _alone = self.changing.lock().await;
        let entry = self.lock().entries.remove(id).ok_or(Refusal::Unknown)?;
        let (path, replay) = (self.folder.join(id), entry.replay.as_ref());
        let removal =
            spawn_blocking(move || fs::remove_file(path.with_extension(ABOUT)).and(fs::remove_file(path)));
        if let Some(replay) = replay {
            replay.cancel().await;
        }
        removal.await?.context("cannot remove its file")?;
        Ok(entry.describe(id))
    }
}
