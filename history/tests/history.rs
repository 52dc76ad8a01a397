//! The history against a plain list of readings, on a real folder.

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use fastrand::Rng;
use tokio::runtime::Runtime;
use wattmesh_history::file::{Reader, Writer};
use wattmesh_history::{Chunk, Compactor, Location, Manifest, Round, Scan, Selection, Sorted, Tail};
use wattmesh_protocol::{DAY, Flags, Millis, Reading, Series, SeriesKind, timestamp};

/// A reading whose floats compare bit for bit.
type Row = (Series, Millis, u64, Flags, u64);

const NEW_YEAR_2020: Millis = 1_577_836_800_000;

fn open(folder: &Path) -> Compactor {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    Compactor::open(Location::folder(folder, RUNTIME.handle().clone()).unwrap(), 0).unwrap()
}

fn rows(chunk: &Chunk) -> Vec<Row> {
    let row = |series: &Series, one: Reading| {
        (series.clone(), one.time, one.value.to_bits(), one.flags, one.weight.to_bits())
    };
    chunk.runs().flat_map(|(series, run)| run.readings().map(move |one| row(series, one))).collect()
}

fn any_series(random: &mut Rng) -> Series {
    let meter = ["a", "a b", "b", "Zähler \"7\""][random.usize(..4)];
    let kind = [SeriesKind::Gauge, SeriesKind::Counter, SeriesKind::Amount][random.usize(..3)];
    let labels = if random.bool() { vec![("site".into(), "nörth".into())] } else { Vec::new() };
    let named =
        Series::new(meter, ["power", "energy"][random.usize(..2)], ["", "kW"][random.usize(..2)], kind);
    Series { labels, thinned: random.u8(..8) == 0, ..named }
}

/// Around a new year, with repeats, late readings and every kind of float.
fn any_chunk(random: &mut Rng, runs: usize, longest: usize) -> Chunk {
    let mut chunk = Chunk::default();
    for _ in 0..runs {
        let (series, mut time) = (any_series(random), NEW_YEAR_2020 + random.i64(-40..40) * DAY);
        let (is_noise, is_sampled) = (random.u8(..4) == 0, random.u8(..8) == 0);
        for _ in 0..random.usize(1..=longest) {
            time += if longest > 100 { random.i64(0..1000) } else { random.i64(-1..4) * DAY };
            let value = match is_noise {
                true => f64::from_bits(random.u64(..)),
                false => {
                    [0.0, -0.0, 1.5, f64::NAN, f64::INFINITY, f64::from(random.u16(..900))][random.usize(..6)]
                }
            };
            let flags = Flags::from_bits_retain(if random.u8(..9) == 0 { random.u8(..) } else { 0 });
            let weight = if is_sampled { random.f64() * 9.0 } else { 1.0 };
            chunk.add(&series, Reading { time, value, flags, weight });
        }
    }
    chunk
}

fn tail(chunk: &Chunk, wanted: &Selection) -> Sorted {
    let mut tail = Tail::default();
    chunk.runs().for_each(|(series, run)| tail.add(series.clone(), run, wanted));
    tail.sort()
}

fn add(compactor: &mut Compactor, chunk: &Chunk) {
    let read = |next: &mut Manifest| {
        next.through.offset += 1;
        Ok(tail(chunk, &Selection::default()))
    };
    compactor.add(read).unwrap();
}

fn merge_all(compactor: &mut Compactor, at_rest: Round) {
    while compactor.merge(at_rest, &|| true).unwrap() {}
}

fn scan(compactor: &Compactor, wanted: &Selection, newer: &Chunk) -> Scan {
    Scan::new(
        compactor.history.clone(),
        wanted.clone(),
        compactor.history.manifest().round,
        tail(newer, wanted),
    )
}

fn drain(mut scan: Scan) -> Vec<Row> {
    std::iter::from_fn(|| scan.next_chunk().unwrap()).flat_map(|chunk| rows(&chunk)).collect()
}

