//! One value in one file: `wmsn`, a version byte, the value in postcard, and a CRC-32 of all that.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use log::warn;
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: &[u8; 4] = b"wmsn";
const BUFFER: usize = 64 << 10;

/// Replaces the file durably and at one stroke, and returns its size.
pub fn save(path: &Path, version: u8, value: &impl Serialize) -> Result<u64> {
    let draft = path.with_extension("new");
    let replace = || -> Result<u64> {
        let mut file = File::create(&draft)?;
        write(&mut file, version, value)?;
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
        let bytes = encode(version, value)?;
        file.write_all(&bytes)?;
        // Even to the same length, a cut is an entry in the file system's journal, for which the next sync waits.
        if file.metadata()?.len() > bytes.len() as u64 {
            file.set_len(bytes.len() as u64)?;
        }
        Ok(())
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
        Some((&found, payload)) if found == version => match postcard::from_bytes(payload) {
            Ok(value) => Some(value),
            Err(_) => bail!("{name} is intact, but was written by another build of wattmesh"),
        },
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

fn write(file: &mut dyn Write, version: u8, value: &impl Serialize) -> Result<()> {
    let held = [&MAGIC[..], &[version]].concat();
    Ok(postcard::serialize_with_flavor(
        value,
        Output { file, held, sum: crc32fast::Hasher::new(), written: Ok(()) },
    )??)
}

/// postcard's own would make a call for each byte, and report a full disk as a full buffer.
struct Output<'a> {
    file: &'a mut dyn Write,
    held: Vec<u8>,
    sum: crc32fast::Hasher,
    written: io::Result<()>,
}

impl Output<'_> {
    #[cold]
    fn spill(&mut self) {
        self.sum.update(&self.held);
        if self.written.is_ok() {
            self.written = self.file.write_all(&self.held);
        }
        self.held.clear();
    }
}

impl Flavor for Output<'_> {
    type Output = io::Result<()>;

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.held.push(byte);
        Ok(())
    }

    /// Every number of more than a byte comes this way, so it alone keeps the buffer small.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if self.held.len() + bytes.len() > BUFFER {
            self.spill();
        }
        match *bytes {
            [byte] => self.held.push(byte),
            _ => self.held.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(mut self) -> postcard::Result<io::Result<()>> {
        self.spill();
        Ok(self.written.and_then(|()| self.file.write_all(&self.sum.finalize().to_le_bytes())))
    }
}
