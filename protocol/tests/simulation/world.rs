//! The tiers wired together: a stretch of faults, then calm until everything has drained.

use wattmesh_protocol::delivery::{Parcel, Receipt};
use wattmesh_protocol::{MINUTE, Millis, SECOND};

use crate::Flaw;
use crate::agent::{Agent, Card};
use crate::aggregator::Aggregator;
use crate::chance::{Chance, Fault};
use crate::network::Channel;
use crate::oracle::{Oracle, Violation};

const FAULTS_END: Millis = 4 * MINUTE;
const DRAINED_BY: Millis = FAULTS_END + 10 * MINUTE;

pub struct World {
    pub chance: Chance,
    flaw: Option<Flaw>,
    now: Millis,
    partitioned_until: Millis,
    agents: Vec<Agent>,
    parcels: Channel<Parcel>,
    receipts: Channel<Receipt>,
    aggregator: Aggregator,
    oracle: Oracle,
    /// Each agent's released position when its accounts were last checked.
    checked: [usize; 2],
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let mut chance = Chance::new(seed);
        World {
            agents: vec![Agent::start(0, Card::blank(&mut chance), flaw, &mut chance)],
            chance,
            flaw,
            now: 0,
            partitioned_until: 0,
            parcels: Channel::new(),
            receipts: Channel::new(),
            aggregator: Aggregator::new(flaw),
            oracle: Oracle::default(),
            checked: [0; 2],
        }
    }

    pub fn run(&mut self) -> Result<(), Violation> {
        while self.now < FAULTS_END {
            for agent in &mut self.agents {
                if self.chance.one_in(5) {
                    agent.read(&mut self.oracle, &mut self.chance);
                }
            }
            self.inject_faults();
            self.tick()?;
        }
        self.chance.stop_faults();
        while !(self.agents.iter().all(Agent::is_drained) && self.parcels.is_empty()) {
            if self.now >= DRAINED_BY {
                return Err(Violation::NeverDrained);
            }
            self.tick()?;
        }
        self.aggregator.log.sync();
        self.oracle.check_log(self.aggregator.log.durable())
    }

    fn inject_faults(&mut self) {
        let chance = &mut self.chance;
        if chance.strikes(Fault::Partition) {
            self.partitioned_until = self.now + chance.below(90) as Millis * SECOND;
        }
        if chance.strikes(Fault::AggregatorCrash) {
            self.aggregator.crash(chance);
            if !chance.one_in(4) {
                self.agents.iter_mut().for_each(Agent::reconnect);
            }
        }
        if self.agents.len() == 1 && chance.strikes(Fault::ClonedCard) {
            self.agents[0].card.spool.sync();
            self.agents.push(Agent::start(1, self.agents[0].card.clone(), self.flaw, chance));
        }
        for agent in &mut self.agents {
            agent.session.uplink.severed |= chance.strikes(Fault::GatewayDeath);
            if chance.strikes(Fault::SessionReset) {
                agent.reconnect();
            }
            if chance.strikes(Fault::DamagedRecord) {
                agent.damage_a_record(&mut self.oracle, chance);
            }
            if chance.strikes(Fault::AgentCrash) {
                agent.crash(chance);
            }
        }
    }

    fn tick(&mut self) -> Result<(), Violation> {
        self.now += SECOND;
        let (now, chance) = (self.now, &mut self.chance);
        let connected = now >= self.partitioned_until;

        for (agent, parcel) in self.parcels.take_due(now) {
            self.aggregator.receive(agent, parcel);
        }
        self.aggregator.tick(chance);
        self.oracle.check_log(self.aggregator.log.durable())?;
        for (agent, receipt) in self.aggregator.outgoing.drain(..) {
            self.receipts.send(agent, receipt, now, chance);
        }

        for (agent, receipt) in self.receipts.take_due(now) {
            if connected && !self.agents[agent].session.uplink.severed {
                self.agents[agent].receive(receipt, now);
            }
        }
        for (number, agent) in self.agents.iter_mut().enumerate() {
            agent.tick(now, &self.oracle, chance)?;
            if std::mem::replace(&mut self.checked[number], agent.progress.position)
                != agent.progress.position
            {
                self.oracle.check_accounts(agent)?;
            }
            if connected {
                for parcel in agent.session.uplink.read(chance) {
                    self.parcels.send(number, parcel, now, chance);
                }
            }
        }
        Ok(())
    }
}
