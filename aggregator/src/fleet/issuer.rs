//! The aggregator's power to give agents certificates, and when it does.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use rcgen::PublicKeyData;
use serde::Deserialize;
use wattmesh_node::clock;
use wattmesh_node::identity::{Identity, IdentityFiles, Role, certificates};
use wattmesh_node::ticket::Pin;
use wattmesh_protocol::{DAY, Millis, Period, SECOND};

use crate::authority::{Signer, new_key};

/// The `[enrolment]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    cert_file: PathBuf,
    key_file: PathBuf,
    lifetime: Option<Period>,
    grace: Option<Period>,
}

pub struct Issuer {
    signer: Signer,
    /// Its own certificate, and the authority's.
    above: [Bytes; 2],
    pub pin: Pin,
    lifetime: Millis,
    grace: Millis,
}

impl Issuer {
    pub fn load(settings: &Settings, files: &IdentityFiles, identity: &Identity) -> Result<Issuer> {
        let lifetime = settings.lifetime.map_or(90 * DAY, |lifetime| lifetime.0);
        ensure!(
            (6 * SECOND..=7300 * DAY).contains(&lifetime),
            "`lifetime` in [enrolment] must be from 6s to 7300d"
        );
        let [own, authority] =
            [certificates(&settings.cert_file)?.remove(0), certificates(&files.ca_file)?.remove(0)];
        let issuer = Issuer {
            signer: Signer::load(&settings.key_file)?,
            pin: Pin::of(&authority)?,
            above: [own, authority].map(|der| der.to_vec().into()),
            lifetime,
            grace: settings.grace.map_or(365 * DAY, |grace| grace.0),
        };
        let (trial, _) = issuer.issue("trial", &new_key()?.subject_public_key_info())?;
        let cause =
            "the certificate and the key in [enrolment] must be an issuer's, from the authority in `ca_file`";
        identity.recognise(Role::Agent, &trial[..2]).context(cause).map(|_| issuer)
    }

    /// The chain, and when it expires.
    pub fn issue(&self, name: &str, key: &[u8]) -> Result<([Bytes; 3], Millis)> {
        let expires = (clock::wall() + self.lifetime) / SECOND * SECOND;
        let (own, [issuer, authority]) = (self.signer.agent(name, key, expires)?, self.above.clone());
        Ok(([own.der().to_vec().into(), issuer, authority], expires))
    }

    /// When a certificate may be renewed. It starts early, so that a device can be off for long and never lapse.
    pub fn renewable(&self, expires: Millis) -> std::ops::Range<Millis> {
        expires - self.lifetime * 2 / 3..expires.saturating_add(self.grace)
    }
}
