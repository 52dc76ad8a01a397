//! What crosses a link.
//!
//! A frame is a version byte, the payload's length and its CRC-32 (both `u32`, little-endian),
//! then the payload: a [`Frame`] in postcard.

use std::sync::Arc;

use bytes::{Buf, BufMut, BytesMut};
use serde::{Deserialize, Serialize};

use crate::delivery::{Parcel, Receipt};
use crate::{Findings, Key, MINUTE, Millis, Period};

pub const VERSION: u8 = 1;
pub const MAX_PAYLOAD: usize = 8 << 20;
const HEADER: usize = 9;

/// A link carries three kinds of exchange, each on a stream of its own.
///
/// Readings: `Open` (which a gateway turns into `Relay`), `Ready`, `Standing`, then `Parcels`, `Receipts`
/// and `Standing` for as long as the session lasts. Site alerts: `Findings`, then `Published` or `NoBroker`.
/// A gateway's pings of an aggregator: `Ping`, then `Tasks`, again and again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    Open,
    /// The agent's name, which the gateway took from its certificate.
    Relay {
        agent: Arc<str>,
    },
    /// With the aggregator's time, for a device whose own clock may be wrong.
    Ready(Millis),
    /// One spool record: at most one batch per key.
    Parcels(Vec<Parcel>),
    Receipts(Vec<Receipt>),
    Findings(Findings),
    Published,
    NoBroker,
    /// It holds for every frame until the next, so it is sent only when it changes and as a pulse.
    Standing(Standing),
    Ping,
    /// The node's share of the work: the partitions that it owns, or 1 if it is alone.
    Tasks(u32),
}

/// What an aggregator must know of an agent to tell a silent meter from a late one, and what it shows of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// More is waiting, in its spool or in its files.
    pub is_behind: bool,
    /// How long it may hold a reading back.
    pub interval: Period,
    /// The readings in its spool that it has yet to send. It is told about once a second while it is behind.
    pub backlog: u64,
    /// The readings that it has lost since it started.
    pub dropped: u64,
}

impl Standing {
    /// How every sender begins.
    pub fn behind(interval: Period) -> Standing {
        Standing { is_behind: true, interval, backlog: 0, dropped: 0 }
    }

    /// The longest that the agent goes without a frame. Batches come sooner, so it costs a busy link nothing.
    pub fn pulse(self) -> Millis {
        (2 * self.interval.0).clamp(100, 5 * MINUTE)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("frame version {0} is not supported; this release speaks version {VERSION}")]
    Version(u8),
    #[error("a frame of {0} bytes is over the limit of {MAX_PAYLOAD}")]
    Oversized(usize),
    #[error("a frame's checksum is wrong")]
    Checksum,
    #[error("a frame is malformed")]
    Malformed,
    #[error("a frame came out of turn")]
    OutOfTurn,
}

impl Frame {
    pub fn encode(&self, out: &mut BytesMut) -> Result<(), FrameError> {
        // Sized first, so that a large frame is neither copied nor grown.
        let length = postcard::experimental::serialized_size(self).or(Err(FrameError::Malformed))?;
        if length > MAX_PAYLOAD {
            return Err(FrameError::Oversized(length));
        }
        let start = out.len();
        out.resize(start + HEADER + length, 0);
        let (mut header, payload) = out[start..].split_at_mut(HEADER);
        postcard::to_slice(self, payload).or(Err(FrameError::Malformed))?;
        header.put_u8(VERSION);
        header.put_u32_le(length as u32);
        header.put_u32_le(crc32fast::hash(payload));
        Ok(())
    }

    /// Takes the first frame off `input`, or leaves it as it is while that frame is incomplete.
    pub fn decode(input: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        let Some(mut header) = input.get(..HEADER) else { return Ok(None) };
        let (version, length, checksum) =
            (header.get_u8(), header.get_u32_le() as usize, header.get_u32_le());
        if version != VERSION {
            return Err(FrameError::Version(version));
        }
        if length > MAX_PAYLOAD {
            return Err(FrameError::Oversized(length));
        }
        let Some(payload) = input.get(HEADER..HEADER + length) else { return Ok(None) };
        if crc32fast::hash(payload) != checksum {
            return Err(FrameError::Checksum);
        }
        let Ok((frame, [])) = postcard::take_from_bytes(payload) else { return Err(FrameError::Malformed) };
        if matches!(&frame, Frame::Parcels(parcels) if parcels.len() > Key::COUNT) {
            return Err(FrameError::Malformed);
        }
        input.advance(HEADER + length);
        Ok(Some(frame))
    }
}
