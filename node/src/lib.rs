//! What all wattmesh daemons share: configuration, identity, the QUIC link, logs on disk, MQTT,
//! metrics and the life of a systemd service.
//!
//! It may depend on `protocol` alone, and everything here ends up in the agent: keep it light.

mod backoff;
pub mod clock;
pub mod config;
pub mod daemon;
pub mod disk;
pub mod doctor;
pub mod identity;
pub mod link;
pub mod metrics;
pub mod mqtt;
pub mod outbox;
pub mod ticket;

pub use backoff::Backoff;

/// From the operating system, so that two copies of one card never draw the same.
pub fn random() -> u64 {
    let drawn = ring::rand::generate(&ring::rand::SystemRandom::new())
        .expect("the system has a source of randomness");
    u64::from_le_bytes(drawn.expose())
}
