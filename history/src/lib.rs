//! Readings as Parquet files, in a folder or S3.

mod chunk;

pub use self::chunk::{Chunk, Selection};
