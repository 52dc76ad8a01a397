//! Links between fabrics. Some tests run the programs, which `cargo test --workspace --all-features` builds.
#![allow(clippy::unwrap_used, reason = "in a rig, an `unwrap` is an assertion")]

mod probe;
mod quic;
#[cfg(feature = "rdma")]
mod rdma;
mod rig;
