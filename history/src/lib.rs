//! Readings as Parquet files, in a folder or S3.
//!
//! A [`Compactor`] sorts each stretch of a partition's log (a [`Tail`]) into one new file for each year, and merges
//! small files into large ones. A [`Scan`] merges the files in the same way, with the log's tail as one more.
//!
//! It may depend on `protocol` and `node`.

mod chunk;
mod compactor;
pub mod file;
mod history;
mod manifest;
mod merge;
mod peaks;
mod rebuild;
mod scan;
mod selection;
mod sheet;
mod storage;
mod tail;

pub use self::chunk::Chunk;
pub use self::compactor::Compactor;
pub use self::history::History;
pub use self::manifest::Manifest;
pub use self::peaks::Peaks;
pub use self::scan::Scan;
pub use self::selection::Selection;
pub use self::sheet::{Place, Round};
pub use self::storage::Location;
pub use self::tail::{Sorted, Tail};
