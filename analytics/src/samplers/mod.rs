//! Stages that keep a random part of the readings. A kept reading's weight says how many it stands for.

pub mod bernoulli;
mod clock;
pub mod cluster;
mod fleet;
pub mod hash;
pub mod ksample;
mod lowest;
pub mod priority;
pub mod reservoir;
pub mod settings;
pub mod stratified;
pub mod systematic;
pub mod uc_ksample;

pub use fleet::Fleet;
