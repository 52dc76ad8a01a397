//! Stages that flag, pick or smooth readings by a rule.

pub mod bloom;
pub mod deadband;
pub mod kalman;
pub mod query;
pub mod range;
