//! Which upstream peer to try next, and when.

use std::time::Duration;

use log::{debug, warn};

use super::Address;
use crate::Backoff;

/// Goes round the addresses in order, and stays with one for as long as it works.
pub struct Rota {
    role: &'static str,
    /// Each address, and why it last failed.
    peers: Vec<(Address, String)>,
    turn: usize,
    backoff: Backoff,
}

impl Rota {
    /// `addresses` must not be empty.
    pub fn new(role: &'static str, addresses: Vec<Address>, longest_pause: Duration) -> Rota {
        let peers = addresses.into_iter().map(|address| (address, String::new())).collect();
        Rota { role, peers, turn: 0, backoff: Backoff::up_to(longest_pause) }
    }

    pub fn current(&self) -> &Address {
        &self.peers[self.turn].0
    }

    pub fn has_others(&self) -> bool {
        self.peers.len() > 1
    }

    /// Moves on after an attempt that `lasted` so long, and says how long to wait. A long outage is logged once.
    pub fn failed(&mut self, error: &anyhow::Error, lasted: Duration) -> Duration {
        let ((address, last_cause), cause) = (&mut self.peers[self.turn], format!("{error:#}"));
        if cause == *last_cause && !self.backoff.held(lasted) {
            debug!("still no link to the {} at {address}", self.role);
        } else {
            warn!("no link to the {} at {address}: {cause}", self.role);
        }
        *last_cause = cause;
        self.turn = (self.turn + 1) % self.peers.len();
        self.backoff.after(lasted)
    }

    /// The peer has done real work, so the next failure is a fresh one.
    pub fn worked(&mut self) {
        self.peers[self.turn].1.clear();
        self.backoff.reset();
    }
}
