//! Who may connect, and which profile each agent gets. It does no I/O and reads no clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_node::identity::Role;
use wattmesh_protocol::Millis;
use wattmesh_protocol::fleet::{Application, Labels, Profile};

use crate::api::access::book::Hash;

const MAX_PROFILES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// From one, in the order that they took effect.
    pub number: u64,
    pub at: Millis,
    pub by: Arc<str>,
    pub name: Arc<str>,
    pub act: Act,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Act {
    /// It takes the place of any earlier token for the name.
    Invite {
        secret: Hash,
        expires: Millis,
    },
    /// From now on only this key has the name.
    Enrol {
        secret: Hash,
        key: Hash,
    },
    Revoke(Role),
    Push {
        labels: Labels,
        text: Arc<str>,
    },
    Withdraw,
}

impl Act {
    pub fn enrol(Application { secret, key, .. }: &Application) -> Act {
        Act::Enrol { secret: Hash::of(secret), key: Hash::of(key) }
    }
}

#[derive(Debug, Default)]
pub struct Register {
    pub last: u64,
    invitations: BTreeMap<Arc<str>, Invitation>,
    /// An agent that is not here has a certificate from the authority itself, or none.
    keys: BTreeMap<Arc<str>, Hash>,
    pub revoked: BTreeMap<(Role, Arc<str>), Change>,
    /// The last push of each.
    pub profiles: BTreeMap<Arc<str>, Change>,
}

#[derive(Debug)]
struct Invitation {
    secret: Hash,
    expires: Millis,
    used_by: Option<Hash>,
}

impl Register {
    /// Why the change may not be the next.
    pub fn check(&self, Change { at, name, act, .. }: &Change) -> Result<(), &'static str> {
        match act {
            Act::Enrol { secret, key } => {
                match self.invitations.get(name).filter(|one| one.secret == *secret) {
                    None => {
                        Err("this token is not valid: a newer one has been made, or the agent was revoked")
                    }
                    Some(one) if one.used_by.is_some_and(|first| first != *key) => {
                        Err("this token has been used")
                    }
                    Some(one) if one.expires <= *at => Err("this token has expired"),
                    // The device that used it may ask again, in case the answer was lost.
                    Some(_) => Ok(()),
                }
            }
            Act::Push { .. } if self.profiles.len() >= MAX_PROFILES && !self.profiles.contains_key(name) => {
                Err("there are 1000 profiles already")
            }
            Act::Withdraw if !self.profiles.contains_key(name) => Err("no profile has that name"),
            _ => Ok(()),
        }
    }

    pub fn apply(&mut self, change: Change) {
        let name = change.name.clone();
        self.last = change.number;
        match change.act {
            Act::Invite { secret, expires } => {
                _ = self.invitations.insert(name, Invitation { secret, expires, used_by: None })
            }
            Act::Enrol { key, .. } => {
                self.invitations.entry(name.clone()).and_modify(|invitation| invitation.used_by = Some(key));
                self.revoked.remove(&(Role::Agent, name.clone()));
                self.keys.insert(name, key);
            }
            Act::Revoke(role) => {
                if role == Role::Agent {
                    self.invitations.remove(&name);
                }
                self.revoked.insert((role, name), change);
            }
            Act::Push { .. } => _ = self.profiles.insert(name, change),
            Act::Withdraw => _ = self.profiles.remove(&name),
        }
    }

    pub fn has_used(&self, name: &str, key: Hash) -> bool {
        self.invitations.get(name).is_some_and(|invitation| invitation.used_by == Some(key))
    }

    pub fn knows_agent(&self, name: &str) -> bool {
        self.keys.contains_key(name) || self.invitations.contains_key(name)
    }

    pub fn is_revoked(&self, role: Role, name: &Arc<str>) -> bool {
        self.revoked.contains_key(&(role, name.clone()))
    }

    pub fn admit(&self, role: Role, name: &Arc<str>, key: &[u8]) -> Result<(), &'static str> {
        if self.is_revoked(role, name) {
            Err("this certificate has been revoked")
        } else if role == Role::Agent
            && self.keys.get(name).is_some_and(|enrolled| *enrolled != Hash::of(key))
        {
            Err("another device has been enrolled under this name")
        } else {
            Ok(())
        }
    }

    /// Of those whose labels the agent all has, the one with the most. Of equals, the first by name.
    pub fn profile(&self, agent: &Labels) -> Option<Profile> {
        let fitting = self.profiles.values().rev().filter_map(|Change { number, name, act, .. }| {
            let Act::Push { labels, text } = act else { return None };
            let fits = labels.iter().all(|(label, value)| agent.get(label) == Some(value));
            fits.then(|| (labels.len(), Profile { name: name.clone(), version: *number, text: text.clone() }))
        });
        fitting.max_by_key(|(labels, _)| *labels).map(|(_, profile)| profile)
    }
}

