//! The delivery logic against a simulated clock, network and disks.
//!
//! One seed chooses every fault. `WATTMESH_SEED=17 cargo test --test simulation` replays one.
//! `agent.rs` and `aggregator.rs` do what the daemons have to do, and [`Flaw`] lists what they must not.

mod agent;
mod aggregator;
mod chance;
mod disk;
mod network;
mod oracle;
mod world;

use std::collections::BTreeSet;

use chance::Fault;
use oracle::Violation;
use world::World;

const SEEDS: u64 = 300;

/// A mistake that a daemon could make, put in to show that the checks find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    AcknowledgeBeforeSync,
    AcknowledgeDuplicatesBeforeSync,
    CheckpointBeforeSync,
    ForgetLogTail,
    IgnoreFollows,
    /// A refused batch looks like a duplicate once a later one of its stream is stored.
    TrustDuplicates,
    /// A refusal tells the sender that the batches before it have arrived.
    RefuseEarlyBatches,
    ReuseStreamSeed,
    SendBeforeSync,
    /// A dropped batch that comes back after a crash looks like a duplicate.
    DropWithoutSaving,
    NeverGiveUpOnSession,
}

/// Names the seed when anything panics, the code under test included.
struct NameOnPanic(u64);

impl Drop for NameOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with WATTMESH_SEED={}", self.0);
        }
    }
}

#[test]
fn every_reading_is_stored_once_and_in_order_or_counted() {
    let chosen = std::env::var("WATTMESH_SEED").ok().map(|seed| seed.parse().expect("a seed is a number"));
    let mut struck = BTreeSet::new();
    for seed in chosen.map_or(0..=SEEDS - 1, |seed| seed..=seed) {
        let _name = NameOnPanic(seed);
        let mut world = World::new(seed, None);
        assert_eq!(world.run(), Ok(()), "seed {seed}");
        struck.extend(world.chance.struck);
    }
    assert!(chosen.is_some() || struck == Fault::RATES.map(|(fault, _)| fault).into(), "only {struck:?}");
}

fn assert_caught(flaw: Flaw, expected: Violation) {
    let caught = (0..10 * SEEDS).any(|seed| World::new(seed, Some(flaw)).run() == Err(expected));
    assert!(caught, "{flaw:?} never led to {expected:?}");
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    assert_caught(Flaw::AcknowledgeBeforeSync, Violation::ReleasedButNotDurable);
    assert_caught(Flaw::AcknowledgeDuplicatesBeforeSync, Violation::ReleasedButNotDurable);
}

#[test]
fn a_ledger_that_is_ahead_of_its_log_or_behind_it_is_caught() {
    assert_caught(Flaw::CheckpointBeforeSync, Violation::ReleasedButNotDurable);
    assert_caught(Flaw::ForgetLogTail, Violation::StoredTwice);
}

#[test]
fn ignoring_what_a_batch_follows_is_caught() {
    assert_caught(Flaw::IgnoreFollows, Violation::OutOfOrder);
}

#[test]
fn opening_a_batch_at_the_wrong_moment_is_caught() {
    assert_caught(Flaw::TrustDuplicates, Violation::Miscounted);
    assert_caught(Flaw::RefuseEarlyBatches, Violation::OutOfOrder);
}

#[test]
fn reusing_the_stream_seed_is_caught() {
    assert_caught(Flaw::ReuseStreamSeed, Violation::ReleasedButNotDurable);
}

#[test]
fn sending_before_the_sync_is_caught() {
    assert_caught(Flaw::SendBeforeSync, Violation::StoredTwice);
}

#[test]
fn a_drop_that_a_crash_undoes_is_caught() {
    assert_caught(Flaw::DropWithoutSaving, Violation::ReleasedButNotDurable);
}

#[test]
fn a_session_that_hangs_is_caught() {
    assert_caught(Flaw::NeverGiveUpOnSession, Violation::NeverDrained);
}
