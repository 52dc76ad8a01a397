//! What every tier of wattmesh agrees on: readings, alerts, batches, frames and delivery.
//!
//! Nothing here does I/O or reads a clock, and it depends on no other wattmesh crate.
//!
//! Types that derive `Serialize` are stored and sent with postcard, which has no field names.
//! Their fields are frozen and their enums only grow at the end; `tests/golden.rs` holds the bytes.

mod alert;
pub mod codec;
mod columns;
mod reading;
mod series;
mod time;

pub use alert::{Alert, AlertId, AlertKind, Findings, Outlier, Scope, Severity};
pub use columns::{Columns, Grouper, Run, RunMut};
pub use reading::{Flags, Rows};
pub use series::{Catalog, Series, SeriesError, SeriesId, SeriesKind};
pub use time::{DAY, HOUR, MINUTE, Millis, Period, SECOND, TIME_RANGE, timestamp};
