//! `file`: appends CSV or JSON lines, exactly once.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use wattmesh_formats::output::CsvWriter;

use super::{Confined, Failure, Load, Shortfall, Sink, Site, json};

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub path: Confined,
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Csv,
    Jsonl,
}

/// How long one file was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    path: PathBuf,
    identity: Identity,
    length: u64,
}

/// The inode, and its birth where that is known, since inodes are used again.
type Identity = (u64, Option<SystemTime>);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.ino(), metadata.created().ok())
}

impl Mark {
    /// Cuts off what was written after it, even if the file has since been renamed within its folder.
    pub fn roll_back(&self) -> io::Result<()> {
        let Some(folder) = self.path.parent().filter(|folder| folder.exists()) else { return Ok(()) };
        let renamed = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        let has_grown = |path: &PathBuf| {
            fs::metadata(path)
                .is_ok_and(|found| identity(&found) == self.identity && found.len() > self.length)
        };
        let mut candidates =
            [self.path.clone()].into_iter().chain(renamed.filter(|_| self.identity.1.is_some()));
        let Some(path) = candidates.find(has_grown) else { return Ok(()) };
        let file = File::options().write(true).open(path)?;
        file.set_len(self.length).and_then(|()| file.sync_data())
    }
}

pub struct Output {
    file: File,
    mark: Mark,
    /// `None` for JSON lines.
    csv: Option<CsvWriter>,
}

impl Settings {
    pub fn open(&self, site: &Site) -> Result<Output> {
        let path = self.path.under(&site.output_dir);
        let create = || {
            let folder = path.parent().unwrap_or(&site.output_dir);
            fs::create_dir_all(folder)?;
            let file = File::options().append(true).create(true).open(&path)?;
            File::open(folder)?.sync_all().map(|()| file)
        };
        let file = create().with_context(|| format!("cannot write {}", path.display()))?;
        // A destination that has just been removed may still be finishing.
        file.try_lock().with_context(|| format!("something else is writing {}", path.display()))?;
        let is_named_json =
            path.extension().is_some_and(|end| end == "jsonl" || end == "ndjson" || end == "json");
        let is_csv = self.format.map_or(!is_named_json, |format| format == Format::Csv);
        let mut first = Vec::new();
        File::open(&path)?.take(1).read_to_end(&mut first)?;
        let is_mixed = first.first().is_some_and(|&byte| (byte == b'{') == is_csv);
        ensure!(!is_mixed, "{} holds another format; move it away, or choose another `path`", path.display());
        let metadata = file.metadata()?;
        let mark = Mark { path, identity: identity(&metadata), length: metadata.len() };
        Ok(Output { file, mark, csv: is_csv.then(|| CsvWriter::new(true).with_weights(true)) })
    }
}

impl Output {
    fn text(&mut self, Load { catalog, readings, .. }: Load<'_>) -> Vec<u8> {
        let mut text = Vec::new();
        if let Some(csv) = &mut self.csv {
            if self.mark.length == 0 {
                csv.header(&mut text);
            }
            csv.readings(&mut text, catalog, readings.iter().copied());
        } else {
            for &(series, reading) in readings {
                json::write(&mut text, &catalog[series], reading);
                text.push(b'\n');
            }
        }
        text
    }
}

impl Sink for Output {
    fn capacity(&self) -> usize {
        1 << 16
    }

    fn send(&mut self, load: Load<'_>) -> Result<Shortfall, Failure> {
        let text = self.text(load);
        let written = self.file.write_all(&text).and_then(|()| self.file.sync_data());
        // A full disk leaves part of the load behind, and the next attempt brings all of it.
        let written = written.or_else(|error| self.mark.roll_back().and(Err(error)));
        written.with_context(|| format!("cannot write {}", self.mark.path.display()))?;
        self.mark.length += text.len() as u64;
        Ok(Shortfall::default())
    }

    /// It has been moved, deleted or emptied.
    fn is_stale(&self) -> bool {
        let Mark { path, identity: known, length } = &self.mark;
        !fs::metadata(path).is_ok_and(|found| identity(&found) == *known && found.len() == *length)
    }

    fn mark(&self) -> Option<Mark> {
        Some(self.mark.clone())
    }
}
