//! Feeds recorded readings to a mesh as an agent would, for `wattmesh replay` and an aggregator's datasets.
//!
//! A [`Recording`] gives a file's readings, and a [`Feeder`] makes batches of them at a [`Pace`]. Its
//! [`Outlet`] has them stored, and keeps a [`Tally`].
//!
//! It may depend on `protocol`, `analytics`, `formats`, `node`, `monitor` and `history`.

mod export;
mod feeder;
mod pace;
mod recording;
mod tally;

use std::time::Duration;

pub use self::export::Export;
pub use self::feeder::{Feeder, MAX_SERIES, Outlet};
pub use self::pace::Pace;
pub use self::recording::Recording;
pub use self::tally::Tally;

/// How long a replay waits for an aggregator, or a partition, that is away.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// For a replay that was given none.
pub fn fresh_name() -> String {
    format!("{}-{:04x}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), wattmesh_node::random() as u16)
}
