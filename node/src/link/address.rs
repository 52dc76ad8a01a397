//! Where a peer listens, and the sockets that this stands for.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, anyhow};
use serde::Deserialize;

/// `host:port`. The name is looked up at each attempt, so it may move.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub(super) String);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse::<hyper::http::uri::Authority>() {
            Ok(parsed) if parsed.port_u16().is_some() && !parsed.host().is_empty() => Ok(Address(text)),
            _ => Err(format!("{text:?} is not a host and port, such as \"gateway.example.com:7400\"")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Tries each address that the name has, until one works.
pub async fn try_each<T, F>(address: &Address, connect: impl Fn(SocketAddr) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut outcome = Err(anyhow!("the name has no address"));
    for target in tokio::net::lookup_host(&address.0).await? {
        outcome = connect(target).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// What a client binds to reach the target.
pub fn source_for(target: SocketAddr) -> IpAddr {
    match target.ip() {
        loopback if loopback.is_loopback() => loopback,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}
