//! The named tokens, and the sessions that have logged out. It does no I/O and reads no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Token;

/// How many of a token's ended sessions are remembered. Those that began before them all count as ended too.
const LOGOUTS: usize = 64;

/// A token's SHA-256. Tokens are random, so a slow hash would add nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(secret: impl AsRef<[u8]>) -> Hash {
        let digest = ring::digest::digest(&ring::digest::SHA256, secret.as_ref());
        Hash(digest.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

/// Changes give the same book in any order and however often, so a deposed owner's late write revives nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Grant(Hash, Token),
    Revoke(Hash),
    /// By the token's name, with the times at which the sessions began.
    LogOut(Arc<str>, BTreeSet<Timestamp>),
}

impl Change {
    /// Of two changes with one key, the later says all that the earlier does.
    #[cfg(any(test, feature = "kafka"))]
    pub fn key(&self) -> String {
        match self {
            Change::Grant(hash, _) => format!("granted/{}", super::encode(&hash.0)),
            Change::Revoke(hash) => format!("revoked/{}", super::encode(&hash.0)),
            Change::LogOut(name, _) => format!("logouts/{name}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Book {
    pub tokens: BTreeMap<Hash, Token>,
    revoked: BTreeSet<Hash>,
    logouts: BTreeMap<Arc<str>, BTreeSet<Timestamp>>,
}

impl Book {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Grant(hash, _) if self.revoked.contains(&hash) => {}
            Change::Grant(hash, token) => _ = self.tokens.insert(hash, token),
            Change::Revoke(hash) => {
                self.tokens.remove(&hash);
                self.revoked.insert(hash);
            }
            Change::LogOut(name, sessions) => {
                let ended = self.logouts.entry(name).or_default();
                *ended = ended.union(&sessions).copied().collect();
                while ended.len() > LOGOUTS {
                    ended.pop_first();
                }
            }
        }
    }

    pub fn named(&self, name: &str) -> Option<(Hash, &Token)> {
        self.tokens.iter().find_map(|(hash, token)| (*token.name == *name).then_some((*hash, token)))
    }

    pub fn has_ended(&self, name: &str, began: Timestamp) -> bool {
        self.logouts.get(name).is_some_and(|ended| {
            ended.contains(&began) || (ended.len() == LOGOUTS && Some(&began) < ended.first())
        })
    }

    pub fn log_out(&self, name: Arc<str>, began: Timestamp) -> Change {
        let sessions = self.logouts.get(&name).into_iter().flatten().copied().chain([began]).collect();
        Change::LogOut(name, sessions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Role;

    #[test]
    fn changes_give_one_book_in_any_order_and_no_ended_session_returns() {
        for seed in 0..50 {
            let (mut random, mut book) = (fastrand::Rng::with_seed(seed), Book::default());
            let (mut changes, mut ended) = (Vec::new(), Vec::new());
            for _ in 0..300 {
                let (name, time): (Arc<str>, _) =
                    (random.u8(..20).to_string().into(), wattmesh_protocol::timestamp(random.i64(0..10_000)));
                let (role, created, created_by) = (Role::Viewer, Timestamp::UNIX_EPOCH, name.clone());
                let change = match random.u8(..4) {
                    0 => Change::Grant(
                        Hash::of(&*name),
                        Token { name, role, created, created_by, expires: None },
                    ),
                    1 => Change::Revoke(Hash::of(&*name)),
                    _ => book.log_out("ann".into(), *ended.push_mut(time)),
                };
                book.apply(changes.push_mut(change).clone());
            }
            assert!(ended.iter().all(|&began| book.has_ended("ann", began) && !book.has_ended("bob", began)));
            assert!(!book.has_ended("ann", Timestamp::MAX));

            let compacted: BTreeMap<_, _> = changes.iter().map(|one| (one.key(), one.clone())).collect();
            random.shuffle(&mut changes);
            for changes in [changes, compacted.into_values().collect()] {
                let mut again = Book::default();
                changes.into_iter().for_each(|change| again.apply(change));
                assert_eq!(again, book, "seed {seed}");
            }
        }
    }
}
