//! The files of a log, named `<offset>-<items>.v<version>.log` after the place where they start.
//!
//! The version is that of the payloads. It is in the name, where damage to the content cannot reach it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wattmesh_protocol::sort;

use super::Cursor;
use super::held::Shared;

#[derive(Clone, Debug)]
pub struct Segments {
    pub folder: PathBuf,
    pub version: u8,
    /// What follows them, if the log is hardy.
    pub held: Option<Shared>,
}

impl Segments {
    pub fn new(folder: &Path, version: u8) -> Segments {
        Segments { folder: folder.into(), version, held: None }
    }

    pub fn path(&self, start: Cursor) -> PathBuf {
        self.folder.join(format!("{:016x}-{:016x}.v{}.log", start.offset, start.items, self.version))
    }

    /// Where each segment starts, oldest first.
    pub fn list(&self) -> Result<Vec<Cursor>> {
        let mut starts = Vec::new();
        for file in
            self.folder.read_dir().with_context(|| format!("cannot list {}", self.folder.display()))?
        {
            let path = file?.path();
            let Some((start, version)) = parse_name(&path) else { continue };
            ensure!(version == self.version, "{} was written by a newer release of wattmesh", path.display());
            starts.push(start);
        }
        sort::by(&mut starts, Ord::cmp);
        Ok(starts)
    }
}

fn parse_name(path: &Path) -> Option<(Cursor, u8)> {
    let (start, version) = path.file_name()?.to_str()?.strip_suffix(".log")?.split_once(".v")?;
    let (offset, items) = start.split_once('-')?;
    let start =
        Cursor { offset: u64::from_str_radix(offset, 16).ok()?, items: u64::from_str_radix(items, 16).ok()? };
    Some((start, version.parse().ok()?))
}
