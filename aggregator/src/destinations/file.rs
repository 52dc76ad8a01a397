//! `file`: appends CSV or JSON lines, exactly once.

use std::fs::{self, File, Metadata, TryLockError};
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
    ///
    /// It fails, and cuts nothing, while an [`Output`] has the file. A node that was paused past a takeover may.
    pub fn roll_back(&self) -> io::Result<()> {
        let Some(folder) = self.path.parent().filter(|folder| folder.exists()) else { return Ok(()) };
        let renamed = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        let has_grown = |path: &PathBuf| fs::metadata(path).is_ok_and(|found| self.is_outgrown_by(&found));
        let mut candidates =
            [self.path.clone()].into_iter().chain(renamed.filter(|_| self.identity.1.is_some()));
        let Some(path) = candidates.find(has_grown) else { return Ok(()) };
        let file = File::options().write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => self.cut(&file),
            Err(TryLockError::WouldBlock) => Err(io::Error::other("something else is writing it")),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Only for the holder of the file's lock.
    fn cut(&self, file: &File) -> io::Result<()> {
        if !self.is_outgrown_by(&file.metadata()?) {
            return Ok(());
        }
        file.set_len(self.length).and_then(|()| file.sync_data())
    }

    fn is_outgrown_by(&self, found: &Metadata) -> bool {
        identity(found) == self.identity && found.len() > self.length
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
        let written = written.or_else(|error| self.mark.cut(&self.file).and(Err(error)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_cut_back_by_its_holder_or_once_it_has_none() {
        let folder = tempfile::tempdir().unwrap();
        let site =
            Site { output_dir: folder.path().into(), secrets_dir: PathBuf::new(), broker: None, kafka: None };
        let text = || fs::read_to_string(folder.path().join("a.csv")).unwrap();
        fs::write(folder.path().join("a.csv"), "kept\n").unwrap();
        let mut holder = Settings { path: Confined("a.csv".into()), format: None }.open(&site).unwrap();
        let mark = holder.mark().unwrap();

        holder.file.write_all(b"more\n").unwrap();
        assert!(mark.roll_back().is_err());
        assert_eq!(text(), "kept\nmore\n");
        mark.cut(&holder.file).unwrap();
        assert_eq!(text(), "kept\n");

        holder.file.write_all(b"more\n").unwrap();
        drop(holder);
        mark.roll_back().unwrap();
        assert_eq!(text(), "kept\n");
    }
}
