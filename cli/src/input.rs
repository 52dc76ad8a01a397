//! Reads files one after another, and tells the user how each went.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use log::{error, warn};
use wattmesh_formats::{Hints, Reader};
use wattmesh_protocol::{Catalog, Rows};

/// Readings handled at a time: they stay in the processor's cache.
const CHUNK: usize = 16_384;
/// Further bad lines of a file are only counted.
const BAD_LINES_SHOWN: u64 = 20;

/// A file that cannot be read does not stop the others, but the result is then an error.
pub fn read_all(
    paths: &[PathBuf],
    hints: &Hints,
    catalog: &mut Catalog,
    mut take: impl FnMut(&mut Catalog, &Rows) -> Result<()>,
) -> Result<()> {
    let mut failures = 0;
    for path in paths {
        if let Err(cause) = read_one(path, hints, catalog, &mut take)? {
            error!("{}: {cause}", path.display());
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} of {} files could not be read", paths.len());
    Ok(())
}

/// The inner error is the file's; the outer is `take`'s.
fn read_one(
    path: &Path,
    hints: &Hints,
    catalog: &mut Catalog,
    take: &mut impl FnMut(&mut Catalog, &Rows) -> Result<()>,
) -> Result<Result<(), wattmesh_formats::Error>> {
    let mut reader = match Reader::open(path, hints) {
        Ok(reader) => reader,
        Err(cause) => return Ok(Err(cause)),
    };
    let (mut rows, mut bad_lines) = (Rows::default(), 0);
    let outcome = loop {
        rows.clear();
        let more = reader.read(catalog, &mut rows, CHUNK, |bad| {
            bad_lines += 1;
            if bad_lines <= BAD_LINES_SHOWN {
                warn!("{}: {bad}", path.display());
            }
        });
        take(catalog, &rows)?;
        if !matches!(more, Ok(true)) {
            break more.map(drop);
        }
    };
    if outcome.is_ok() {
        eprintln!("{}: {}", path.display(), reader.description());
    }
    if bad_lines > 0 {
        warn!(
            "{}: {bad_lines} bad {} left out",
            path.display(),
            if bad_lines == 1 { "line" } else { "lines" }
        );
    }
    Ok(outcome)
}
