//! The bytes of a file or a stream, unpacked if they are gzip, by their offset.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;

pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The bytes as they are stored.
#[derive(Clone, Debug)]
struct Stored {
    file: Arc<File>,
    at: u64,
    /// Only a regular file has one, and can be read twice.
    size: Option<u64>,
    /// What was taken from a stream to see whether it is gzip.
    peeked: Vec<u8>,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match (self.size, self.peeked.get(self.at as usize..)) {
            (Some(size), _) => {
                let room = size.saturating_sub(self.at).min(buffer.len() as u64) as usize;
                self.file.read_at(&mut buffer[..room], self.at)?
            }
            (None, Some(mut peeked @ [_, ..])) => peeked.read(buffer)?,
            (None, _) => (&*self.file).read(buffer)?,
        };
        self.at += count as u64;
        Ok(count)
    }
}

#[derive(Debug)]
pub struct Input {
    stored: Stored,
    gzip: Option<Box<MultiGzDecoder<Stored>>>,
    /// The offset of the next byte to come.
    at: u64,
    /// The start of a stream, while it may be asked for again.
    kept: Vec<u8>,
    is_keeping: bool,
}

impl Input {
    /// The first `size` bytes of a regular file, or with no size a stream.
    pub fn new(file: Arc<File>, size: Option<u64>) -> io::Result<Input> {
        let (mut stored, mut peeked) = (Stored { file, at: 0, size, peeked: Vec::new() }, Vec::new());
        stored.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut peeked)?;
        let stored = Stored { at: 0, peeked, ..stored };
        let gzip = (stored.peeked == GZIP_MAGIC).then(|| Box::new(MultiGzDecoder::new(stored.clone())));
        Ok(Input { stored, gzip, at: 0, kept: Vec::new(), is_keeping: size.is_none() })
    }

    pub fn is_gzip(&self) -> bool {
        self.gzip.is_some()
    }

    /// As stored.
    pub fn size(&self) -> Option<u64> {
        self.stored.size
    }

    /// How many of the stored bytes it took to unpack so far.
    pub(crate) fn unpacked(&self) -> Option<u64> {
        self.gzip.as_ref().map(|gzip| gzip.get_ref().at)
    }

    pub(crate) fn can_go_back(&self) -> bool {
        self.is_keeping || self.stored.size.is_some()
    }

    /// Says that a stream will be read once more from its start, and never again.
    pub(crate) fn stop_keeping(&mut self) {
        self.is_keeping = false;
    }

    /// Some bytes from `offset` on, or none at the end. Going back in gzip unpacks it again.
    pub fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if let Some(mut kept @ [_, ..]) = self.kept.get(offset as usize..) {
            return kept.read(buffer);
        }
        match &mut self.gzip {
            _ if self.stored.size.is_none() => {}
            None => (self.stored.at, self.at) = (offset, offset),
            Some(gzip) if offset < self.at => {
                (**gzip, self.at) = (MultiGzDecoder::new(self.stored.clone()), 0)
            }
            Some(_) => {}
        }
        while self.at < offset {
            let unwanted = (offset - self.at).min(buffer.len() as u64) as usize;
            if self.next(&mut buffer[..unwanted])? == 0 {
                return Ok(0);
            }
        }
        self.next(buffer)
    }

    fn next(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.gzip {
            Some(gzip) => gzip.read(buffer).map_err(|error| match error.raw_os_error() {
                Some(_) => error,
                None => io::Error::new(
                    ErrorKind::InvalidData,
                    format!("its gzip is damaged or cut short: {error}"),
                ),
            })?,
            None => self.stored.read(buffer)?,
        };
        self.at += count as u64;
        match self.is_keeping {
            true => self.kept.extend_from_slice(&buffer[..count]),
            false => self.kept = Vec::new(),
        }
        Ok(count)
    }
}
