//! What the aggregator decides about an agent: whether it may send, when it gets a new certificate, and what it runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use log::{debug, info, warn};
use tokio::sync::watch;
use wattmesh_node::clock;
use wattmesh_node::identity::{Credential, Role};
use wattmesh_protocol::fleet::{Application, Uptake};
use wattmesh_protocol::frame::Frame;
use wattmesh_protocol::{HOUR, Millis, SECOND, timestamp};

use crate::fleet::register::{Act, Register};
use crate::hub::Hub;

pub struct Steering {
    hub: Arc<Hub>,
    credential: Credential,
    register: watch::Receiver<Register>,
    origin: watch::Receiver<Millis>,
    /// That of the newest certificate that it was sent.
    pub expires: watch::Sender<Millis>,
    pub uptake: watch::Sender<Option<Uptake>>,
    /// The profile that it was last sent, and what it ran and had refused then.
    offered: Option<[Option<u64>; 3]>,
}

impl Steering {
    pub async fn new(hub: Arc<Hub>, credential: Credential) -> Steering {
        let (register, expires) = (hub.fleet.watch().await, watch::Sender::new(credential.expires));
        let origin = hub.fleet.origin.subscribe();
        Steering {
            hub,
            credential,
            register,
            origin,
            expires,
            uptake: watch::Sender::new(None),
            offered: None,
        }
    }

    /// The session's first frame. It goes on only after `Ready`.
    pub async fn greet(&mut self) -> Result<Frame> {
        if self.refusal().is_some() && !self.hub.layout.is_single() {
            // It may have just been enrolled through another node.
            _ = self.hub.refresh_fleet().await;
        }
        let (now, Credential { name, expires, .. }) = (clock::wall(), self.credential.clone());
        Ok(match self.refusal() {
            Some(refusal) => refusal,
            None if now < expires => Frame::Ready(now),
            None => {
                warn!(
                    "agent {name} is back with a certificate that expired at {}; renewing it",
                    timestamp(expires)
                );
                self.renew()?
            }
        })
    }

    /// Waits until there is something to tell the agent. The session ends after `Refused`.
    pub async fn next(&mut self) -> Result<Frame> {
        let mut uptake = self.uptake.subscribe();
        loop {
            if let Some(frame) = self.refusal().or_else(|| self.profile()) {
                return Ok(frame);
            }
            let (expires, issuer) = (*self.expires.borrow(), self.hub.fleet.issuer.as_ref());
            let wait = issuer.map_or(expires, |issuer| issuer.renewable(expires).start) - clock::wall();
            if wait <= 0 && issuer.is_some() {
                return self.renew();
            }
            tokio::select! {
                // An aggregator that started before its own clock was set must take back what it said.
                changed = self.origin.changed() => return Ok(changed.map(|()| Frame::Ready(clock::wall()))?),
                changed = self.register.changed() => changed?,
                changed = uptake.changed() => changed?,
                () = tokio::time::sleep(Duration::from_millis(wait.clamp(SECOND / 10, HOUR).unsigned_abs())) => {}
            }
        }
    }

    fn refusal(&mut self) -> Option<Frame> {
        let (Credential { name, key, .. }, expires) = (&self.credential, *self.expires.borrow());
        let last_chance =
            self.hub.fleet.issuer.as_ref().map_or(expires, |issuer| issuer.renewable(expires).end);
        let cause = match self.register.borrow_and_update().admit(Role::Agent, name, key) {
            Err(cause) => cause.into(),
            Ok(()) if clock::wall() >= last_chance => {
                format!("this certificate expired at {}", timestamp(expires))
            }
            Ok(()) => return None,
        };
        Some(Frame::Refused(format!("{cause}; enrol the device with a new token")))
    }

    fn renew(&self) -> Result<Frame> {
        let Credential { name, key, .. } = &self.credential;
        let (chain, expires) = self.hub.fleet.issuer()?.issue(name, key)?;
        self.expires.send_replace(expires);
        debug!("renewed the certificate of agent {name}");
        Ok(Frame::Certificate(chain))
    }

    fn profile(&mut self) -> Option<Frame> {
        let uptake = self.uptake.borrow();
        let Uptake { labels, applied, refused } = uptake.as_ref()?;
        let profile = self.register.borrow().profile(labels);
        let (due, refused) =
            (profile.as_ref().map(|one| one.version), refused.as_ref().map(|one| one.version));
        // One that it runs is sent again only to clear the refusal of another.
        let is_settled = refused.map_or(due == *applied, |refused| due.unwrap_or(0) == refused);
        let offer = [due, *applied, refused];
        let is_new = self.offered.replace(offer) != Some(offer);
        (is_new && !is_settled).then_some(Frame::Profile(profile))
    }
}

/// The answer to a token.
pub async fn enrol(hub: &Arc<Hub>, application: Application) -> Result<Frame> {
    let Application { name, key, .. } = &application;
    // First, so that a key that cannot be signed does not use the token up.
    let chain = match hub.fleet.issuer().and_then(|issuer| issuer.issue(name, key)) {
        Ok((chain, _)) => chain,
        Err(cause) => return Ok(Frame::Refused(cause.to_string())),
    };
    let enrolled = hub.change_fleet(name.clone(), name.clone(), Act::enrol(&application)).await?;
    Ok(enrolled
        .inspect(|_| info!("enrolled agent {name}"))
        .map_or_else(Frame::Refused, |_| Frame::Certificate(chain)))
}
