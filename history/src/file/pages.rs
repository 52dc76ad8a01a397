//! Parquet's pages, for the columns that are coded here.

use std::hash::Hash;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::PAGE_ROWS;

/// A column as runs of equal cells.
pub struct Runs {
    /// Each distinct cell, without the length that text has in front.
    pub cells: Vec<Bytes>,
    /// Each run's cell, and the row after its last.
    pub runs: Vec<(usize, usize)>,
}

/// `write` gives a cell in Parquet's plain encoding.
pub fn of_runs<T: Copy + Eq + Hash>(
    runs: impl Iterator<Item = (T, usize)>,
    write: impl Fn(T, &mut Vec<u8>),
) -> Vec<Page> {
    let (mut cells, mut joined) = (IndexSet::<T, RandomState>::default(), Vec::<(usize, usize)>::new());
    for (cell, count) in runs {
        match joined.last_mut() {
            Some((last, so_far)) if cells[*last] == cell => *so_far += count,
            _ => joined.push((cells.insert_full(cell).0, count)),
        }
    }
    let (mut dictionary, width) = (Vec::new(), width_of(cells.len() - 1));
    cells.iter().for_each(|&cell| write(cell, &mut dictionary));
    let mut data = vec![width as u8];
    for &(index, count) in &joined {
        put_varint(&mut data, count << 1);
        data.extend(&index.to_le_bytes()[..width.div_ceil(8)]);
    }
    let rows = joined.iter().map(|(_, count)| count).sum();
    vec![dictionary_page(dictionary, cells.len()), data_page(data, rows, Encoding::RLE_DICTIONARY)]
}

pub fn write_text(text: &str, out: &mut Vec<u8>) {
    out.extend((text.len() as u32).to_le_bytes());
    out.extend(text.as_bytes());
}

/// Meters have few digits, so most values recur. A sorted dictionary compresses far better than one in order
/// of appearance, and gives a page of small values narrow indexes.
pub fn of_values(values: &[f64]) -> Vec<Page> {
    let plain = |values: &[f64]| values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let Some((dictionary, indexes)) = sorted_dictionary(values) else {
        return values
            .chunks(PAGE_ROWS)
            .map(|page| data_page(plain(page), page.len(), Encoding::PLAIN))
            .collect();
    };
    let data = |page: &[u16]| data_page(bit_packed(page), page.len(), Encoding::RLE_DICTIONARY);
    [dictionary_page(plain(&dictionary), dictionary.len())]
        .into_iter()
        .chain(indexes.chunks(PAGE_ROWS).map(data))
        .collect()
}

/// `None` if too many are distinct.
fn sorted_dictionary(values: &[f64]) -> Option<(Vec<f64>, Vec<u16>)> {
    let limit = (values.len() / 2).min(u16::MAX.into());
    let (mut seen, mut indexes) = (foldhash::HashMap::default(), Vec::with_capacity(values.len()));
    for value in values {
        let next = seen.len() as u16;
        indexes.push(*seen.entry(value.to_bits()).or_insert(next));
        if seen.len() > limit {
            return None;
        }
    }
    let mut distinct: Vec<_> = seen.into_iter().collect();
    distinct.sort_unstable();
    let mut ranks = vec![0; distinct.len()];
    distinct.iter().zip(0..=u16::MAX).for_each(|(&(_, index), rank)| ranks[usize::from(index)] = rank);
    indexes.iter_mut().for_each(|index| *index = ranks[usize::from(*index)]);
    Some((distinct.into_iter().map(|(bits, _)| f64::from_bits(bits)).collect(), indexes))
}

fn bit_packed(indexes: &[u16]) -> Vec<u8> {
    let width = width_of(indexes.iter().copied().max().unwrap_or(0).into());
    let mut data = vec![width as u8];
    put_varint(&mut data, indexes.len().div_ceil(8) << 1 | 1);
    for eight in indexes.chunks(8) {
        let packed = eight.iter().rfold(0, |packed, &index| packed << width | u128::from(index));
        data.extend(&packed.to_le_bytes()[..width]);
    }
    data
}

fn width_of(largest: usize) -> usize {
    largest.max(1).ilog2() as usize + 1
}

fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn dictionary_page(bytes: Vec<u8>, count: usize) -> Page {
    Page::DictionaryPage {
        buf: bytes.into(),
        num_values: count as u32,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    }
}

fn data_page(bytes: Vec<u8>, rows: usize, encoding: Encoding) -> Page {
    Page::DataPage {
        buf: bytes.into(),
        num_values: rows as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    }
}

impl Runs {
    /// From what [`of_runs`] gave. A cell has `size` bytes, or is text.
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
    pub fn spread<T: Clone>(&self, rows: std::ops::Range<usize>, read: impl Fn(&[u8]) -> T) -> Vec<T> {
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
