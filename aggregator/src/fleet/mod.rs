//! Enrolment, revocation and profiles. Home decides them, and every node follows it with a copy of the register.

pub mod issuer;
pub mod register;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wattmesh_node::clock;
use wattmesh_node::identity::Identity;
use wattmesh_protocol::Millis;

use self::issuer::Issuer;
use self::register::{Act, Change, Register};
use crate::hub::errands::Errand;
use crate::hub::{Hub, RETRY_AFTER, Unavailable};
use crate::layout::HOME;
use crate::partition::command::Command;
use crate::partition::writer::Writer;

/// How often a cluster's node asks home, and so how long a revocation takes to reach it.
const FOLLOW_EVERY: Duration = Duration::from_secs(2);
const CHANGES_PER_CALL: usize = 256;

pub struct Fleet {
    pub identity: Identity,
    /// `None` without `[enrolment]`.
    pub issuer: Option<Issuer>,
    /// It announces only the changes that a session may have to act on.
    pub register: watch::Sender<Register>,
    is_known: watch::Sender<bool>,
    /// [`clock::origin`], as of the last time that this node's clock was set.
    pub origin: watch::Sender<Millis>,
}

impl Fleet {
    pub fn new(identity: Identity, issuer: Option<Issuer>) -> Fleet {
        let (register, is_known) = Default::default();
        Fleet { identity, issuer, register, is_known, origin: watch::Sender::new(clock::origin()) }
    }

    pub fn issuer(&self) -> Result<&Issuer> {
        self.issuer.as_ref().context("the aggregator has no [enrolment] in its settings")
    }

    pub async fn watch_clock(self: Arc<Fleet>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if (clock::origin() - *self.origin.borrow()).abs() > clock::TOLERANCE {
                self.origin.send_replace(clock::origin());
            }
        }
    }

    /// Waits until the copy has been fetched once. From then on the last one must do while home is away.
    pub async fn watch(&self) -> watch::Receiver<Register> {
        _ = self.is_known.subscribe().wait_for(|is| *is).await;
        self.register.subscribe()
    }
}

impl Hub {
    pub async fn follow_fleet(self: Arc<Hub>) {
        loop {
            match self.refresh_fleet().await {
                // There every change passes through this node.
                Ok(()) if self.layout.is_single() => return,
                Ok(()) => tokio::time::sleep(FOLLOW_EVERY).await,
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }

    pub async fn refresh_fleet(self: &Arc<Hub>) -> Result<(), Unavailable> {
        let mut is_whole = false;
        while !is_whole {
            let last = self.fleet.register.borrow().last;
            let changes = self.call(HOME, ReadFleet(last)).await?;
            is_whole = changes.len() < CHANGES_PER_CALL;
            for change in changes {
                let concerns_sessions = match change.act {
                    Act::Invite { .. } => false,
                    Act::Enrol { .. } => self.presence.lock().sessions.contains_key(&change.name),
                    _ => true,
                };
                self.fleet.register.send_if_modified(|register| {
                    let is_new = change.number > register.last;
                    if is_new {
                        register.apply(change);
                    }
                    is_new && concerns_sessions
                });
            }
        }
        self.fleet.is_known.send_replace(true);
        Ok(())
    }

    /// This node knows of the change once it returns. The inner error says why home refused it.
    pub async fn change_fleet(
        self: &Arc<Hub>,
        by: Arc<str>,
        name: Arc<str>,
        act: Act,
    ) -> Result<Result<Change, String>, Unavailable> {
        let outcome = self.call(HOME, ChangeFleet { by, name, act }).await?;
        self.refresh_fleet().await.map(|()| outcome)
    }
}

/// Fetches the changes after this one.
#[derive(Serialize, Deserialize)]
pub struct ReadFleet(u64);

impl Errand for ReadFleet {
    const NAME: &'static str = "read-fleet";
    /// What a deposed owner has is short, and never wrong.
    const CATCHES_UP: bool = false;
    type Reply = Vec<Change>;

    fn run(self, writer: &mut Writer) -> Result<Vec<Change>> {
        Ok(writer.store.fleet.after(self.0).iter().take(CHANGES_PER_CALL).cloned().collect())
    }
}

#[derive(Serialize, Deserialize)]
pub struct ChangeFleet {
    by: Arc<str>,
    name: Arc<str>,
    act: Act,
}

impl Errand for ChangeFleet {
    const NAME: &'static str = "change-fleet";
    type Reply = Result<Change, String>;

    fn run(self, writer: &mut Writer) -> Result<Self::Reply> {
        let (ChangeFleet { by, name, act }, chronicle) = (self, &writer.store.fleet);
        let (last, at) = (chronicle.register.last, clock::wall());
        let change = Change { number: last + 1, at, by, name, act };
        if let Err(cause) = chronicle.register.check(&change) {
            return Ok(Err(cause.into()));
        }
        // A device that asks again and again must not fill the control log.
        let is_repeat =
            matches!(change.act, Act::Enrol { key, .. } if chronicle.register.has_used(&change.name, key));
        if !is_repeat {
            writer.propose(vec![Command::ChangeFleet(change.clone())])?;
            ensure!(writer.store.fleet.after(last).contains(&change), "another change came first; try again");
        }
        Ok(Ok(change))
    }
}
