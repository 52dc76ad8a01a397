//! An enrolment token: `wattmesh1_`, then a [`Ticket`] in postcard and its CRC-32, in URL-safe Base64.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, TrustAnchor};
use serde::{Deserialize, Serialize};
use wattmesh_protocol::fleet::{Labels, Secret};
use wattmesh_protocol::to_bytes;

const PREFIX: &str = "wattmesh1_";

/// All that a new device needs. The secret works once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub name: Arc<str>,
    pub secret: Secret,
    pub authority: Pin,
    pub gateways: Vec<String>,
    /// `Some` for an agent that takes profiles.
    pub labels: Option<Labels>,
}

/// The authority's name and key, which is all that it takes to check its signatures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    subject: Vec<u8>,
    key: Vec<u8>,
}

impl Pin {
    pub fn of(certificate: &CertificateDer<'_>) -> Result<Pin> {
        let anchor = webpki::anchor_from_trusted_cert(certificate)?;
        Ok(Pin { subject: anchor.subject.to_vec(), key: anchor.subject_public_key_info.to_vec() })
    }

    pub fn trust(&self) -> Arc<RootCertStore> {
        let (subject, subject_public_key_info) = (self.subject.clone().into(), self.key.clone().into());
        Arc::new(RootCertStore {
            roots: vec![TrustAnchor { subject, subject_public_key_info, name_constraints: None }],
        })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = to_bytes(self);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        write!(f, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Ticket {
    type Err = anyhow::Error;

    /// Mail and chat programs break long lines, so white space anywhere is ignored.
    fn from_str(text: &str) -> Result<Ticket> {
        let text: String = text.split_whitespace().collect();
        ensure!(text.starts_with(PREFIX), "a token that this release can use starts with {PREFIX}");
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(&text[PREFIX.len()..]).unwrap_or_default();
        let intact =
            bytes.split_last_chunk().filter(|(content, sum)| crc32fast::hash(content).to_le_bytes() == **sum);
        intact
            .and_then(|(content, _)| postcard::from_bytes(content).ok())
            .context("the token is cut short or mistyped")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_line_breaks_and_no_lost_letter_goes_unnoticed() {
        let (authority, gateways) = (Pin { subject: vec![1], key: vec![2] }, vec!["a:1".into()]);
        let ticket = Ticket { name: "pi".into(), secret: [7; 16], authority, gateways, labels: None };
        let token = ticket.to_string();
        assert_eq!(token, "wattmesh1_AnBpBwcHBwcHBwcHBwcHBwcHBwEBAQIBA2E6MQBELuRo");
        for place in 0..token.len() {
            let (before, after) = token.split_at(place);
            assert_eq!(format!("{before}\r\n {after}").parse::<Ticket>().unwrap(), ticket);
            assert!(
                before.parse::<Ticket>().is_err()
                    && [before, &after[1..]].concat().parse::<Ticket>().is_err()
            );
        }
    }
}
