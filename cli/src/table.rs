//! An answer as a table for a terminal, or as JSON.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub fn print(format: Format, value: &impl Serialize, as_table: impl FnOnce() -> String) -> Result<()> {
    let text = if format == Format::Json { serde_json::to_string(value)? + "\n" } else { as_table() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// Each column is as wide as its widest cell.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        // The last may be far too wide to pad.
        let cells = row.iter().zip(widths).take(N - 1).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", (cells.collect::<String>() + &row[N - 1]).trim_end())
    };
    rows.iter().map(line).collect()
}
