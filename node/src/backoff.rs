//! Pauses between attempts to reach a peer.

use std::time::Duration;

/// Doubles up to a cap, with jitter so that a fleet does not come back all at once.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(200);
    /// Longer than any attempt takes to fail.
    const HELD: Duration = Duration::from_secs(120);

    pub fn up_to(longest: Duration) -> Self {
        Backoff { next: Self::FIRST, longest }
    }

    /// The pause after an attempt that `lasted` so long. Only a connection that held starts it
    /// afresh, so a peer that accepts and then refuses is not hammered.
    pub fn after(&mut self, lasted: Duration) -> Duration {
        if self.held(lasted) {
            self.reset();
        }
        let pause = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.longest);
        pause
    }

    pub fn held(&self, lasted: Duration) -> bool {
        lasted >= Self::HELD
    }

    pub fn reset(&mut self) {
        self.next = Self::FIRST;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_the_cap_and_start_afresh_after_a_lasting_connection() {
        let longest = Duration::from_secs(30);
        let mut backoff = Backoff::up_to(longest);
        let pauses: Vec<_> = (0..20).map(|_| backoff.after(Duration::from_secs(1))).collect();
        assert!(pauses[0] <= Backoff::FIRST);
        assert!(pauses[10..].iter().all(|pause| (longest / 2..=longest).contains(pause)));
        assert!(pauses[10..].iter().any(|&pause| pause != pauses[10]));
        assert!(backoff.after(Backoff::HELD) <= Backoff::FIRST);
    }
}
