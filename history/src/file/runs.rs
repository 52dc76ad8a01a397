//! Reads a column that was written as runs, without a step for each row.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

/// A column as runs of equal cells.
pub struct Runs {
    dictionary: Vec<u8>,
    /// Where each distinct cell is in that, without the length that text has in front.
    cells: Vec<Range<usize>>,
    /// Each run's cell, and the row after its last.
    runs: Vec<(usize, usize)>,
}

impl Runs {
    /// From the two pages that [`of_runs`](super::pages::of_runs) gave. A cell has `size` bytes, or is text.
    pub fn of(dictionary: Vec<u8>, data: &[u8], size: Option<usize>, rows: usize) -> Result<Runs> {
        let (mut rest, mut cells) = (&dictionary[..], Vec::new());
        while !rest.is_empty() {
            let size = size.map_or_else(|| number(&mut rest, 4), Ok)?;
            let start = dictionary.len() - rest.len();
            cells.push(start..start + take(&mut rest, size)?.len());
        }
        let (mut rest, mut runs, mut end) = (data, Vec::new(), 0);
        let size = number(&mut rest, 1)?.div_ceil(8);
        while end < rows {
            let header: u32;
            (header, rest) = postcard::take_from_bytes(rest)?;
            let cell = number(&mut rest, size)?;
            end += header as usize >> 1;
            ensure!(header & 1 == 0 && header > 0 && cell < cells.len() && end <= rows, "a run is malformed");
            runs.push((cell, end));
        }
        Ok(Runs { dictionary, cells, runs })
    }

    fn cell(&self, index: usize) -> &[u8] {
        &self.dictionary[self.cells[index].clone()]
    }

    pub fn is_all(&self, cell: &[u8]) -> bool {
        self.cells.len() == 1 && self.cell(0) == cell
    }

    /// Each run's cell and rows.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        self.runs
            .iter()
            .scan(0, |start, &(cell, end)| Some((self.cell(cell), std::mem::replace(start, end)..end)))
    }

    /// The cell at a row, and the end of its run.
    pub fn at(&self, row: usize) -> (&[u8], usize) {
        let (cell, end) = self.runs[self.runs.partition_point(|&(_, end)| end <= row)];
        (self.cell(cell), end)
    }

    /// Each row's cell, for rows that are there.
    pub fn spread<T: Clone>(&self, rows: Range<usize>, read: impl Fn(&[u8]) -> T) -> Vec<T> {
        let (mut out, first) = (Vec::new(), self.runs.partition_point(|&(_, end)| end <= rows.start));
        for &(cell, end) in &self.runs[first..] {
            out.resize(end.min(rows.end) - rows.start, read(self.cell(cell)));
            if end >= rows.end {
                break;
            }
        }
        out
    }
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    rest.split_off(..count).context("a page is cut short")
}

fn number(rest: &mut &[u8], size: usize) -> Result<usize> {
    Ok(take(rest, size)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}