/// Home's register, with the changes that the other nodes follow it by.
#[derive(Debug, Default)]
pub struct Chronicle {
    pub register: Register,
    pub changes: Vec<Change>,
}

impl Chronicle {
    /// Says whether it was the next. One that is replayed is not, nor is that of a deposed owner.
    pub fn add(&mut self, change: Change) -> bool {
        let is_next = change.number > self.register.last;
        if is_next {
            self.register.apply(self.changes.push_mut(change).clone());
        }
        is_next
    }

    pub fn after(&self, number: u64) -> &[Change] {
        &self.changes[self.changes.partition_point(|change| change.number <= number)..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(register: &mut Register, at: Millis, name: &str, act: Act) -> bool {
        let change = Change { number: register.last + 1, at, by: "ann".into(), name: name.into(), act };
        register.check(&change).map(|()| register.apply(change)).is_ok()
    }

    #[test]
    fn a_token_admits_one_key_and_a_key_that_was_shut_out_returns_only_with_a_new_token() {
        for seed in 0..100 {
            let (mut random, mut register) = (fastrand::Rng::with_seed(seed), Register::default());
            // The newest token with its end and its user, and the keys that may connect.
            let (mut token, mut admitted) = (None::<(u8, Millis, Option<u8>)>, vec![0, 1, 2]);
            for now in 0..200 {
                let (secret, key) = (random.u8(now.max(3) as u8 - 3..=now as u8), random.u8(..3));
                match random.u8(..8) {
                    0 => {
                        assert!(attempt(&mut register, now, "pi", Act::Revoke(Role::Agent)));
                        (token, admitted) = (None, Vec::new());
                    }
                    1 | 2 => {
                        let invite = Act::Invite { secret: Hash::of([now as u8]), expires: now + 3 };
                        assert!(attempt(&mut register, now, "pi", invite));
                        token = Some((now as u8, now + 3, None));
                    }
                    _ => {
                        let is_good = |(newest, end, user): &&mut (u8, Millis, Option<u8>)| {
                            *newest == secret && now < *end && user.is_none_or(|user| user == key)
                        };
                        let good = token.as_mut().filter(is_good);
                        let enrol = Act::Enrol { secret: Hash::of([secret]), key: Hash::of([key]) };
                        assert_eq!(attempt(&mut register, now, "pi", enrol), good.is_some(), "seed {seed}");
                        good.into_iter().for_each(|token| (token.2, admitted) = (Some(key), vec![key]));
                    }
                }
                let found = (0..3).filter(|key| register.admit(Role::Agent, &"pi".into(), &[*key]).is_ok());
                assert_eq!(found.collect::<Vec<_>>(), admitted, "seed {seed}");
                assert!(register.admit(Role::Gateway, &"pi".into(), &[9]).is_ok());
            }
        }
    }

    #[test]
    fn an_agent_gets_the_profile_that_names_most_of_its_labels() {
        let labels =
            |names: &str| names.chars().map(|name| (name.to_string(), "1".to_string())).collect::<Labels>();
        let mut register = Register::default();
        assert_eq!(register.profile(&labels("a")), None);
        for name in ["b", "", "ab", "c"] {
            attempt(&mut register, 0, name, Act::Push { labels: labels(name), text: "".into() });
        }
        let chosen = ["a", "b", "abc", "bc"].map(|agent| register.profile(&labels(agent)).unwrap().name);
        assert_eq!(chosen, ["", "b", "ab", "b"].map(Arc::from));
    }
}
