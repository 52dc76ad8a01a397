//! Stages that flag or leave out single readings.

pub mod deadband;
pub mod range;
