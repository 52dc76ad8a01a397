//! The path between agents and the aggregator: an ordered byte stream, then anything at all.

use std::collections::BTreeMap;

use bytes::BytesMut;
use wattmesh_protocol::delivery::{Catalogs, Parcel};
use wattmesh_protocol::frame::Frame;
use wattmesh_protocol::{Millis, SECOND};

use crate::chance::{Chance, Fault};

/// One session's bytes on their way through a gateway, with the catalogs of both ends.
#[derive(Default)]
pub struct Uplink {
    sent_catalogs: Catalogs,
    in_transit: BytesMut,
    arrived: BytesMut,
    received_catalogs: Catalogs,
    /// The gateway is gone, and the agent has not been told.
    pub severed: bool,
}

impl Uplink {
    pub fn write(&mut self, mut parcels: Vec<Parcel>) {
        parcels.iter_mut().for_each(|parcel| self.sent_catalogs.shorten(&mut parcel.batch));
        Frame::Parcels(parcels).encode(&mut self.in_transit).expect("a frame within the limit");
    }

    /// Moves some bytes along, and gives the parcels of the frames that they complete.
    pub fn read(&mut self, chance: &mut Chance) -> Vec<Parcel> {
        let length = if self.severed { 0 } else { chance.below(2000).min(self.in_transit.len()) };
        self.arrived.extend_from_slice(&self.in_transit.split_to(length));
        let mut parcels = Vec::new();
        while let Some(frame) = Frame::decode(&mut self.arrived).expect("an intact frame") {
            let Frame::Parcels(more) = frame else { panic!("{frame:?} was never sent") };
            parcels.extend(more);
        }
        for parcel in &mut parcels {
            self.received_catalogs.restore(&mut parcel.batch).expect("a catalog that the session carried");
        }
        parcels
    }
}

/// Messages to or from numbered agents. It knows no sessions, so stale messages reach new ones.
pub struct Channel<T>(BTreeMap<Millis, Vec<(usize, T)>>);

impl<T: Clone> Channel<T> {
    pub fn new() -> Self {
        Channel(BTreeMap::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn send(&mut self, agent: usize, message: T, now: Millis, chance: &mut Chance) {
        if chance.strikes(Fault::Duplication) {
            self.send(agent, message.clone(), now, chance);
        }
        let longest_delay = if chance.strikes(Fault::LongDelay) {
            200
        } else if chance.strikes(Fault::Reordering) {
            8
        } else {
            1
        };
        let due = now + (1 + chance.below(longest_delay) as Millis) * SECOND;
        if !chance.strikes(Fault::Loss) {
            self.0.entry(due).or_default().push((agent, message));
        }
    }

    pub fn take_due(&mut self, now: Millis) -> Vec<(usize, T)> {
        self.0.remove(&now).unwrap_or_default()
    }
}
