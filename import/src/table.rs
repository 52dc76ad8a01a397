//! Rows of text under a header, whatever they were read from.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::report::Origin;
use crate::words::snake;

/// Of a file, unpacked, and of a query's answer.
pub const MAX_BYTES: usize = 1 << 30;

pub struct Table {
    /// The file's stem, or the name of the table or the query, in snake case.
    pub name: String,
    /// For messages.
    pub title: String,
    pub columns: Vec<String>,
    place: Arc<str>,
    text: String,
    /// Of each cell in `text`, after a first 0.
    ends: Vec<u32>,
    rows: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    index: usize,
}

impl Table {
    /// `unit` is what its rows are counted in.
    pub fn new(name: &str, title: String, unit: &str, columns: &[impl AsRef<str>]) -> Table {
        let columns = columns.iter().map(|column| snake(column.as_ref())).collect();
        let (place, (text, rows)) = (format!("{title}, {unit}").into(), Default::default());
        Table { name: snake(name), title, columns, place, text, ends: vec![0], rows }
    }

    pub fn push(&mut self, number: u64, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        for cell in cells {
            self.text.push_str(cell.as_ref().trim());
            let size = self.text.len() + self.ends.len();
            ensure!(size <= MAX_BYTES, "{} holds more than {} MiB", self.title, MAX_BYTES >> 20);
            self.ends.push(self.text.len() as u32);
        }
        self.rows.push(number);
        let is_whole = self.ends.len() - 1 == self.rows.len() * self.columns.len();
        ensure!(is_whole, "{} {number}: it has not as many cells as there are columns", self.place);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.rows.len()).map(|index| Row { table: self, index })
    }
}

impl<'a> Row<'a> {
    pub fn get(self, column: usize) -> &'a str {
        let cell = self.index * self.table.columns.len() + column;
        &self.table.text[self.table.ends[cell] as usize..self.table.ends[cell + 1] as usize]
    }

    /// `None` if there is no such column, or the cell is empty.
    pub fn filled(self, column: Option<usize>) -> Option<&'a str> {
        Some(self.get(column?)).filter(|cell| !cell.is_empty())
    }

    pub fn origin(self) -> Origin {
        Origin { place: self.table.place.clone(), row: self.table.rows[self.index] }
    }
}
