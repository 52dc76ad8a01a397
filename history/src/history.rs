//! One partition's history as its readers see it. Its methods block.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use log::warn;

use crate::file::{Footer, Want};
use crate::manifest::{File, Manifest};
use crate::sheet::{Place, Sheets};
use crate::storage::{Location, Storage};

pub struct History {
    pub(crate) storage: Storage,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    manifest: Arc<Manifest>,
    /// By file, once it has been read.
    footers: BTreeMap<String, Arc<Footer>>,
    /// By file and row group, or the whole file: the rows that could not be read when last tried.
    damaged: BTreeMap<(String, Option<usize>), u64>,
}

/// A file has been merged into another since the reading began.
#[derive(Debug, thiserror::Error)]
#[error("a file of the history has just been replaced")]
pub(crate) struct Replaced;

impl History {
    pub(crate) fn new(location: Location, partition: u8) -> History {
        History { storage: Storage { location, partition }, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.known().manifest.clone()
    }

    /// The readings in files that are known to be damaged or missing.
    pub fn damaged(&self) -> u64 {
        self.known().damaged.values().sum()
    }

    pub(crate) fn is_whole(&self, file: &File) -> bool {
        !self.known().damaged.keys().any(|(name, _)| *name == file.name)
    }

    pub(crate) fn adopt(&self, newer: Manifest) {
        let Known { manifest, footers, damaged } = &mut *self.known();
        if newer.round > manifest.round {
            let names: foldhash::HashSet<_> = newer.files.iter().map(|file| &file.name).collect();
            footers.retain(|name, _| names.contains(name));
            damaged.retain(|(name, _), _| names.contains(name));
            drop(names);
            *manifest = Arc::new(newer);
        }
    }

    /// Takes up what another owner has committed.
    pub(crate) fn reload(&self) -> Result<()> {
        let own = self.manifest().round;
        match self.storage.rounds()?.last() {
            Some(&round) if round == own => {}
            Some(&round) if round > own => {
                self.adopt(self.storage.manifest(round)?.context("its manifest is damaged")?)
            }
            _ => {
                bail!("the history is no longer in its storage; put it back, or restart to go on without it")
            }
        }
        Ok(())
    }

    /// The file's readings that may be wanted. What is damaged is left out, and counted.
    pub(crate) fn sheets(
        self: &Arc<Self>,
        file: &File,
        want: &Want,
        after: Option<&Place>,
    ) -> Result<Sheets> {
        let Some(footer) = self.footer(file)? else {
            ensure!(want.skips_damage, "{} in the history is damaged", file.name);
            return Ok(Box::new(std::iter::empty()));
        };
        let is_wanted = |index: &usize| footer.groups[*index].may_have(&want.selection, after);
        let groups: Vec<_> = (0..footer.groups.len()).filter(is_wanted).collect();
        let (history, name, want) = (self.clone(), file.name.clone(), want.clone());
        Ok(Box::new(groups.into_iter().map(move |index| {
            let group = &footer.groups[index];
            let read = history.storage.read(&name, group.bytes())?.map(|bytes| group.read(bytes, &want));
            let sheet = history.screen((&name, Some(index)), group.rows as u64, read)?;
            ensure!(sheet.is_some() || want.skips_damage, "{name} in the history is damaged");
            Ok(sheet.unwrap_or_default())
        })))
    }

    fn footer(&self, file: &File) -> Result<Option<Arc<Footer>>> {
        if let Some(footer) = self.known().footers.get(&file.name) {
            return Ok(Some(footer.clone()));
        }
        let read = self.storage.read(&file.name, file.footer.clone())?.map(|bytes| {
            ensure!(crc32fast::hash(&bytes) == file.checksum, "its footer has the wrong checksum");
            Footer::decode(&bytes).map(Arc::new)
        });
        let footer = self.screen((&file.name, None), file.rows, read)?;
        self.known().footers.extend(footer.clone().map(|footer| (file.name.clone(), footer)));
        Ok(footer)
    }

    /// Notes whether a part of a file could be read. `read` is `None` for one that is not there.
    fn screen<T>(
        &self,
        (name, group): (&str, Option<usize>),
        rows: u64,
        read: Option<Result<T>>,
    ) -> Result<Option<T>> {
        let key = (name.to_string(), group);
        let cause = match read {
            Some(Ok(part)) => {
                self.known().damaged.remove(&key);
                return Ok(Some(part));
            }
            Some(Err(cause)) => format!("{cause:#}"),
            None => self.reload().map(|()| "it is missing or cut short".into())?,
        };
        let mut known = self.known();
        if !known.manifest.files.iter().any(|file| file.name == name) {
            bail!(Replaced);
        }
        if known.damaged.insert(key, rows).is_none() {
            warn!("{name} in the history has lost {rows} readings: {cause}");
        }
        Ok(None)
    }
}
