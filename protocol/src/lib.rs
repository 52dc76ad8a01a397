//! What every tier of wattmesh agrees on: readings, alerts, batches, frames and delivery.
//!
//! Nothing here does I/O or reads a clock, and it may depend on no other wattmesh crate.
//!
//! Types that derive `Serialize` are stored and sent with postcard, which has no field names.
//! Their fields are frozen and their enums only grow at the end; `tests/wire/golden.rs` holds the bytes.

mod alert;
mod batch;
pub mod codec;
mod columns;
pub mod delivery;
pub mod fleet;
pub mod frame;
pub mod json;
mod pace;
mod packer;
mod reading;
mod series;
pub mod sort;
mod time;

pub use alert::{Acknowledgement, Alert, AlertId, AlertKind, Findings, Outlier, Scope, Severity};
pub use batch::{Batch, BatchError, BatchId, Block, Key, StreamId};
pub use columns::{Columns, Grouper, Run, RunMut};
pub use pace::{Pace, Rate};
pub use packer::Packer;
pub use reading::{Flags, Reading, Rows};
pub use series::{Catalog, Series, SeriesError, SeriesId, SeriesKind};
pub use time::{DAY, HOUR, Instant, MINUTE, Millis, Period, SECOND, TIME_RANGE, timestamp};

/// The value in postcard.
pub fn to_bytes(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("wattmesh types have no field that postcard cannot encode")
}
