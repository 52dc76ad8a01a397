//! What crosses a link.
//!
//! A frame is a version byte, the payload's length and its CRC-32 (both `u32`, little-endian),
//! then the payload: a [`Frame`] in postcard.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::codec::MAX_READINGS;
use crate::delivery::{Parcel, Receipt};
use crate::fleet::{Application, Profile, Transport, Uptake};
use crate::{Alert, Findings, Key, MINUTE, Millis, Period};

pub const VERSION: u8 = 1;
pub const MAX_PAYLOAD: usize = 8 << 20;
pub const MAX_AHEAD: usize = 16;
/// Meters in the alerts of one frame. A short name takes far more memory than bytes on the wire.
const MAX_LISTED: usize = 1 << 20;
const HEADER: usize = 9;

/// A link carries four kinds of exchange, each on a stream of its own.
///
/// - A session: `Open` (which a gateway turns into `Relay`), `Ready`, `Standing`, and from then on `Parcels`,
///   `Standing`, `Ahead`, `Uptake` and `Usage` upwards, and `Receipts`, `Profile` and `Certificate` downwards.
///   `Refused` may come at any point, and `Certificate` in place of `Ready`; both then end it.
/// - Site alerts: `Findings`, then `Published` or `NoBroker`.
/// - A gateway's pings of an aggregator: `Ping`, then `Tasks`, again and again.
/// - An enrolment: `Enrol`, then `Certificate` or `Refused`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    Open,
    /// The certificates that the agent showed to the gateway, in DER.
    Relay(Vec<Bytes>, Transport),
    /// With the aggregator's time, for a device whose own clock may be wrong. It comes again if that time jumps.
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
    /// Copies of alerts that fire now, and whose batches are far back in a backlog.
    Ahead(Vec<Alert>),
    /// From the gateway: the bytes on the agent's link, both ways, since it last told of them.
    Usage(u64),
    /// `None` from an agent that no longer takes profiles.
    Uptake(Option<Uptake>),
    /// `None` returns the agent to its own stages.
    Profile(Option<Profile>),
    Enrol(Application),
    /// The agent's own, its issuer's and the authority's, in DER.
    Certificate([Bytes; 3]),
    /// Asking again will not help until an operator has acted.
    Refused(String),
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
    /// As its batches claim.
    pub fn readings(&self) -> u64 {
        let Frame::Parcels(parcels) = self else { return 0 };
        parcels.iter().map(|parcel| u64::from(parcel.batch.readings)).sum()
    }

    fn is_within_limits(&self) -> bool {
        let listed = |alerts: &[Alert]| alerts.iter().map(Alert::listed).sum::<usize>();
        match self {
            Frame::Parcels(parcels) => {
                let batches = || parcels.iter().map(|parcel| &parcel.batch);
                parcels.len() <= Key::COUNT
                    && batches().all(|batch| batch.readings as usize <= MAX_READINGS)
                    && batches().map(|batch| listed(&batch.findings.alerts)).sum::<usize>() <= MAX_LISTED
            }
            Frame::Findings(findings) => listed(&findings.alerts) <= MAX_LISTED,
            Frame::Ahead(alerts) => alerts.len() <= MAX_AHEAD && listed(alerts) <= MAX_LISTED,
            _ => true,
        }
    }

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
        let Ok((frame, [])) = postcard::take_from_bytes::<Frame>(payload) else {
            return Err(FrameError::Malformed);
        };
        if !frame.is_within_limits() {
            return Err(FrameError::Malformed);
        }
        input.advance(HEADER + length);
        Ok(Some(frame))
    }
}
