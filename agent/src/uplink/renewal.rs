//! Takes the certificates that the aggregator sends. It decides when, since a device's own date may be wrong.
//!
//! The key stays the same, so the copy on disk is only a convenience: without it the agent shows its first
//! certificate, and is sent a new one again.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::Bytes;
use log::{info, warn};
use wattmesh_node::disk::snapshot;
use wattmesh_node::identity::Identity;
use wattmesh_node::link::Dialer;
use wattmesh_node::metrics::{Gauge, Metrics};
use wattmesh_protocol::{SECOND, timestamp};

use crate::Config;

const VERSION: u8 = 1;

pub struct Renewal {
    pub dialer: Dialer,
    /// As the settings name it.
    first: Identity,
    file: PathBuf,
    expiry: Gauge,
}

fn file(config: &Config) -> PathBuf {
    config.state_dir.join("certificate")
}

fn renewed(first: &Identity, chain: &[Bytes; 3]) -> Result<Identity> {
    first.renewed(chain[..2].iter().map(|der| der.to_vec().into()).collect())
}

/// What it was last sent, unless it has been enrolled anew since.
pub fn newest(first: &Identity, config: &Config) -> Option<Identity> {
    let chain = snapshot::load(&file(config), VERSION).ok()??;
    renewed(first, &chain).ok().filter(|renewed| renewed.expires > first.expires)
}

impl Renewal {
    pub fn new(first: Identity, config: &Config, metrics: &Metrics) -> Result<Renewal> {
        let mut dialer = config.dialer(&first)?;
        dialer.bytes = metrics.add("uplink_bytes", "All packets to and from gateways, with their headers");
        let expiry = metrics.add("certificate_expiry_seconds", "When the certificate ends, in Unix time");
        let renewal = Renewal { dialer, first, file: file(config), expiry };
        renewal.show(newest(&renewal.first, config).as_ref().unwrap_or(&renewal.first))?;
        Ok(renewal)
    }

    fn show(&self, identity: &Identity) -> Result<()> {
        self.expiry.set(identity.expires / SECOND);
        self.dialer.show(identity)
    }

    pub fn take(&self, chain: [Bytes; 3]) -> Result<()> {
        let identity = renewed(&self.first, &chain).context("it sent a certificate that is of no use")?;
        self.show(&identity)?;
        if let Err(error) = snapshot::save(&self.file, VERSION, &chain) {
            warn!("the new certificate is only in memory: {error:#}");
        }
        info!("the certificate is renewed until {}", timestamp(identity.expires));
        Ok(())
    }
}
