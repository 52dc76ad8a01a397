//! The records of the log topic. Commands that are written together go in pieces that any broker takes.
//!
//! A deposed owner's record may land between two pieces. Then every reader drops those commands, and their
//! writer reports a failure.

use serde::{Deserialize, Serialize};

/// Brokers take 1 MB unless they are told otherwise.
const PIECE_BYTES: usize = 512 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry<'a> {
    /// A node has opened the partition, and whoever had it must let go.
    TakeOver,
    Piece {
        /// Drawn at random for each write.
        group: u64,
        index: usize,
        is_last: bool,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
}

pub fn cut(bytes: &[u8], group: u64) -> impl Iterator<Item = Entry<'_>> {
    let last = bytes.len().div_ceil(PIECE_BYTES) - 1;
    let piece = move |(index, bytes)| Entry::Piece { group, index, is_last: index == last, bytes };
    bytes.chunks(PIECE_BYTES).enumerate().map(piece)
}

#[derive(Default)]
pub struct Joiner {
    /// The group and the index of the piece that may come next.
    expected: Option<(u64, usize)>,
    bytes: Vec<u8>,
}

impl Joiner {
    /// Takes the log's next record, and gives the bytes that it completes.
    pub fn take(&mut self, entry: Option<Entry<'_>>) -> Option<Vec<u8>> {
        let (expected, mut joined) = (self.expected.take(), std::mem::take(&mut self.bytes));
        let Entry::Piece { group, index, is_last, bytes } = entry? else { return None };
        match index {
            0 => joined.clear(),
            _ if expected != Some((group, index)) => return None,
            _ => {}
        }
        joined.extend_from_slice(bytes);
        if !is_last {
            (self.expected, self.bytes) = (Some((group, index + 1)), joined);
            return None;
        }
        Some(joined)
    }

    pub fn is_midway(&self) -> bool {
        self.expected.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_groups_that_lie_together_are_joined() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let groups = [0, 1].map(|fill| vec![fill; random.usize(1..=3 * PIECE_BYTES)]);
            let mut pieces =
                [0, 1].map(|writer| cut(&groups[writer], writer as u64).collect::<Vec<_>>().into_iter());
            let mut order: Vec<_> = (0..2).flat_map(|writer| vec![writer; pieces[writer].len()]).collect();
            random.shuffle(&mut order);
            let mut joiner = Joiner::default();
            let joined: Vec<_> =
                order.iter().filter_map(|&writer| joiner.take(pieces[writer].next())).collect();
            let runs: Vec<_> = order.chunk_by(|a, b| a == b).map(|run| run[0]).collect();
            let whole =
                runs.iter().filter(|&writer| runs.iter().filter(|&other| other == writer).count() == 1);
            assert!(joined.iter().eq(whole.map(|&writer| &groups[writer])), "seed {seed}");
        }
    }
}
