//! What crosses the wire and lies on disk.

mod batches;
mod codec;
mod frames;
mod golden;
mod samples;
mod sizes;
