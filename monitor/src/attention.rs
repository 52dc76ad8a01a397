//! Measures the time in which a reading would have arrived, had there been one.

use wattmesh_protocol::Millis;

/// Follows the signs of life of one supply of readings. Start a new one after any break.
#[derive(Debug, Default)]
pub struct Attention {
    caught_up: Option<Millis>,
}

impl Attention {
    /// How much of the time since the last sign counts. None does while a backlog may hold the reading,
    /// and no more than two of the `pulse` at which signs are due, since one side must have stalled.
    pub fn attend(&mut self, is_behind: bool, pulse: Millis, now: Millis) -> Millis {
        let before = std::mem::replace(&mut self.caught_up, (!is_behind).then_some(now));
        before.zip(self.caught_up).map_or(0, |(before, now)| (now - before).min(2 * pulse))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_backlog_nor_a_stall_counts() {
        let mut attention = Attention::default();
        let signs = [(false, 100), (false, 110), (true, 120), (false, 130), (false, 135), (false, 9000)];
        assert_eq!(signs.map(|(is_behind, now)| attention.attend(is_behind, 10, now)), [0, 10, 0, 0, 5, 20]);
    }
}
