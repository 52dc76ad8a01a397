//! Puts readings in order of time, in bounded memory: sorted runs go to a temporary file, and are merged.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use wattmesh_protocol::{Flags, Millis, Rows, SeriesId};

const RUN: usize = 16_384;
const MAX_RUNS: usize = 8192;
/// The readings at hand while merging, of all runs together.
const AT_HAND: usize = 4 * MAX_RUNS;

/// A time, a value, a series and flags.
type Packed = [u8; 21];

fn field<const N: usize>(packed: &Packed, at: usize) -> [u8; N] {
    std::array::from_fn(|index| packed[at + index])
}

fn time(packed: &Packed) -> Millis {
    Millis::from_ne_bytes(field(packed, 0))
}

#[derive(Debug)]
struct Run {
    at_hand: VecDeque<Packed>,
    /// Its places in the file that are yet to be read, counted in readings.
    stored: std::ops::Range<usize>,
}

/// Readings of one time keep their order. Call `push`, then `finish`, then `pop`.
#[derive(Debug, Default)]
pub struct Sorter {
    open: Vec<Packed>,
    file: Option<File>,
    runs: Vec<Run>,
    /// Each run by the time of its next reading.
    next: BinaryHeap<Reverse<(Millis, usize)>>,
}

fn explain(error: io::Error) -> io::Error {
    let place = std::env::temp_dir();
    io::Error::other(format!(
        "cannot sort it in {}: {error}; set order to file to leave it as it is",
        place.display()
    ))
}

impl Sorter {
    pub fn push(&mut self, rows: &Rows) -> io::Result<()> {
        for (series, time, value, flags) in rows.iter() {
            if self.open.len() == RUN {
                self.store().map_err(explain)?;
            }
            let mut packed = [flags.bits(); 21];
            packed[..8].copy_from_slice(&time.to_ne_bytes());
            packed[8..16].copy_from_slice(&value.to_ne_bytes());
            packed[16..20].copy_from_slice(&series.0.to_ne_bytes());
            self.open.push(packed);
        }
        Ok(())
    }

    fn store(&mut self) -> io::Result<()> {
        if self.runs.len() == MAX_RUNS {
            return Err(io::Error::other(format!("it has over {} readings", RUN * MAX_RUNS)));
        }
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let start = self.runs.len() * RUN;
        self.close(start..start + RUN);
        self.file
            .insert(file)
            .write_all_at(self.open.as_flattened(), (start * size_of::<Packed>()) as u64)?;
        self.open.clear();
        Ok(())
    }

    fn close(&mut self, stored: std::ops::Range<usize>) {
        self.open.sort_by_key(time);
        self.next.extend(self.open.first().map(|first| Reverse((time(first), self.runs.len()))));
        self.runs.push(Run { at_hand: VecDeque::new(), stored });
    }

    /// The last run stays in memory.
    pub fn finish(&mut self) {
        let last = self.runs.len();
        self.close(0..0);
        self.runs[last].at_hand = std::mem::take(&mut self.open).into();
    }

    /// Appends readings until `rows` is `limit` long, and says whether there are more.
    pub fn pop(&mut self, rows: &mut Rows, limit: usize) -> io::Result<bool> {
        while rows.len() < limit
            && let Some(Reverse((_, run))) = self.next.pop()
        {
            if let Some(packed) = self.at_hand(run)?.pop_front() {
                let series = SeriesId(u32::from_ne_bytes(field(&packed, 16)));
                rows.push(
                    series,
                    time(&packed),
                    f64::from_ne_bytes(field(&packed, 8)),
                    Flags::from_bits_retain(packed[20]),
                );
            }
            let next = self.at_hand(run)?.front().map(time);
            self.next.extend(next.map(|time| Reverse((time, run))));
        }
        Ok(!self.next.is_empty())
    }

    fn at_hand(&mut self, run: usize) -> io::Result<&mut VecDeque<Packed>> {
        let share = AT_HAND / self.runs.len();
        let Run { at_hand, stored } = &mut self.runs[run];
        if let Some(file) = self.file.as_ref().filter(|_| at_hand.is_empty()) {
            let mut more = vec![[0; 21]; share.min(stored.len())];
            file.read_exact_at(more.as_flattened_mut(), (stored.start * size_of::<Packed>()) as u64)?;
            stored.start += more.len();
            *at_hand = more.into();
        }
        Ok(at_hand)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_runs_merge_as_a_stable_sort_would() {
        let mut rows = Rows::default();
        for index in 0..3 * RUN as u32 + 5 {
            let time = i64::from(index.wrapping_mul(2_654_435_761) % 5000) - 100;
            rows.push(SeriesId(index % 7), time, index.into(), Flags::from_bits_retain(index as u8));
        }
        let (mut sorter, mut sorted) = (Sorter::default(), Rows::default());
        sorter.push(&rows).unwrap();
        sorter.finish();
        let mut limit = 0;
        while sorter.pop(&mut sorted, limit).unwrap() {
            limit += 1000;
        }
        let mut expected: Vec<_> = rows.iter().collect();
        expected.sort_by_key(|&(_, time, ..)| time);
        assert!(sorted.iter().eq(expected));
    }
}
