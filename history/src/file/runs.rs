//! Reads a column that was written as runs, without a step for each row.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::column::page::Page;

/// A column as runs of equal cells.
pub struct Runs {
    /// Each distinct cell, without the length that text has in front.
    pub cells: Vec<Bytes>,
    /// Each run's cell, and the row after its last.
    pub runs: Vec<(usize, usize)>,
}

impl Runs {
    /// From what [`of_runs`](super::pages::of_runs) gave. A cell has `size` bytes, or is text.
    pub fn of(pages: &[Page], size: Option<usize>, rows: usize) -> Result<Runs> {
        let [dictionary, data] = pages else { bail!("a column has too many pages") };
        let (mut rest, mut cells) = (dictionary.buffer().clone(), Vec::new());
        while !rest.is_empty() {
            let size = size.map_or_else(|| number(&mut rest, 4), Ok)?;
            cells.push(take(&mut rest, size)?);
        }
        let (mut rest, mut runs, mut end) = (data.buffer().clone(), Vec::new(), 0);
        let size = number(&mut rest, 1)?.div_ceil(8);
        while end < rows {
            let (header, after) = postcard::take_from_bytes::<u32>(&rest)?;
            rest = rest.slice(rest.len() - after.len()..);
            let cell = number(&mut rest, size)?;
            end += header as usize >> 1;
            ensure!(header & 1 == 0 && header > 0 && cell < cells.len() && end <= rows, "a run is malformed");
            runs.push((cell, end));
        }
        Ok(Runs { cells, runs })
    }

    /// The cell at a row, and the end of its run.
    pub fn at(&self, row: usize) -> (&Bytes, usize) {
        let (cell, end) = self.runs[self.runs.partition_point(|&(_, end)| end <= row)];
        (&self.cells[cell], end)
    }

    /// Each row's cell, for rows that are there.
    pub fn spread<T: Clone>(&self, rows: Range<usize>, read: impl Fn(&[u8]) -> T) -> Vec<T> {
        let (mut out, first) = (Vec::new(), self.runs.partition_point(|&(_, end)| end <= rows.start));
        for &(cell, end) in &self.runs[first..] {
            out.resize(end.min(rows.end) - rows.start, read(&self.cells[cell]));
            if end >= rows.end {
                break;
            }
        }
        out
    }
}

fn take(rest: &mut Bytes, count: usize) -> Result<Bytes> {
    (count <= rest.len()).then(|| rest.split_to(count)).context("a page is cut short")
}

fn number(rest: &mut Bytes, size: usize) -> Result<usize> {
    Ok(take(rest, size)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}