fn everything(compactor: &Compactor) -> Vec<Row> {
    drain(scan(compactor, &Selection::default(), &Chunk::default()))
}

fn in_order(mut rows: Vec<Row>) -> Vec<Row> {
    let key = |(series, time, ..): &Row| {
        let year = jiff::tz::Offset::UTC.to_datetime(timestamp(*time)).year();
        (year, series.meter.clone(), series.channel.clone(), series.unit.clone(), *time)
    };
    rows.sort_by_cached_key(key);
    for at in 1..rows.len() {
        if rows[at].1 == rows[at - 1].1 && key(&rows[at]) == key(&rows[at - 1]) {
            rows[at].3 |= Flags::REPEATED;
        }
    }
    rows
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// As another program would count them, from the files alone.
fn count_in_files(folder: &Path) -> usize {
    let read = |path| Reader::new(fs::File::open(path).unwrap()).unwrap();
    files_in(&folder.join("readings")).into_iter().flat_map(read).map(|chunk| chunk.unwrap().len()).sum()
}

#[test]
fn any_selection_gives_what_a_sorted_list_does_through_merges_expiry_and_restarts() {
    for seed in 0..6 {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (mut compactor, mut stored) = (open(folder.path()), Vec::new());
        for _ in 0..30 {
            let chunk = any_chunk(&mut random, 6, 12);
            let from = NEW_YEAR_2020 + random.i64(-60..20) * DAY;
            let wanted = Selection {
                meter: random.bool().then(|| any_series(&mut random).meter.to_string()),
                channel: random.bool().then(|| "power".into()),
                labels: Vec::new(),
                times: if random.bool() { from..from + 40 * DAY } else { Selection::default().times },
            };
            stored.extend(rows(&chunk));
            let mut expected = in_order(stored.clone());
            expected.retain(|(series, time, ..)| wanted.takes(series) && wanted.times.contains(time));
            assert_eq!(drain(scan(&compactor, &wanted, &chunk)), expected, "seed {seed}");

            add(&mut compactor, &chunk);
            match random.u8(..20) {
                0 => merge_all(&mut compactor, Round::MAX),
                1 | 2 => compactor = open(folder.path()),
                3 => {
                    while compactor.expire(from, from, &|| true).unwrap().is_some() {}
                    stored.retain(|(_, time, ..)| *time >= from);
                }
                4 => {
                    fs::write(&files_in(&folder.path().join("manifests"))[0], "damaged").unwrap();
                    let through = compactor.history.manifest().through;
                    compactor = open(folder.path());
                    assert_eq!(compactor.history.manifest().through, through);
                }
                _ => merge_all(&mut compactor, 0),
            }
            assert_eq!(compactor.history.manifest().readings(), stored.len() as u64);
        }
        assert_eq!(count_in_files(folder.path()), stored.len());
    }
}

#[test]
fn a_long_scan_outlasts_merges_and_can_be_taken_up_again_from_any_place() {
    let (mut random, folder) = (Rng::with_seed(1), tempfile::tempdir().unwrap());
    let (mut compactor, mut stored) = (open(folder.path()), Vec::new());
    for runs in [100, 8] {
        let chunk = any_chunk(&mut random, runs, 7000);
        stored.extend(rows(&chunk));
        add(&mut compactor, &chunk);
    }
    let (all, as_of) = (Selection::default(), compactor.history.manifest().round);
    let mut long = scan(&compactor, &all, &Chunk::default());
    let mut found = rows(&long.next_chunk().unwrap().unwrap());
    let (first, mut place) = (found.clone(), long.place().cloned());

    add(&mut compactor, &any_chunk(&mut random, 9, 90));
    merge_all(&mut compactor, Round::MAX);
    assert_eq!(compactor.history.manifest().files(), 2);
    found.extend(drain(long));
    assert!(found == in_order(stored) && compactor.history.damaged() == 0);

    let mut paged = first;
    loop {
        let mut page =
            Scan::new(compactor.history.clone(), all.clone(), as_of, Sorted::default()).after(place);
        let Some(chunk) = page.next_chunk().unwrap() else { break };
        paged.extend(rows(&chunk));
        place = page.place().cloned();
    }
    assert!(paged == found);
}

#[test]
fn of_two_owners_each_stretch_is_added_once_and_the_loser_leaves_no_file() {
    let (mut random, folder) = (Rng::with_seed(2), tempfile::tempdir().unwrap());
    let log: Vec<_> = (0..24).map(|_| any_chunk(&mut random, 3, 9)).collect();
    let (mut one, mut other) = (open(folder.path()), open(folder.path()));
    let add_next = |owner: &mut Compactor, meanwhile: &mut dyn FnMut()| {
        let read = |next: &mut Manifest| {
            meanwhile();
            let chunk = log.get(next.through.offset as usize).cloned().unwrap_or_default();
            next.through.offset += 1;
            Ok(tail(&chunk, &Selection::default()))
        };
        owner.add(read).and_then(|()| owner.merge(0, &|| true)).is_ok()
    };
    let mut failures = 0;
    while one.history.manifest().through.offset < log.len() as u64 {
        let mut overtake = || (0..random.u8(..3)).for_each(|_| _ = add_next(&mut other, &mut || {}));
        failures += usize::from(!add_next(&mut one, &mut overtake));
        std::mem::swap(&mut one, &mut other);
    }
    let expected = in_order(log.iter().flat_map(rows).collect());
    assert!(failures > 0);
    assert_eq!(count_in_files(folder.path()), expected.len());
    assert_eq!(everything(&open(folder.path())), expected);
}

#[test]
fn a_damaged_file_costs_only_its_own_readings_until_it_is_put_back() {
    let (mut random, folder) = (Rng::with_seed(3), tempfile::tempdir().unwrap());
    let mut compactor = open(folder.path());
    (0..3).for_each(|_| add(&mut compactor, &any_chunk(&mut random, 9, 9)));
    let (whole, path) = (everything(&compactor), &files_in(&folder.path().join("readings"))[1]);
    let backup = fs::read(path).unwrap();
    for trial in 0..40 {
        let mut bytes = backup.clone();
        let at = random.usize(4..bytes.len());
        if trial % 4 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << random.u8(..8)
        }
        fs::write(path, bytes).unwrap();
        compactor = open(folder.path());
        // The first merge that meets the damage fails, and the others leave the file alone.
        while compactor.merge(Round::MAX, &|| true).unwrap_or(true) {}
        let (left, damaged) = (everything(&compactor).len(), compactor.history.damaged() as usize);
        assert!(damaged > 0 && left + damaged == whole.len(), "{at}");
    }
    fs::write(path, backup).unwrap();
    assert_eq!(everything(&compactor), whole);
    assert_eq!(compactor.history.damaged(), 0);
}

#[test]
fn files_that_are_copied_in_from_another_history_are_never_swept_away() {
    let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let chunk = any_chunk(&mut Rng::with_seed(5), 9, 9);
    add(&mut open(theirs.path()), &chunk);
    drop(open(ours.path()));
    fs::rename(theirs.path().join("readings"), ours.path().join("readings")).unwrap();
    (0..4).for_each(|_| drop(open(ours.path())));
    assert_eq!(count_in_files(ours.path()), chunk.len());
}

#[test]
fn an_export_reads_back_as_it_was_written() {
    for runs in [0, 1, 70] {
        let (chunk, mut writer) = (
            any_chunk(&mut Rng::with_seed(4), runs, 3000),
            Writer::new(tempfile::tempfile().unwrap()).unwrap(),
        );
        (0..3).for_each(|_| writer.write(chunk.clone()).unwrap());
        let read = Reader::new(writer.finish().unwrap()).unwrap().flat_map(|chunk| rows(&chunk.unwrap()));
        assert!(read.eq((0..3).flat_map(|_| rows(&chunk))));
    }
}
