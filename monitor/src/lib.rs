//! Detection on a running node, shared by the agent and the aggregator.
//!
//! A [`Monitor`] is a pipeline and a correlator that a log can replay. All that reaches it apart from
//! readings is a [`Change`], which the node writes to its log first. Only [`weather`] does I/O.
//!
//! It may depend on `protocol`, `analytics`, `formats` and `node`.

mod attention;
mod monitor;
mod outflow;
mod past;
mod steps;
mod testimony;
mod vigil;
pub mod weather;

pub use attention::Attention;
pub use monitor::{Change, Monitor};
pub use steps::Step;
pub use testimony::Testimony;
