//! The list of one partition's files, and which of them to write again. It does no I/O.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::Millis;

use crate::sheet::{Round, year_of};
use crate::storage::mark_of;

/// So many files of a size become one, so a reading is written a few times in all.
const FAN_IN: usize = 8;
/// Some 400 MB.
const MAX_ROWS: u64 = 1 << 28;
/// What a year that has come to rest may cost to tidy.
const TIDY_ROWS: u64 = 1 << 21;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Drawn at random, and part of the name of each file that it writes.
    pub(crate) id: u32,
    pub round: Round,
    /// The log's readings before this place are in the files, or in a gap, or have expired.
    pub through: Cursor,
    /// Stretches of the log that were damaged or missing.
    pub gaps: Vec<Range<Cursor>>,
    /// It has readings that were never in this log.
    pub predates_log: bool,
    /// Oldest first.
    pub(crate) files: Vec<File>,
    /// The files that were last replaced, which a crash may have left.
    pub(crate) replaced: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct File {
    pub name: String,
    pub rounds: RangeInclusive<Round>,
    pub rows: u64,
    pub times: Range<Millis>,
    pub footer: Range<u64>,
    /// Of the footer, which has those of the rest.
    pub checksum: u32,
}

impl File {
    pub fn year(&self) -> i16 {
        year_of(self.times.start)
    }
}

impl Manifest {
    pub fn readings(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn lost(&self) -> u64 {
        self.gaps.iter().map(|gap| gap.end.items - gap.start.items).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.footer.end).sum()
    }

    pub fn files(&self) -> usize {
        self.files.len()
    }

    /// What tells its own files from those that somebody has copied in.
    pub(crate) fn mark(&self) -> String {
        format!("{:08x}", self.id)
    }

    pub(crate) fn next(&self) -> Manifest {
        Manifest { round: self.round + 1, ..self.clone() }
    }

    /// The next, with one file or none in place of these.
    pub(crate) fn replace(&self, old: &[File], new: Option<File>) -> Manifest {
        let mut next = self.next();
        next.files.retain(|file| !old.contains(file));
        next.files.extend(new);
        next.replaced = old.iter().map(|file| file.name.clone()).collect();
        next.files.sort_by_key(|file| *file.rounds.start());
        next
    }

    /// Files that are worth merging. They are the newest of their year, so the order of storing survives.
    /// Small ones are, however few, if none is from after the round `at_rest`.
    pub(crate) fn to_merge(&self, at_rest: Round, is_whole: impl Fn(&File) -> bool) -> Option<Vec<File>> {
        let years: BTreeSet<_> = self.files.iter().map(File::year).collect();
        years.into_iter().find_map(|year| {
            let newest_first = self.files.iter().rev().filter(|file| file.year() == year);
            let newest_first: Vec<_> = newest_first.take_while(|file| is_whole(file)).collect();
            let (mut rows, mut worthwhile) = (0, None);
            for (file, count) in newest_first.iter().zip(1..) {
                rows += file.rows;
                let has_grown = count >= FAN_IN && rows >= file.rows * FAN_IN as u64 && rows <= MAX_ROWS;
                let is_untidy = count > 1 && rows <= TIDY_ROWS && *newest_first[0].rounds.end() <= at_rest;
                worthwhile = (has_grown || is_untidy).then_some(count).or(worthwhile);
            }
            Some(newest_first[..worthwhile?].iter().rev().copied().cloned().collect())
        })
    }

    /// From what the files say of themselves. Of a merge that was under way, only the outcome is kept.
    pub(crate) fn rebuild(id: u32, mut found: Vec<(File, Round, Cursor)>) -> Manifest {
        found.sort_by_key(|&(_, written_in, _)| std::cmp::Reverse(written_in));
        let mut manifest = Manifest { id, ..Manifest::default() };
        for (file, written_in, through) in found {
            if manifest.files.is_empty() {
                (manifest.round, manifest.through) = (written_in, through);
            }
            let covers =
                |newer: &&File| newer.year() == file.year() && newer.rounds.contains(file.rounds.start());
            match manifest.files.iter().find(covers) {
                None => manifest.files.push(file),
                Some(newer) if mark_of(&newer.name) == mark_of(&file.name) => {
                    manifest.replaced.push(file.name)
                }
                Some(_) => {}
            }
        }
        manifest.files.sort_by_key(|file| *file.rounds.start());
        manifest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(rounds: RangeInclusive<Round>, rows: u64) -> File {
        File { name: format!("{rounds:?}"), rounds, rows, times: 0..1, footer: 0..0, checksum: 0 }
    }

    #[test]
    fn files_stay_few_and_readings_are_written_a_few_times_whatever_their_sizes() {
        for spread in [0, 4, 16] {
            let (mut random, mut manifest) = (fastrand::Rng::with_seed(spread), Manifest::default());
            let (mut rewritten, mut most_files) = (0, 0);
            for round in 1..=4000 {
                let scale = random.u64(..=spread);
                manifest.files.push(file(round..=round, random.u64(8..16) << scale));
                while let Some(old) = manifest.to_merge(0, |_| true) {
                    let rows = old.iter().map(|file| file.rows).sum();
                    manifest = manifest.replace(&old, Some(file(*old[0].rounds.start()..=round, rows)));
                    rewritten += rows;
                }
                most_files = most_files.max(manifest.files());
            }
            assert!(most_files < 50 && rewritten < 5 * manifest.readings(), "{most_files} {rewritten}");
        }
    }

    #[test]
    fn a_year_at_rest_is_tidied_but_not_across_a_damaged_file() {
        let files = vec![file(1..=1, TIDY_ROWS), file(2..=2, 5), file(3..=3, 5), file(4..=4, 5)];
        let manifest = Manifest { files: files.clone(), ..Manifest::default() };
        assert_eq!(manifest.to_merge(3, |_| true), None);
        assert_eq!(manifest.to_merge(4, |_| true).unwrap(), files[1..]);
        assert_eq!(manifest.to_merge(4, |file| *file != files[2]), None);
    }
}
