//! Links between fabrics in one process.
#![allow(clippy::unwrap_used, reason = "in a rig, an `unwrap` is an assertion")]

mod quic;
mod rig;
