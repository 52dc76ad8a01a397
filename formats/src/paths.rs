//! Which meter a file stands for.
//!
//! A date in a path says when, not which: `b0/2018.csv` and `b0/2019.csv` are one meter, and so are
//! `2018/flat.csv` and `2019/flat.csv`. Any other folder tells meters apart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::civil::Date;

const EXTENSIONS: &[&str] = &[".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt", ".log"];

/// The meter that a file is named after: its stem, without what rotation adds (`flat.csv.1`).
pub fn meter_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let lower = name.to_ascii_lowercase();
    match EXTENSIONS.iter().filter_map(|extension| lower.rfind(extension)).max().filter(|&at| at > 0) {
        Some(at) => name[..at].into(),
        None => path.file_stem().unwrap_or_default().to_string_lossy().into(),
    }
}

/// For each of these absolute paths, the shortest end of it that no other meter's has.
pub fn meters(paths: &[PathBuf]) -> Vec<String> {
    // Beside `1001.csv`, `2001.csv` is a flat and no year.
    let undated: BTreeSet<_> = paths.iter().filter(|path| !parts(path).1).map(|path| path.parent()).collect();
    let places: Vec<Vec<String>> = paths
        .iter()
        .map(|path| {
            let (mut place, is_dated) = parts(path);
            if !is_dated || paths.len() == 1 || undated.contains(&path.parent()) || place.is_empty() {
                place.push(meter_name(path));
            }
            place
        })
        .collect();
    let mut sharing = BTreeMap::<&[String], usize>::new();
    for place in places.iter().collect::<BTreeSet<_>>() {
        endings(place).for_each(|ending| *sharing.entry(ending).or_default() += 1);
    }
    let name = |place: &Vec<String>| endings(place).find(|end| sharing[end] == 1).unwrap_or(place).join("/");
    places.iter().map(name).collect()
}

/// The meter of a file that a glob found below `root`. It does not depend on other files, which come and go.
pub fn meter_below(root: &Path, path: &Path) -> String {
    let (mut place, is_dated) = parts(&Path::new("/").join(path.strip_prefix(root).unwrap_or(Path::new(""))));
    if !is_dated || place.is_empty() {
        place.push(meter_name(path));
    }
    place.join("/")
}

/// The shortest first.
fn endings(place: &[String]) -> impl Iterator<Item = &[String]> {
    (0..place.len()).rev().map(|from| &place[from..])
}

/// The folders that are no dates, and whether the stem is one.
fn parts(path: &Path) -> (Vec<String>, bool) {
    let mut in_date = false;
    let mut is_dated = |name: &str| {
        let is_month_or_day = name.len() <= 2 && name.parse::<u8>().is_ok_and(|number| number <= 31);
        in_date = is_date(name) || (in_date && is_month_or_day);
        in_date
    };
    let folders = path.parent().into_iter().flat_map(|parent| parent.iter().skip(1));
    let folders =
        folders.map(|name| name.to_string_lossy().into_owned()).filter(|name| !is_dated(name)).collect();
    (folders, is_dated(&meter_name(path)))
}

/// A year, a month or a day, such as `2018`, `2018-03` or `20180301`.
fn is_date(name: &str) -> bool {
    let digits = name.replace(['-', '_', '.'], "");
    let day = match digits.len() {
        4 => digits + "0101",
        6 => digits + "01",
        8 => digits,
        _ => return false,
    };
    day.parse::<Date>().is_ok_and(|day| (1990..2050).contains(&day.year()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_join_files_and_other_folders_part_them() {
        for (paths, expected) in [
            ("a/one.csv a/two.csv b/three.csv", "one two three"),
            ("b0/2018.csv b0/2019.csv b1/2018.csv", "b0 b0 b1"),
            ("2018/flat.csv 2019/flat.csv 2019/03/flat.csv", "flat flat flat"),
            ("shed/2024/01.csv shed/2024/02.csv barn/2024-01-31.csv", "shed shed barn"),
            ("north/main.csv north/oven.csv south/main.csv", "north/main oven south/main"),
            ("a/x/main.csv b/x/main.csv", "a/x/main b/x/main"),
            ("flats/1001.csv flats/2001.csv flats/2002.csv", "1001 2001 2002"),
            ("serials/20189999.csv serials/20188888.csv", "20189999 20188888"),
            ("b0/2018.csv", "2018"),
        ] {
            let paths: Vec<_> = paths.split(' ').map(|path| Path::new("/data").join(path)).collect();
            assert_eq!(meters(&paths).join(" "), expected);
        }
    }

    #[test]
    fn the_folders_that_a_glob_matches_are_part_of_the_name() {
        let paths = ["flat.csv", "2018.csv", "north/main.csv", "b0/2018.csv", "2024/03/flat.csv"];
        let names = paths.map(|path| meter_below(Path::new("/data"), &Path::new("/data").join(path)));
        assert_eq!(names, ["flat", "2018", "north/main", "b0", "flat"]);
    }

    #[test]
    fn a_rotated_file_names_the_same_meter() {
        for path in ["/a/flat.1.csv", "flat.1.CSV.2", "flat.1.jsonl-20240101", "flat.1.dat"] {
            assert_eq!(meter_name(Path::new(path)), "flat.1");
        }
    }
}
