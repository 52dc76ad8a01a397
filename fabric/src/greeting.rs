//! The first bytes of a link, on either transport. The listener sends its offer, which also shows that
//! it admits the caller. The caller then confirms with its reason for this transport, or hangs up.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Choice, Link, Stream, Transport};

/// The transport that a node prefers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub transport: Transport,
    pub is_required: bool,
    pub reason: String,
}

impl Offer {
    /// Tries RDMA, unless the choice rules it out.
    pub fn settle<T>(choice: Choice, rdma: impl FnOnce() -> Result<T>) -> Result<(Offer, Option<T>)> {
        let (reason, rdma) = match choice {
            Choice::Quic => ("transport is set to \"quic\"".into(), None),
            Choice::Rdma => {
                let rdma = rdma().context("transport \"rdma\" cannot be used, though \"quic\" can")?;
                ("transport is set to \"rdma\"".into(), Some(rdma))
            }
            Choice::Auto => match rdma() {
                Ok(rdma) => ("an RDMA device is ready".into(), Some(rdma)),
                Err(error) => (format!("{error:#}"), None),
            },
        };
        let transport = if rdma.is_some() { Transport::Rdma } else { Transport::Quic };
        Ok((Offer { transport, is_required: choice != Choice::Auto, reason }, rdma))
    }

    pub fn allows(&self, transport: Transport) -> bool {
        transport == self.transport || !self.is_required
    }

    /// The reason, as that of the named node.
    pub fn of(&self, node: &str) -> String {
        format!("on {node}, {}", self.reason)
    }
}

/// An authenticated stream, before the greeting.
pub struct Opening {
    pub peer: Arc<str>,
    pub transport: Transport,
    pub stream: Stream,
}

impl Opening {
    /// The listener's part. `None` if the caller hangs up, as it does when it moves to RDMA.
    pub async fn welcome(mut self, offer: &Offer) -> Result<Option<Link>> {
        self.send(offer).await?;
        let Ok(reason) = self.receive().await else { return Ok(None) };
        ensure!(offer.allows(self.transport), "{}", offer.reason);
        Ok(Some(self.into_link(reason)))
    }

    pub async fn hear(mut self) -> Result<(Opening, Offer)> {
        let offer = self.receive().await?;
        Ok((self, offer))
    }

    pub async fn confirm(mut self, reason: String) -> Result<Link> {
        self.send(&reason).await?;
        Ok(self.into_link(reason))
    }

    fn into_link(self, reason: String) -> Link {
        Link { peer: self.peer, transport: self.transport, reason, stream: self.stream }
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let bytes = postcard::to_stdvec(message)?;
        self.stream.write_u16(bytes.len().try_into()?).await?;
        self.stream.write_all(&bytes).await?;
        Ok(self.stream.flush().await?)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut bytes = vec![0; self.stream.read_u16().await?.into()];
        self.stream.read_exact(&mut bytes).await?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}
