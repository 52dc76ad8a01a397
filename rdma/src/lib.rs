//! A byte stream over an RDMA reliable connection, on RoCE or InfiniBand.
//!
//! It neither authenticates nor encrypts: run TLS over it. It uses only SEND and RECV, and registers
//! no memory for remote access. Without the `verbs` feature, only [`flow`] is built.
//!
//! It has the only `unsafe` code, and may depend on no other wattmesh crate.

pub mod flow;
#[cfg(feature = "verbs")]
mod verbs;

#[cfg(feature = "verbs")]
pub use verbs::{Channel, Listener, Request};
