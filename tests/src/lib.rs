//! A rig for tests with real processes: the wattmesh programs and Mosquitto, on loopback.
//!
//! It knows the programs only as a user does, so it may depend on no other wattmesh crate, and any crate's tests
//! may use it. Run it with `cargo test --workspace --all-features`, which builds them. To pick tests, add part
//! of their name: with `--test` or `-p`, cargo may leave the programs stale.
//!
//! Wait for a condition with [`until`], never for a length of time. Each process is killed when it is
//! dropped, and a test that fails shows what they all logged.

mod api;
mod broker;
mod browser;
mod cable;
mod checkout;
pub mod chronicle;
#[cfg(feature = "kafka")]
mod cluster;
mod detour;
mod endpoint;
mod flats;
#[cfg(feature = "kafka")]
mod kafka;
mod mesh;
mod meters;
mod modbus;
mod node;
mod parquet;
mod ports;
mod postgres;
mod process;
mod readings;
mod s3;
pub mod settings;
mod soft_roce;
pub mod street;
mod subscriber;
mod wait;

pub use api::{Answer, Api};
pub use broker::Broker;
pub use browser::{Browser, keys};
pub use cable::{Cable, p1_telegram};
pub use checkout::{checkout, fake_time, installed, pandapower, program, python_with, shared_data};
#[cfg(feature = "kafka")]
pub use cluster::Cluster;
pub use detour::Detour;
pub use endpoint::{Call, Endpoint};
pub use flats::faulty_flats;
#[cfg(feature = "kafka")]
pub use kafka::{Kafka, Record};
pub use mesh::Mesh;
pub use meters::Meters;
pub use modbus::{Slaves, Wire};
pub use node::{Node, http_get};
pub use parquet::Parquet;
pub use ports::Ports;
pub use postgres::Postgres;
pub use process::{Process, Signal, fails, piped, succeeds};
pub use readings::{Reading, assert_same, readings};
pub use s3::S3;
pub use soft_roce::SoftRoce;
pub use subscriber::{Message, Subscriber};
pub use wait::{PATIENCE, until, until_equal};
