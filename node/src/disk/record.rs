//! The framing of one record in a log.
//!
//! | Bytes | Field, little-endian |
//! |---|---|
//! | 4 | [`MAGIC`] |
//! | 4 | the payload's length |
//! | 8 | items in the log before this record |
//! | 4 | items in this record |
//! | 4 | CRC-32 of the payload |
//! | 4 | CRC-32 of the record's offset and the fields above |
//!
//! The header has a checksum of its own so that a reader can find the next record after damage.
//! The offset is part of it so that a copy of a record, inside a payload, is never taken for one.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

pub const MAGIC: &[u8; 4] = b"\xF7wmr";
pub const HEADER: usize = 28;

/// A place between two records. Neither number is ever reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    /// Bytes since the log was created.
    pub offset: u64,
    /// Items (readings, say) before this place, which turns any loss into an exact count.
    pub items: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub start: Cursor,
    pub length: usize,
    items: u32,
    checksum: u32,
}

impl Header {
    pub fn new(start: Cursor, items: u32, payload: &[u8]) -> Header {
        Header { start, length: payload.len(), items, checksum: crc32fast::hash(payload) }
    }

    pub fn end(&self) -> Cursor {
        let size = (HEADER + self.length) as u64;
        Cursor { offset: self.start.offset + size, items: self.start.items + u64::from(self.items) }
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        crc32fast::hash(payload) == self.checksum
    }

    pub fn encode(&self) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        let mut fields = &mut bytes[..];
        fields.put_slice(MAGIC);
        fields.put_u32_le(self.length as u32);
        fields.put_u64_le(self.start.items);
        fields.put_u32_le(self.items);
        fields.put_u32_le(self.checksum);
        let mut seal = crc32fast::Hasher::new();
        seal.update(&self.start.offset.to_le_bytes());
        seal.update(&bytes[..HEADER - 4]);
        bytes[HEADER - 4..].copy_from_slice(&seal.finalize().to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; HEADER], offset: u64) -> Option<Header> {
        let mut fields = bytes.strip_prefix(MAGIC)?;
        let length = fields.get_u32_le() as usize;
        let start = Cursor { offset, items: fields.get_u64_le() };
        let header = Header { start, length, items: fields.get_u32_le(), checksum: fields.get_u32_le() };
        (header.encode() == *bytes).then_some(header)
    }
}
