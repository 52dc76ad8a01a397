//! Parquet files as other people's programs read them.

use std::path::Path;

use crate::checkout::python_with;
use crate::{Reading, checkout, readings, succeeds};

pub struct Parquet(&'static str);

impl Parquet {
    /// `None` if the test must be skipped.
    pub fn duckdb() -> Option<Parquet> {
        python_with("duckdb").map(|_| Parquet("duckdb"))
    }

    pub fn polars() -> Option<Parquet> {
        python_with("polars").map(|_| Parquet("polars"))
    }

    /// All that is under the folder, by meter, channel and time.
    #[track_caller]
    pub fn read(&self, folder: &Path) -> Vec<Reading> {
        let mut python = python_with(self.0).unwrap();
        python.arg(checkout().join("tests/read_parquet.py")).arg(self.0).arg(folder.join("**/*.parquet"));
        readings(&succeeds(&mut python))
    }
}
