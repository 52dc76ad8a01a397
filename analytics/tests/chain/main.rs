//! Filters and samplers from the outside, with seeded statistical tests.
#![cfg(test)]

mod distributed;
mod estimates;
mod filters;
mod kalman;
mod plans;
mod rig;
mod samplers;
mod statistics;
