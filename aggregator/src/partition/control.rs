//! Decisions that are not readings. Their log is read whole whenever a partition is opened.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{Acknowledgement, AlertId, Millis};

use crate::api::access::book;
use crate::detection::names::{Claim, Names};
use crate::fleet::register;
use crate::grids::shelf::{Deposit, Deposits};
use crate::home::silence::Silence;
use crate::plans;

#[derive(Debug, Serialize, Deserialize)]
pub enum Decision {
    Claim(Claim),
    /// It takes effect at this offset of the main log, if that has an [`Ordered`](crate::partition::record::Event::Ordered) there.
    Order(u64, Order),
    Plan(plans::Change),
    Access(book::Change),
    Grid(Deposit),
    Fleet(register::Change),
}

/// What an operator has asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Acknowledge(AlertId, Acknowledgement),
    Silence(Silence),
    EndSilence(u64),
    RetireMeter { agent: Arc<str>, meter: Arc<str> },
    RetireAgent { agent: Arc<str>, now: Millis },
}

impl Order {
    /// The agent whose meters it concerns.
    pub fn agent(&self) -> Option<&Arc<str>> {
        match self {
            Order::RetireMeter { agent, .. } | Order::RetireAgent { agent, .. } => Some(agent),
            Order::Acknowledge(..) | Order::Silence(_) | Order::EndSilence(_) => None,
        }
    }
}

/// What the decisions so far come to.
#[derive(Default)]
pub struct Control {
    pub names: Names,
    pub access: book::Book,
    pub grids: Deposits,
    /// By their place in the main log.
    pub orders: BTreeMap<u64, Order>,
    /// By number.
    pub plan_changes: BTreeMap<u64, plans::Change>,
    pub fleet_changes: BTreeMap<u64, register::Change>,
}

impl Control {
    pub fn restore(&mut self, decision: Decision) {
        match decision {
            Decision::Claim(claim) => self.names.restore(claim),
            Decision::Access(change) => self.access.apply(change),
            Decision::Grid(deposit) => self.grids.add(deposit),
            Decision::Order(place, order) => _ = self.orders.insert(place, order),
            Decision::Fleet(change) => _ = self.fleet_changes.insert(change.number, change),
            Decision::Plan(change) => _ = self.plan_changes.insert(change.number, change),
        }
    }
}
