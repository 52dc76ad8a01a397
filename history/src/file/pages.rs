//! Parquet's pages, in three of its encodings.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use parquet::basic::Encoding;
use parquet::column::page::Page;
use wattmesh_protocol::codec::{bit_width, put_signed, put_varint};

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
        put_varint((count as u64) << 1, &mut data);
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
pub fn of_values(pages: &[&[f64]]) -> Vec<Page> {
    let plain =
        |values: &[f64]| values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened();
    let Some((dictionary, indexes)) = sorted_dictionary(pages) else {
        return pages.iter().map(|page| data_page(plain(page), page.len(), Encoding::PLAIN)).collect();
    };
    let data = indexes.iter().map(|page| data_page(bit_packed(page), page.len(), Encoding::RLE_DICTIONARY));
    [dictionary_page(plain(&dictionary), dictionary.len())].into_iter().chain(data).collect()
}

/// `None` if too many are distinct.
fn sorted_dictionary(pages: &[&[f64]]) -> Option<(Vec<f64>, Vec<Vec<u16>>)> {
    let limit = (pages.iter().map(|page| page.len()).sum::<usize>() / 2).min(u16::MAX.into());
    let (mut seen, mut indexes) = (foldhash::HashMap::default(), Vec::<Vec<_>>::new());
    for page in pages {
        let index = |value: &f64| {
            let next = seen.len() as u16;
            *seen.entry(value.to_bits()).or_insert(next)
        };
        indexes.push(page.iter().map(index).collect());
        if seen.len() > limit {
            return None;
        }
    }
    let mut distinct: Vec<_> = seen.into_iter().collect();
    distinct.sort_unstable_by_key(|&(bits, _)| bits);
    let mut ranks = vec![0; distinct.len()];
    distinct.iter().zip(0..=u16::MAX).for_each(|(&(_, index), rank)| ranks[usize::from(index)] = rank);
    indexes.iter_mut().for_each(|page| page.iter_mut().for_each(|index| *index = ranks[usize::from(*index)]));
    Some((distinct.into_iter().map(|(bits, _)| f64::from_bits(bits)).collect(), indexes))
}

fn bit_packed(indexes: &[u16]) -> Vec<u8> {
    let width = width_of(indexes.iter().fold(0, |all, index| all | index).into());
    let mut data = vec![width as u8];
    put_varint((indexes.len().div_ceil(8) << 1 | 1) as u64, &mut data);
    put_bits(&mut data, indexes, width, indexes.len().next_multiple_of(8));
    data
}

/// Differences, in blocks that each take off their least. At an even pace a block is a few bytes.
/// No two numbers may be as far apart as half their type's range.
pub fn of_deltas<T: Copy + Into<i64>>(numbers: &[T]) -> Page {
    const BLOCK: usize = 128;
    const MINIBLOCK: usize = 32;
    let mut data = Vec::new();
    for number in [BLOCK, BLOCK / MINIBLOCK, numbers.len()] {
        put_varint(number as u64, &mut data);
    }
    put_signed(numbers[0].into(), &mut data);
    for (block, before) in numbers[1..].chunks(BLOCK).zip(numbers.chunks(BLOCK)) {
        let deltas = || block.iter().zip(before).map(|(&number, &before)| number.into() - before.into());
        let first = block[0].into() - before[0].into();
        if deltas().fold(0, |unlike, delta| unlike | (delta ^ first)) == 0 {
            put_signed(first, &mut data);
            data.extend([0; BLOCK / MINIBLOCK]);
            continue;
        }
        let (least, mut excess) = (deltas().min().unwrap_or(first), [0; BLOCK]);
        excess.iter_mut().zip(deltas()).for_each(|(excess, delta)| *excess = (delta - least) as u64);
        let minis = excess.chunks(MINIBLOCK);
        let width = |mini: &[u64]| bit_width(mini.iter().fold(0, |all, one| all | one));
        put_signed(least, &mut data);
        data.extend(minis.clone().map(|mini| width(mini) as u8));
        minis.for_each(|mini| put_bits(&mut data, mini, width(mini), MINIBLOCK));
    }
    data_page(data, numbers.len(), Encoding::DELTA_BINARY_PACKED)
}

/// The lowest bit first, and with zeros up to `count` numbers. A number has at most 56 bits.
fn put_bits<T: Copy + Into<u64>>(out: &mut Vec<u8>, numbers: &[T], width: usize, count: usize) {
    let (mut at, mut pending, mut held) = (out.len(), 0, 0);
    let end = at + count * width / 8;
    out.resize(end + 8, 0);
    for &number in numbers {
        pending |= number.into() << held;
        held += width;
        out[at..at + 8].copy_from_slice(&u64::to_le_bytes(pending));
        (at, pending, held) = (at + held / 8, pending >> (held & !7), held % 8);
    }
    out.truncate(end);
}

fn width_of(largest: usize) -> usize {
    bit_width(largest as u64).max(1)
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
