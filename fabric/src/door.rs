//! Lets peers in, each handshake in a task of its own.

use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use log::{debug, warn};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use wattmesh_node::metrics::{Counter, Metrics};

use crate::greeting::{Offer, Opening};
use crate::quic::Quic;
use crate::{CONNECT_WITHIN, Link, rdma};

/// A link counts until it is taken. Callers past the limit are refused at once.
const HANDSHAKES: usize = 64;
/// Between the offer and its answer, a caller may try RDMA.
const HANDSHAKE_WITHIN: Duration = CONNECT_WITHIN.saturating_mul(3);

/// Someone at the door. Dropping it refuses them.
pub struct Caller {
    pub from: SocketAddr,
    pub handshake: Pin<Box<dyn Future<Output = Result<Opening>> + Send>>,
}

pub struct Door {
    links: Mutex<mpsc::Receiver<Link>>,
    porter: AbortHandle,
}

impl Door {
    pub fn open(quic: Quic, rdma: Option<rdma::Listener>, offer: Offer, metrics: &Metrics) -> Door {
        let (admitted, links) = mpsc::channel(1);
        let porter = Porter {
            offer,
            admitted,
            refused: metrics.dropped("fabric_links", "failed_handshake"),
            over_limit: metrics.dropped("fabric_links", "too_many"),
        };
        Door { links: Mutex::new(links), porter: tokio::spawn(porter.run(quic, rdma)).abort_handle() }
    }

    pub async fn next(&self) -> Option<Link> {
        self.links.lock().await.recv().await
    }

    pub fn shut(&self) {
        self.porter.abort();
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.shut();
    }
}

#[derive(Clone)]
struct Porter {
    offer: Offer,
    admitted: mpsc::Sender<Link>,
    refused: Counter,
    over_limit: Counter,
}

impl Porter {
    async fn run(self, quic: Quic, mut rdma: Option<rdma::Listener>) {
        let mut handshakes = JoinSet::new();
        loop {
            let caller = tokio::select! {
                Some(caller) = quic.accept() => caller,
                Some(caller) = async { Some(rdma.as_mut()?.accept().await) } => caller,
                else => return,
            };
            while handshakes.try_join_next().is_some() {}
            if handshakes.len() < HANDSHAKES {
                handshakes.spawn(self.clone().admit(caller));
            } else {
                self.over_limit.inc();
            }
        }
    }

    async fn admit(self, Caller { from, handshake }: Caller) {
        let greeted = async { handshake.await?.welcome(&self.offer).await };
        let outcome = tokio::time::timeout(HANDSHAKE_WITHIN, greeted).await;
        match outcome.unwrap_or_else(|_| Err(anyhow!("the handshake took too long"))) {
            Ok(Some(link)) => {
                debug!("aggregator {} connected from {from} over {}", link.peer, link.transport);
                let _ = self.admitted.send(link).await;
            }
            Ok(None) => {}
            Err(error) => {
                self.refused.inc();
                warn!("refused a fabric link from {from}: {error:#}");
            }
        }
    }
}
