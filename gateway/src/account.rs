//! What the gateway remembers of an agent's key from one connection to the next, for as long as it runs.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use wattmesh_node::link::{self, Connection};

use crate::allowance::Allowance;

/// An agent that restarts may leave a connection behind, and `doctor` has two of its own.
const CONNECTIONS: usize = 4;

#[derive(Default)]
pub struct Account {
    pub allowance: RefCell<Allowance>,
    /// What an aggregator last said of it.
    pub is_admitted: Cell<Option<bool>>,
    /// Oldest first.
    connections: RefCell<VecDeque<Connection>>,
    /// Of the connections that have ended, and of all that an aggregator has been told of.
    ended_bytes: Cell<u64>,
    told_bytes: Cell<u64>,
}

impl Account {
    /// Says whether it had to close an older one.
    pub fn connect(&self, connection: Connection) -> bool {
        let mut connections = self.connections.borrow_mut();
        connections.push_back(connection);
        let excess = connections.iter().rev().nth(CONNECTIONS).filter(|old| old.close_reason().is_none());
        excess.inspect(|old| link::close(old, "this agent has too many connections")).is_some()
    }

    pub fn disconnect(&self, ended: &Connection) {
        self.connections.borrow_mut().retain(|connection| connection.stable_id() != ended.stable_id());
        self.ended_bytes.update(|bytes| bytes + link::bytes_used(ended));
    }

    /// Since the last call.
    pub fn take_usage(&self) -> u64 {
        let all =
            self.ended_bytes.get() + self.connections.borrow().iter().map(link::bytes_used).sum::<u64>();
        all - self.told_bytes.replace(all)
    }
}
