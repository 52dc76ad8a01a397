//! The grids' versions, as home knows them from the control log.
//!
//! A version is deposited in pieces, between which other commands pass, and takes effect when its header follows. So
//! it is whole or absent after any crash. A checkpoint holds only the number of the last one in effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use axum::body::Bytes;
use log::warn;
use serde::{Deserialize, Serialize};
use wattmesh_protocol::Millis;
use wattmesh_topology::{Counts, Covers, Grids, Network};

use crate::board::Posted;
use crate::partition::control::Decision;
use crate::partition::record::Event;
use crate::partition::store::Store;

/// Well within a Kafka record.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Deposit {
    Piece(Tag, usize, Bytes),
    Header(Header),
}

/// A version's number, which all grids share, and a random one that tells it from an attempt that failed.
pub type Tag = (u64, u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub tag: Tag,
    pub grid: Arc<str>,
    pub time: Millis,
    pub covers: Covers,
    pub counts: Counts,
    pub bytes: usize,
    pub recorded: Millis,
    pub by: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Shelf {
    adopted: u64,
    #[serde(skip)]
    deposits: Deposits,
    #[serde(skip)]
    pub atlas: Posted<Atlas>,
}

/// What has yet to take effect. After a start that includes the versions that the log's tail is about to reach.
#[derive(Debug, Default)]
pub struct Deposits {
    pieces: BTreeMap<(Tag, usize), Bytes>,
    headers: BTreeMap<u64, Header>,
}

/// The versions in effect, and the networks that they make.
#[derive(Debug, Default)]
pub struct Atlas {
    pub grids: Grids,
    pub versions: Vec<(Header, Vec<u8>)>,
    /// That of a version which was lost counts too.
    pub last_number: u64,
}

impl Atlas {
    pub fn has_meters(&self) -> bool {
        self.grids.values().any(Network::has_meters)
    }
}

impl Deposit {
    /// In the order in which they must be made.
    pub fn all(header: Header, bytes: &[u8]) -> impl Iterator<Item = Deposit> {
        let (tag, pieces) = (header.tag, bytes.chunks(PIECE_BYTES).map(Bytes::copy_from_slice));
        let pieces = pieces.enumerate().map(move |(index, bytes)| Deposit::Piece(tag, index, bytes));
        pieces.chain([Deposit::Header(header)])
    }

    /// In a compacted topic.
    #[cfg(feature = "kafka")]
    pub fn key(&self) -> String {
        match self {
            Deposit::Piece((number, attempt), index, _) => format!("{number}/{attempt:x}/{index}"),
            Deposit::Header(header) => header.tag.0.to_string(),
        }
    }

    /// It has no effect unless it is of the next version.
    pub fn apply(self, store: &mut Store) -> Result<()> {
        let Shelf { adopted, deposits, .. } = &mut store.state.home.shelf;
        let (number, is_known, is_header) = match &self {
            Deposit::Piece(tag, index, _) => (tag.0, deposits.pieces.contains_key(&(*tag, *index)), false),
            Deposit::Header(header) => (header.tag.0, deposits.headers.contains_key(&header.tag.0), true),
        };
        if !is_known && number == *adopted + 1 {
            deposits.add(self.clone());
            store.decisions.push(Decision::Grid(self));
        }
        if is_header && deposits.headers.contains_key(&number) {
            store.note(Event::Regridded(number))?;
        }
        Ok(())
    }
}

impl Deposits {
    pub fn add(&mut self, deposit: Deposit) {
        match deposit {
            Deposit::Piece(tag, index, bytes) => _ = self.pieces.insert((tag, index), bytes),
            Deposit::Header(header) => _ = self.headers.insert(header.tag.0, header),
        }
    }
}

impl Shelf {
    /// Call it once, after it was read from a checkpoint.
    pub fn restock(&mut self, deposits: Deposits) {
        self.deposits = deposits;
        self.adopt(self.adopted);
    }

    /// Puts the versions up to this one into effect.
    pub fn adopt(&mut self, number: u64) {
        let Deposits { pieces, headers } = &mut self.deposits;
        let mut atlas = self.atlas.write();
        for (_, header) in headers.extract_if(..=number, |_, _| true) {
            let own = pieces.extract_if((header.tag, 0)..=(header.tag, usize::MAX), |_, _| true);
            let bytes = own.map(|(_, piece)| piece).collect::<Vec<_>>().concat();
            if bytes.len() == header.bytes {
                atlas.grids.entry(header.grid.clone()).or_default().apply(header.time, header.covers, &bytes);
                atlas.versions.push((header, bytes));
            } else {
                warn!("version {} of grid {} is damaged; import the grid again", header.tag.0, header.grid);
            }
        }
        self.adopted = self.adopted.max(number);
        atlas.last_number = self.adopted;
        pieces.retain(|((of, _), _), _| *of > number);
    }

    pub fn has_meters(&self) -> bool {
        self.atlas.read().has_meters()
    }

    /// The last version that the control log has and the main log lacks: after a crash between the two, or in a
    /// cluster that has started afresh.
    pub fn overdue(&self) -> Option<Deposit> {
        self.deposits.headers.values().next_back().cloned().map(Deposit::Header)
    }
}
