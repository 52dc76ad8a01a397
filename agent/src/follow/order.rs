//! Whose turn it is. Files take turns, except where that could put a meter's readings out of order.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use wattmesh_formats::meter_name;
use wattmesh_protocol::{Millis, sort};

use super::file::Followed;

/// The files with something to read. Names that differ only in their numbers go by those numbers,
/// because copying changes a file's time. Other names go by time, and one name by order of discovery.
pub fn oldest_first(files: &[Followed], now: Millis) -> Vec<usize> {
    let pending = files.iter().enumerate().filter(|(_, file)| file.is_pending(now));
    let mut named: Vec<_> =
        pending.map(|(index, file)| (words_and_numbers(&file.mark.origin), index)).collect();
    let mut newest = HashMap::<String, Option<Millis>>::new();
    for ((words, _), index) in &named {
        let time = newest.entry(words.clone()).or_default();
        *time = files[*index].stamp.map(|stamp| stamp.modified).max(*time);
    }
    sort::by(&mut named, |a, b| (newest[&a.0.0], a).cmp(&(newest[&b.0.0], b)));
    named.into_iter().map(|(_, index)| index).collect()
}

fn words_and_numbers(path: &Path) -> (String, Vec<u64>) {
    let unrotated: PathBuf = path.with_file_name(meter_name(path));
    let name = unrotated.to_string_lossy();
    let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    (name.replace(|c: char| c.is_ascii_digit(), ""), numbers.collect())
}

/// The first file from place `turn` on that may be read now, as a place in the queue. A backlog waits for
/// all the older files of its source; a live file only for those that had its name.
pub fn next(files: &[Followed], queue: &[usize], turn: usize, now: Millis) -> Option<usize> {
    let queued = queue.iter().map(|&index| &files[index]).enumerate();
    let pending: Vec<_> = queued.filter(|(_, file)| file.is_pending(now)).collect();
    let is_ready = |&(place, file): &(usize, &Followed)| {
        let mut older = pending.iter().take_while(|(earlier, _)| *earlier < place);
        !older.any(|(_, old)| {
            old.source == file.source && (!file.is_live() || old.mark.origin == file.mark.origin)
        })
    };
    let from_turn = pending.iter().filter(|(place, _)| *place >= turn).find(|entry| is_ready(entry));
    from_turn.or(pending.first()).map(|(place, _)| *place)
}
