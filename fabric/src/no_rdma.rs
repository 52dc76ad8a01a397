//! RDMA in a build without the `rdma` feature.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use wattmesh_node::identity::Identity;

use crate::door::Caller;
use crate::greeting::Opening;

const MISSING: &str = "this build has no RDMA (build it with `--features rdma`)";

pub fn check(_: SocketAddr) -> Result<()> {
    bail!(MISSING)
}

pub fn bind(_: SocketAddr, _: &Identity) -> Result<(Dialer, Listener)> {
    bail!(MISSING)
}

pub enum Dialer {}

impl Dialer {
    pub async fn connect(&self, _: SocketAddr) -> Result<Opening> {
        match *self {}
    }
}

pub enum Listener {}

impl Listener {
    pub async fn accept(&mut self) -> Caller {
        match *self {}
    }
}
