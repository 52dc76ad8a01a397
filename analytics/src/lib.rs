//! The stages that clean, filter and judge readings, and the pipeline that runs a plan of them.
//!
//! A stage is written once and runs unchanged in an agent, an aggregator and the command line.
//! Nothing here does I/O or reads a clock, and it depends only on `wattmesh-protocol`.
//! Its results never depend on how the readings were cut into batches.

mod filters;
mod pipeline;
mod plan;
mod sigma;
mod timeline;
mod wording;

pub use pipeline::{Pipeline, Report};
pub use plan::{Plan, Stage};
pub use timeline::Timeline;
