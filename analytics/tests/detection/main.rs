//! Plans from the outside: simulated readings in, flags and alerts out.
#![cfg(test)]

mod counters;
mod fleets;
mod invariants;
mod meters;
mod rig;
mod series;
mod stages;
