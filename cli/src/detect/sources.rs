//! Which files to read, and in what order.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use walkdir::WalkDir;
use wattmesh_formats::{Hints, meter_name};

/// Archives and workbooks are not among these: they may hold readings, and the user should hear of them.
const OTHER_EXTENSIONS: &[&str] = &[
    "md", "rst", "html", "htm", "css", "js", "pdf", "doc", "docx", "png", "jpg", "jpeg", "gif", "svg",
    "toml", "yaml", "yml", "ini", "cfg", "conf", "lock", "py", "pyc", "ipynb", "r", "sh", "bak", "tmp", "db",
];
const OTHER_STEMS: &[&str] = &["readme", "license", "licence", "copying", "notice", "changelog", "makefile"];

pub struct Source {
    pub path: PathBuf,
    /// With the meter that the file stands for, if no column names one.
    pub hints: Hints,
    copy: Option<NamedTempFile>,
}

impl Source {
    /// Makes sure that it can be read twice, by copying a pipe into a temporary file.
    pub fn keep(&mut self) -> Result<()> {
        let path = if self.path == Path::new("-") { Path::new("/dev/stdin") } else { &self.path };
        if path.exists() && (path != self.path || !path.is_file()) {
            let mut copy = NamedTempFile::with_prefix(format!("{}-", meter_name(path)))?;
            io::copy(&mut File::open(path)?, &mut copy).context("cannot keep a copy of the input")?;
            self.hints.meter.get_or_insert(meter_name(path).parse()?);
            self.path = self.copy.insert(copy).path().into();
        }
        Ok(())
    }
}

/// Replaces each folder with the data files under it. A file that is named twice is read once.
pub fn find(arguments: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for argument in arguments {
        paths.extend(if argument.is_dir() { walk(argument)? } else { vec![argument.clone()] });
    }
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(identity(path)));
    Ok(paths)
}

/// The same for every path to one file.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    let entries = WalkDir::new(folder).follow_links(true).into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || !entry.is_hidden()) {
        let entry = entry?;
        if entry.file_type().is_file() && may_hold_data(entry.path()) {
            paths.push(entry.into_path());
        }
    }
    ensure!(!paths.is_empty(), "{} holds no data files", folder.display());
    paths.sort_by_cached_key(|path| path.iter().map(natural_order).collect::<Vec<_>>());
    Ok(paths)
}

fn may_hold_data(path: &Path) -> bool {
    let is_among = |part: Option<&OsStr>, list: &[&str]| {
        part.is_some_and(|part| list.iter().any(|known| part.eq_ignore_ascii_case(known)))
    };
    !(is_among(path.extension(), OTHER_EXTENSIONS) || is_among(path.file_prefix(), OTHER_STEMS))
}

/// A key that puts `day-2` before `day-10`.
pub fn natural_order(name: impl AsRef<OsStr>) -> Vec<u8> {
    let pieces = name.as_ref().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let padding =
        |piece: &[u8]| if piece[0].is_ascii_digit() { 20usize.saturating_sub(piece.len()) } else { 0 };
    pieces.flat_map(|piece| std::iter::repeat_n(b'0', padding(piece)).chain(piece.iter().copied())).collect()
}

/// Gives a meter's name to the files whose stem would not do, and says so.
pub fn name(paths: Vec<PathBuf>, hints: &Hints) -> Result<Vec<Source>> {
    let meters = wattmesh_formats::paths::meters(
        &paths.iter().map(std::path::absolute).collect::<io::Result<Vec<_>>>()?,
    );
    let mut sources = Vec::with_capacity(paths.len());
    let mut is_explained = false;
    for (path, meter) in paths.into_iter().zip(meters) {
        let mut hints = hints.clone();
        if hints.meter.is_none() && meter != meter_name(&path) {
            if !std::mem::replace(&mut is_explained, true) {
                eprintln!(
                    "Folders name the meter where no column or file name does: {} is {meter}",
                    path.display()
                );
            }
            hints.meter = Some(meter.parse().with_context(|| format!("the meter of {}", path.display()))?);
        }
        sources.push(Source { path, hints, copy: None });
    }
    Ok(sources)
}
