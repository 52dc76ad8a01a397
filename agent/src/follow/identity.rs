//! How a file is recognised: by its inode, and by the bytes that were read from it.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use wattmesh_formats::Input;
use wattmesh_protocol::{Millis, SECOND};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    device: u64,
    inode: u64,
    /// Tells a reused inode from the old one, where the file system records it.
    born: Option<Duration>,
}

impl Identity {
    pub fn is_unique(&self) -> bool {
        self.born.is_some()
    }
}

/// What changes when a file is written, renamed or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub identity: Identity,
    pub len: u64,
    pub modified: Millis,
    pub changed: Millis,
    pub is_deleted: bool,
}

impl From<Metadata> for Stamp {
    fn from(about: Metadata) -> Self {
        let millis =
            |seconds: i64, nanos: i64| seconds.saturating_mul(SECOND).saturating_add(nanos / 1_000_000);
        let born = about.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Stamp {
            identity: Identity { device: about.dev(), inode: about.ino(), born },
            len: about.len(),
            modified: millis(about.mtime(), about.mtime_nsec()),
            changed: millis(about.ctime(), about.ctime_nsec()),
            is_deleted: about.nlink() == 0,
        }
    }
}

/// A regular file and where it is.
#[derive(Clone, Debug)]
pub struct Found {
    pub path: PathBuf,
    pub stamp: Stamp,
}

impl Found {
    pub fn at(path: PathBuf) -> Option<Found> {
        let about = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        Some(Found { path, stamp: about.into() })
    }

    /// Opens the file, unless another has taken its place.
    pub fn open(path: &Path, identity: Identity) -> io::Result<File> {
        let file = File::open(path)?;
        if Stamp::from(file.metadata()?).identity == identity {
            Ok(file)
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }
}

/// Hashes of the first and the last bytes that were read. Only the last tell files with one header apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    head: u64,
    tail: u64,
}

impl Fingerprint {
    pub const SPAN: usize = 512;

    /// How many of the bytes before `offset` each hash covers.
    pub fn span(offset: u64) -> usize {
        offset.min(Self::SPAN as u64) as usize
    }

    /// Moves to the end of `bytes`, which begin at `start` and reach back a span before the old offset.
    pub fn advance(&mut self, start: u64, bytes: &[u8]) {
        let span = bytes.len().min(Self::SPAN);
        if start == 0 {
            self.head = xxh3_64(&bytes[..span]);
        }
        self.tail = xxh3_64(&bytes[bytes.len() - span..]);
    }

    /// Of the first `len` bytes.
    pub fn of(file: &File, len: u64) -> io::Result<Self> {
        let span = Self::span(len);
        let hashes = hash(file, 0, span)?.zip(hash(file, len - span as u64, span)?);
        hashes.map(|(head, tail)| Fingerprint { head, tail }).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// Like [`fits`](Self::fits), for what a gzip file holds.
    pub fn fits_unpacked(&self, input: &mut Input, offset: u64) -> bool {
        let span = Self::span(offset);
        [(0, self.head), (offset - span as u64, self.tail)].into_iter().all(|(start, hash)| {
            let (bytes, mut filled) = (&mut [0; Self::SPAN][..span], 0);
            while let Ok(count @ 1..) = input.read_at(&mut bytes[filled..], start + filled as u64) {
                filled += count;
            }
            xxh3_64(&bytes[..filled]) == hash
        })
    }

    pub fn starts(&self, file: &File, offset: u64) -> io::Result<bool> {
        Ok(hash(file, 0, Self::span(offset))? == Some(self.head))
    }

    /// Whether the file has, up to `offset`, the content that was read.
    pub fn fits(&self, file: &File, offset: u64) -> io::Result<bool> {
        let span = Self::span(offset);
        Ok(offset == 0
            || hash(file, offset - span as u64, span)? == Some(self.tail) && self.starts(file, offset)?)
    }
}

/// `None` if the file ends too soon.
pub fn hash(file: &File, start: u64, len: usize) -> io::Result<Option<u64>> {
    let bytes = &mut [0; Fingerprint::SPAN][..len];
    match file.read_exact_at(bytes, start) {
        Ok(()) => Ok(Some(xxh3_64(bytes))),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether `path` is what rotation would call `original`: `a.csv.1`, `a.1.csv` or `a-20240101.csv`.
pub fn is_rotated_name(path: &Path, original: &Path) -> bool {
    let added = path
        .file_name()
        .zip(original.file_stem())
        .and_then(|(name, stem)| name.as_encoded_bytes().strip_prefix(stem.as_encoded_bytes()));
    let has_date = |added: &[u8]| added.iter().filter(|byte| byte.is_ascii_digit()).count() >= 6;
    path != original
        && path.parent() == original.parent()
        && added.is_some_and(|added| added.starts_with(b".") || has_date(added))
}
