//! What all wattmesh daemons share: configuration, identity, the QUIC link, logs on disk, MQTT,
//! metrics and the life of a systemd service.
//!
//! It depends only on `wattmesh-protocol`, and everything here ends up in the agent: keep it light.

mod backoff;
pub mod clock;
pub mod config;
pub mod daemon;
pub mod disk;
pub mod identity;
pub mod link;
pub mod metrics;
pub mod mqtt;
pub mod outbox;

pub use backoff::Backoff;
