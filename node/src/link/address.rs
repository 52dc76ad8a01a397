//! Where a peer listens.

use std::fmt;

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
