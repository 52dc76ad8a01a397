//! Which upstream peer to try next, and when.

use std::time::Duration;

use log::{debug, warn};

use super::Address;
use crate::Backoff;

/// Each refusal costs a whole handshake, on a link that may be paid by the byte.
const AFTER_REFUSALS: Duration = Duration::from_mins(30);

/// Goes round the addresses in order, and stays with one for as long as it works.
pub struct Rota {
    role: &'static str,
    peers: Vec<Candidate>,
    turn: usize,
    backoff: Backoff,
    refusals: Backoff,
}

struct Candidate {
    address: Address,
    last_cause: String,
    has_refused: bool,
}

impl Rota {
    /// `addresses` must not be empty.
    pub fn new(role: &'static str, addresses: Vec<Address>, longest_pause: Duration) -> Rota {
        let peers = addresses
            .into_iter()
            .map(|address| Candidate { address, last_cause: String::new(), has_refused: false })
            .collect();
        Rota {
            role,
            peers,
            turn: 0,
            backoff: Backoff::up_to(longest_pause),
            refusals: Backoff::up_to(AFTER_REFUSALS),
        }
    }

    pub fn current(&self) -> &Address {
        &self.peers[self.turn].address
    }

    /// Whether the current one refused it last time. A refusal comes only after the handshake.
    pub fn was_refused(&self) -> bool {
        self.peers[self.turn].has_refused
    }

    pub fn has_others(&self) -> bool {
        self.peers.len() > 1
    }

    /// Moves on after an attempt that `lasted` so long, and says how long to wait. A long outage is logged once.
    pub fn failed(&mut self, error: &anyhow::Error, lasted: Duration) -> Duration {
        let (Candidate { address, last_cause, has_refused }, cause) =
            (&mut self.peers[self.turn], format!("{error:#}"));
        if cause == *last_cause && !self.backoff.held(lasted) {
            debug!("still no link to the {} at {address}", self.role);
        } else {
            warn!("no link to the {} at {address}: {cause}", self.role);
        }
        (*last_cause, *has_refused) = (cause, super::is_refusal(error));
        self.turn = (self.turn + 1) % self.peers.len();
        let is_shut_out = self.peers.iter().all(|peer| peer.has_refused);
        if is_shut_out { &mut self.refusals } else { &mut self.backoff }.after(lasted)
    }

    /// The peer has done real work, so the next failure is a fresh one.
    pub fn worked(&mut self) {
        self.peers[self.turn].last_cause.clear();
        self.backoff.reset();
        self.refusals.reset();
    }
}

#[cfg(test)]
mod tests {
    use quinn::{ApplicationClose, ConnectionError};

    use super::*;
    use crate::link::REFUSED;

    #[test]
    fn a_node_that_all_refuse_tries_a_few_times_an_hour_and_one_with_hope_every_half_minute() {
        let (addresses, longest) = (["a:1", "b:1"].map(|text| Address(text.into())), Duration::from_secs(30));
        let refusal = ApplicationClose { error_code: REFUSED, reason: Default::default() };
        let [refused, silent] =
            [ConnectionError::ApplicationClosed(refusal), ConnectionError::TimedOut].map(anyhow::Error::from);
        let pause_after = |errors: [&anyhow::Error; 2]| {
            let mut rota = Rota::new("gateway", addresses.to_vec(), longest);
            (0..40).map(|turn| rota.failed(errors[turn % 2], Duration::ZERO)).fold(longest, |_, last| last)
        };
        assert!(pause_after([&refused, &refused]) >= AFTER_REFUSALS / 2);
        assert!(pause_after([&refused, &silent]) <= longest);
    }
}
