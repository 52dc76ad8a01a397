//! RDMA in a build without the `rdma` feature.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use wattmesh_node::identity::Identity;

use crate::door::Caller;
use crate::greeting::Opening;

const MISSING: &str = "this build has no RDMA (build it with `--features rdma`)";

pub enum Rdma {}

impl Rdma {
    pub fn check(_: SocketAddr) -> Result<()> {
        bail!(MISSING)
    }

    pub fn bind(_: SocketAddr, _: &Identity) -> Result<Rdma> {
        bail!(MISSING)
    }

    pub async fn accept(&self) -> Option<Caller> {
        match *self {}
    }

    pub async fn connect(&self, _: SocketAddr) -> Result<Opening> {
        match *self {}
    }
}
