//! The grid's model and its detectors, in one process.

#![allow(clippy::unwrap_used, reason = "in a test, an `unwrap` is an assertion")]

mod cases;
mod feeders;
mod hiding;
mod model;
mod pictures;
mod rates;
mod rig;
mod sketch;
mod traces;
mod versions;
