//! Byte streams between aggregators, over RDMA or QUIC. Both ends show an aggregator's certificate
//! from the mesh's authority.
//!
//! A [`Fabric`] opens a [`Link`], or takes one at its `door`. The `greeting` settles which transport both keep.
//!
//! It may depend on `node` and `rdma`.

mod door;
mod greeting;
pub mod probe;
mod quic;
#[cfg_attr(not(feature = "rdma"), path = "no_rdma.rs")]
mod rdma;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use wattmesh_node::identity::Identity;
use wattmesh_node::link::{self, Address};
use wattmesh_node::metrics::Metrics;

use self::door::Door;
use self::greeting::{Offer, Opening};
use self::quic::Quic;

/// Names the version of the greeting, in TLS.
const ALPN: &[u8] = b"wattmesh-fabric/1";
/// For each transport that is tried.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Rdma,
    Quic,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Transport::Rdma => "rdma",
            Transport::Quic => "quic",
        })
    }
}

/// The `transport` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    /// RDMA if both ends can, or else QUIC.
    #[default]
    Auto,
    Rdma,
    Quic,
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

/// Flush what you write. Dropping it closes the link at once, so shut it down first if the last
/// bytes matter.
pub type Stream = Box<dyn Duplex>;

pub struct Link {
    /// The name in the far end's certificate.
    pub peer: Arc<str>,
    pub transport: Transport,
    /// Why this transport, in words that hold at either end.
    pub reason: String,
    pub stream: Stream,
}

#[derive(Clone)]
pub struct Fabric(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    offer: Offer,
    quic: Quic,
    rdma: Option<rdma::Dialer>,
    door: Door,
}

impl Fabric {
    /// Fails as [`Fabric::bind`] would for want of RDMA, and leaves the port alone.
    pub fn check(listen: SocketAddr, choice: Choice) -> Result<()> {
        Offer::settle(choice, || rdma::check(listen)).map(drop)
    }

    /// Call it inside a tokio runtime.
    pub fn bind(
        listen: SocketAddr,
        choice: Choice,
        identity: &Identity,
        segmentation_offload: bool,
        metrics: &Metrics,
    ) -> Result<Fabric> {
        let quic = Quic::bind(listen, identity, segmentation_offload)?;
        let listen = quic.address();
        let (offer, rdma) = Offer::settle(choice, || rdma::bind(listen, identity))?;
        let (rdma, listener) = rdma.unzip();
        let door = Door::open(quic.clone(), listener, offer.clone(), metrics);
        Ok(Fabric(Arc::new(Shared { name: identity.name.clone(), offer, quic, rdma, door })))
    }

    /// Where it listens, with the port that the system chose if that was 0.
    pub fn address(&self) -> SocketAddr {
        self.0.quic.address()
    }

    /// What this node prefers, and why.
    pub fn offer(&self) -> (Transport, String) {
        (self.0.offer.transport, self.0.offer.reason.clone())
    }

    /// The next link that a peer has opened, or `None` after [`Fabric::close`]. It is safe to cancel.
    pub async fn accept(&self) -> Option<Link> {
        self.0.door.next().await
    }

    pub async fn connect(&self, address: &Address) -> Result<Link> {
        link::try_each(address, |target| self.connect_to(target)).await
    }

    /// "auto" asks over QUIC first, since an RDMA request to a machine with no device gets no answer.
    async fn connect_to(&self, target: SocketAddr) -> Result<Link> {
        let Shared { name, offer, quic, rdma, .. } = &*self.0;
        let over_rdma = async |rdma: &rdma::Dialer| hear(rdma.connect(target)).await.context("over RDMA");
        if let Some(rdma) = rdma.as_ref().filter(|_| offer.is_required) {
            return over_rdma(rdma).await?.0.confirm(offer.of(name)).await;
        }
        let (opening, theirs) = hear(quic.connect(target)).await?;
        let reason = match rdma {
            None => offer.of(name),
            Some(_) if theirs.transport == Transport::Quic => theirs.of(&opening.peer),
            Some(rdma) => match over_rdma(rdma).await {
                Ok((better, _)) => return better.confirm("both nodes have RDMA".into()).await,
                Err(error) => format!("{name} cannot reach {} {error:#}", opening.peer),
            },
        };
        anyhow::ensure!(theirs.allows(Transport::Quic), "{} takes only RDMA, but {reason}", opening.peer);
        opening.confirm(reason).await
    }

    /// Takes no more links, and ends those over QUIC. One over RDMA ends with its stream.
    pub async fn close(&self) {
        self.0.door.shut();
        self.0.quic.close().await;
    }
}

async fn hear(opening: impl Future<Output = Result<Opening>>) -> Result<(Opening, Offer)> {
    let heard = tokio::time::timeout(CONNECT_WITHIN, async { opening.await?.hear().await });
    heard.await.ok().context("no answer")?
}
