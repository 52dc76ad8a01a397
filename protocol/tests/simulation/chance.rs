//! Every random choice of one run.

use std::collections::BTreeSet;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Loss,
    Duplication,
    Reordering,
    /// A message that outlives its session.
    LongDelay,
    SessionReset,
    Partition,
    GatewayDeath,
    AgentCrash,
    AggregatorCrash,
    ClonedCard,
    MalformedBatch,
    DamagedRecord,
}

impl Fault {
    /// Each fault's chance per message, batch or tick.
    pub const RATES: [(Fault, f64); 12] = [
        (Fault::Loss, 0.03),
        (Fault::Duplication, 0.1),
        (Fault::Reordering, 0.1),
        (Fault::LongDelay, 0.02),
        (Fault::SessionReset, 0.04),
        (Fault::Partition, 0.01),
        (Fault::GatewayDeath, 0.005),
        (Fault::AgentCrash, 0.02),
        (Fault::AggregatorCrash, 0.02),
        (Fault::ClonedCard, 0.01),
        (Fault::MalformedBatch, 0.08),
        (Fault::DamagedRecord, 0.02),
    ];
}

pub struct Chance {
    random: Xoshiro256PlusPlus,
    rates: Vec<(Fault, f64)>,
    pub struck: BTreeSet<Fault>,
}

impl Chance {
    /// Each run has only some of the faults: all at once would hide those that need calm to do harm.
    pub fn new(seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let rates = Fault::RATES.into_iter().filter(|_| random.random_bool(0.6)).collect();
        Chance { random, rates, struck: BTreeSet::new() }
    }

    pub fn stop_faults(&mut self) {
        self.rates.clear();
    }

    pub fn strikes(&mut self, fault: Fault) -> bool {
        let strikes = self.rates.iter().any(|&(each, rate)| each == fault && self.random.random_bool(rate));
        if strikes {
            self.struck.insert(fault);
        }
        strikes
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    pub fn word(&mut self) -> u64 {
        self.random.random()
    }
}
