//! What crosses the wire and lies on disk.

mod batches;
mod codec;
mod frames;
#[path = "../../../fuzz/checks/frames.rs"]
mod fuzz;
mod golden;
mod samples;
mod sizes;
