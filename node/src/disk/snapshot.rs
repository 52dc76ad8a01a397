//! One value in one file: `wmsn`, a version byte, the value in postcard, and a CRC-32 of all that.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use log::warn;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: &[u8; 4] = b"wmsn";

/// Replaces the file durably and at one stroke, and returns its size.
pub fn save(path: &Path, version: u8, value: &impl Serialize) -> Result<u64> {
    let draft = path.with_extension("new");
    let replace = || -> Result<u64> {
        let file = File::create(&draft)?;
        write(&file, version, value)?;
        file.sync_data()?;
        fs::rename(&draft, path)?;
        super::sync_name(path)?;
        Ok(file.metadata()?.len())
    };
    // Half a draft would keep a disk full.
    replace()
        .inspect_err(|_| _ = fs::remove_file(&draft))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes in place with no sync, for a small value that may be lost.
pub fn overwrite(path: &Path, version: u8, value: &impl Serialize) -> Result<()> {
    let replace = || -> Result<()> {
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        write(&file, version, value)?;
        let length = io::Seek::stream_position(&mut file)?;
        Ok(file.set_len(length)?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if the file is missing or damaged.
pub fn load<T: DeserializeOwned>(path: &Path, version: u8) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    decode(&bytes, version, &path.display())
}

/// The same, and a file that the disk cannot read counts as damaged.
pub fn load_hardily<T: DeserializeOwned>(path: &Path, version: u8) -> Result<Option<T>> {
    match load(path, version) {
        Err(error) if super::is_unreadable(&error) => {
            warn!("{error:#}; going on without it");
            Ok(None)
        }
        loaded => loaded,
    }
}

/// From what a file of that name holds.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], version: u8, name: &dyn Display) -> Result<Option<T>> {
    let intact =
        bytes.split_last_chunk().filter(|(content, sum)| crc32fast::hash(content).to_le_bytes() == **sum);
    let value = match intact.and_then(|(content, _)| content.strip_prefix(MAGIC)?.split_first()) {
        Some((&found, payload)) if found == version => postcard::from_bytes(payload).ok(),
        Some(_) => bail!("{name} was written by a newer release of wattmesh"),
        None => None,
    };
    if value.is_none() {
        warn!("{name} is damaged; going on without it");
    }
    Ok(value)
}

/// What the file would hold.
pub fn encode(version: u8, value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write(&mut bytes, version, value).map(|()| bytes)
}

fn write(file: impl Write, version: u8, value: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, Summing(file, crc32fast::Hasher::new()));
    out.write_all(MAGIC)?;
    out.write_all(&[version])?;
    // postcard would report a full disk as a full buffer.
    let mut noting = Noting(&mut out, None);
    if let Err(error) = postcard::to_io(value, &mut noting) {
        return Err(noting.1.map_or(error.into(), Into::into));
    }
    let Summing(mut file, sum) = out.into_inner().map_err(io::IntoInnerError::into_error)?;
    Ok(file.write_all(&sum.finalize().to_le_bytes())?)
}

/// Keeps the error of a write that failed.
struct Noting<W>(W, Option<io::Error>);

impl<W: Write> Write for Noting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes).map(|()| bytes.len()).map_err(|error| self.1.insert(error).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Summing<W>(W, crc32fast::Hasher);

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
