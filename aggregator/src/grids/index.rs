//! The grids' cells in sled. It follows from the versions, and is rebuilt from them when it is lost or is another's.
//!
//! (grid, entity, attribute, time) gives a value. The attributes that one version sets at one time share a record.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use log::warn;
use wattmesh_protocol::{Millis, to_bytes};
use wattmesh_topology::{Cell, Cells, Entity, History, Revision, Value, revisions};

use super::shelf::{Header, Tag};

/// An index of another version is rebuilt.
const VERSION: u8 = 1;
/// Holds the version, how many of the grids' versions it has begun, the last one's tag, and whether that is whole.
const PROGRESS: &[u8] = b"!";
/// A key ends with a zero, the time, and the version's number.
const SUFFIX: usize = 17;

pub struct Index {
    folder: PathBuf,
    /// Not opened until there is a grid.
    db: Option<sled::Db>,
}

/// The cells of one grid.
pub struct Table<'a> {
    db: Option<&'a sled::Db>,
    grid: &'a str,
}

impl Index {
    pub fn new(folder: PathBuf) -> Index {
        Index { folder, db: None }
    }

    pub fn catch_up(&mut self, versions: &[(Header, Vec<u8>)]) -> Result<()> {
        if versions.is_empty() {
            self.db = None;
            return Ok(());
        }
        self.resume(versions).or_else(|cause| {
            warn!("rebuilding the grids' index: {cause:#}");
            let folder = &self.folder;
            std::fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
            self.resume(versions)
        })
    }

    fn resume(&mut self, versions: &[(Header, Vec<u8>)]) -> Result<()> {
        let open = || sled::Config::new().path(&self.folder).cache_capacity(32 << 20).open();
        let (db, mut done) = (self.db.take().map_or_else(open, Ok)?, 0);
        if let Some(progress) = db.get(PROGRESS)? {
            let (version, count, tag, is_whole): (u8, usize, Tag, bool) = postcard::from_bytes(&progress)?;
            ensure!(version == VERSION, "it is of another version");
            let last = count.checked_sub(1).and_then(|last| versions.get(last));
            ensure!(last.is_some_and(|(header, _)| header.tag == tag), "it is of another control log");
            done = count - usize::from(!is_whole);
        }
        for (count, (header, bytes)) in (1_usize..).zip(versions).skip(done) {
            let mut records: Vec<_> =
                revisions(bytes).flat_map(|revision| records(header, revision)).collect();
            // sled is several times as fast in order.
            records.sort_unstable();
            let note =
                |is_whole: bool| db.insert(PROGRESS, to_bytes(&(VERSION, count, header.tag, is_whole)));
            note(false)?;
            records.into_iter().try_for_each(|(key, cells)| db.insert(key, cells).map(drop))?;
            note(true)?;
        }
        self.db = Some(db);
        Ok(())
    }

    pub fn table<'a>(&'a self, grid: &'a str) -> Table<'a> {
        Table { db: self.db.as_ref(), grid }
    }
}

fn prefix(grid: &str, entity: &Entity) -> Vec<u8> {
    let (class, name) = match entity {
        Entity::Element(id) => (b'e', id),
        Entity::Meter(name) => (b'm', name),
    };
    [grid.as_bytes(), &[0, class], name.as_bytes(), &[0]].concat()
}

fn records(header: &Header, Revision { entity, mut cells }: Revision) -> Vec<(Vec<u8>, Vec<u8>)> {
    let prefix = prefix(&header.grid, &entity);
    cells.sort_by_key(|(cell, _)| cell.time);
    let record = |cells: &[(Cell, Option<Millis>)]| {
        // Flipping the sign makes the bytes sort as the times do.
        let key = [&prefix[..], &(cells[0].0.time ^ Millis::MIN).to_be_bytes(), &header.tag.0.to_be_bytes()];
        let values: Vec<_> = cells.iter().map(|(cell, _)| (&cell.attribute, &cell.value)).collect();
        (key.concat(), to_bytes(&values))
    };
    cells.chunk_by(|a, b| a.0.time == b.0.time).map(record).collect()
}

impl Table<'_> {
    fn scan(&self, prefix: Vec<u8>) -> impl Iterator<Item = io::Result<(Entity, History)>> {
        let mut records = self.db.map(|db| db.scan_prefix(prefix)).into_iter().flatten().peekable();
        let owner = move |key: &[u8]| -> Option<Entity> {
            let (class, name) =
                key.get(self.grid.len() + 1..key.len().checked_sub(SUFFIX)?)?.split_first()?;
            let name = std::str::from_utf8(name).ok()?.into();
            Some(if *class == b'e' { Entity::Element(name) } else { Entity::Meter(name) })
        };
        std::iter::from_fn(move || {
            Some(records.next()?.map_err(io::Error::from).and_then(|(first, values)| {
                let (entity, mut history) = (owner(&first).ok_or_else(damaged)?, History::default());
                let is_next = |key: &[u8]| key.starts_with(&first[..=first.len() - SUFFIX]);
                add(&mut history, &first, &values).ok_or_else(damaged)?;
                while let Some(Ok((key, values))) =
                    records.next_if(|next| matches!(next, Ok((key, _)) if is_next(key)))
                {
                    add(&mut history, &key, &values).ok_or_else(damaged)?;
                }
                Ok((entity, history))
            }))
        })
    }
}

fn add(history: &mut History, key: &[u8], values: &[u8]) -> Option<()> {
    let time = Millis::from_be_bytes(*key.last_chunk::<16>()?.first_chunk()?) ^ Millis::MIN;
    let values: Vec<(String, Option<Value>)> = postcard::from_bytes(values).ok()?;
    values.into_iter().for_each(|(attribute, value)| history.insert(Cell { time, attribute, value }));
    Some(())
}

fn damaged() -> io::Error {
    io::Error::other("the grids' index is damaged; stop the node and delete its `topology` folder")
}

impl Cells for Table<'_> {
    fn history(&self, entity: &Entity) -> io::Result<History> {
        let found = self.scan(prefix(self.grid, entity)).next().transpose()?;
        Ok(found.map(|(_, history)| history).unwrap_or_default())
    }

    fn histories(&self) -> impl Iterator<Item = io::Result<(Entity, History)>> {
        self.scan([self.grid.as_bytes(), &[0]].concat())
    }
}
