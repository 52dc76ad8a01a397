//! A file that was given its room beforehand, so that a full disk can still take a copy of what a log holds in memory.
//!
//! It has two slots. One is added to until the held records lose their oldest. The rest then go to the other, so a
//! torn write never costs both. A slot starts with these fields, little-endian, and the records follow:
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | the log offset of its first record |
//! | 16 | the place up to which the log is no longer needed |
//! | 4 | CRC-32 of the fields above |
//!
//! What an earlier use left behind them fails its checksum, which covers a record's offset.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::{Buf, BufMut};
use rustix::fs::{FallocateFlags, fallocate};

use super::Cursor;
use super::held::Held;
use super::record::{HEADER, Header};

const SLOT: u64 = 2 << 20;
const FIELDS: usize = 28;

pub struct Spare {
    path: PathBuf,
    /// The one that was last written in full.
    slot: u64,
    /// The log offsets that it has.
    copied: Option<(u64, u64)>,
}

pub struct Addition {
    slot: u64,
    at: u64,
    bytes: Vec<u8>,
    /// The log offsets that the slot has afterwards.
    span: (u64, u64),
}

impl Spare {
    pub const BYTES: u64 = 2 * SLOT;

    /// Returns its records from `from` on too, with their end, unless that is short of `floor`.
    pub fn open(path: PathBuf, from: Cursor, floor: Cursor) -> (Spare, Held, Cursor) {
        let spare = Spare { path, slot: 0, copied: None };
        let [first, second] = [0, 1].map(|slot| {
            let (mut held, mut end) = (Held::default(), Cursor::default());
            // It is read up to the first thing that is wrong, as something always is in the end.
            let _ = spare.read(slot, from, &mut held, &mut end);
            (slot, held, end)
        });
        let forgotten = first.1.forgotten.max(second.1.forgotten);
        let ((slot, held, end), floor) =
            (if first.2 > second.2 { first } else { second }, floor.max(forgotten));
        let (held, end) = if end > from && end >= floor {
            (held, end)
        } else {
            (Held { start: floor, ..Held::default() }, floor)
        };
        (Spare { slot, ..spare }, Held { forgotten, ..held }, end)
    }

    fn read(&self, slot: u64, from: Cursor, held: &mut Held, end: &mut Cursor) -> Option<()> {
        let (mut file, mut fields) = (BufReader::new(File::open(&self.path).ok()?), [0; FIELDS]);
        file.seek(SeekFrom::Start(slot * SLOT)).and_then(|_| file.read_exact(&mut fields)).ok()?;
        let mut rest = &fields[..];
        let mut offset = rest.get_u64_le();
        let forgotten = Cursor { offset: rest.get_u64_le(), items: rest.get_u64_le() };
        (encode(offset, forgotten) == fields).then_some(())?;
        held.forgotten = forgotten;
        let (mut framing, mut payload) = ([0; HEADER], Vec::new());
        loop {
            file.read_exact(&mut framing).ok()?;
            let header = Header::decode(&framing, offset)?;
            payload.resize(header.length, 0);
            file.read_exact(&mut payload).ok().filter(|()| header.matches(&payload))?;
            if header.start >= from {
                if held.bytes.is_empty() {
                    held.start = header.start;
                }
                held.bytes.extend(framing.iter().chain(&payload));
            }
            (*end, offset) = (header.end(), header.end().offset);
        }
    }

    /// Makes the file, unless it is there.
    pub fn provide(&self) -> io::Result<()> {
        if self.path.metadata().is_ok_and(|found| found.len() == Self::BYTES) {
            return Ok(());
        }
        let made = fallocate(File::create(&self.path)?, FallocateFlags::empty(), 0, Self::BYTES);
        made.inspect_err(|_| _ = fs::remove_file(&self.path)).map_err(Into::into)
    }

    /// What it lacks of these records, if they fit.
    pub fn prepare(&self, Held { start, bytes, forgotten }: &Held) -> Option<Addition> {
        let span = (start.offset, start.offset + bytes.len() as u64);
        let (slot, at, bytes) = match self.copied.filter(|(first, _)| *first == start.offset) {
            _ if (FIELDS + bytes.len()) as u64 > SLOT => return None,
            Some((first, end)) => {
                (self.slot, FIELDS as u64 + end - first, bytes[(end - first) as usize..].into())
            }
            None => (1 - self.slot, 0, [&encode(start.offset, *forgotten)[..], bytes].concat()),
        };
        Some(Addition { slot, at, bytes, span })
    }

    pub fn write(&mut self, Addition { slot, at, bytes, span }: Addition) -> io::Result<()> {
        let file = File::options().write(true).open(&self.path)?;
        file.write_all_at(&bytes, slot * SLOT + at)?;
        file.sync_data()?;
        (self.slot, self.copied) = (slot, Some(span));
        Ok(())
    }
}

fn encode(offset: u64, forgotten: Cursor) -> [u8; FIELDS] {
    let mut bytes = [0; FIELDS];
    let mut fields = &mut bytes[..];
    [offset, forgotten.offset, forgotten.items].into_iter().for_each(|field| fields.put_u64_le(field));
    let sum = crc32fast::hash(&bytes[..FIELDS - 4]);
    bytes[FIELDS - 4..].copy_from_slice(&sum.to_le_bytes());
    bytes
}
