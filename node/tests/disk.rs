//! Logs, queues and snapshots on real files, with real damage.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::tempdir;
use wattmesh_node::disk::{self, Cursor, Log, Producer, snapshot};

const START: Cursor = Cursor { offset: 0, items: 0 };

fn record(number: u32) -> (u32, Vec<u8>) {
    (number, vec![number as u8; (number * 37 % 200) as usize])
}

/// Appends records of ten items each, and returns where each ends.
fn fill(log: &mut Log, numbers: std::ops::Range<u32>) -> Vec<Cursor> {
    let ends = numbers.map(|number| log.append(&record(number), 10).unwrap()).collect();
    log.sync().unwrap();
    ends
}

/// The numbers of the intact records, and the count of items in the damaged ones.
fn read_all(log: &Log) -> (Vec<u32>, u64) {
    let (mut reader, mut numbers, mut lost) = (log.reader(START), Vec::new(), 0);
    while let Some(entry) = reader.next::<(u32, Vec<u8>)>(log.end()).unwrap() {
        match entry.record {
            Some(found) => {
                assert_eq!(found, record(found.0));
                numbers.push(found.0);
            }
            None => lost += entry.end.items - entry.start.items,
        }
    }
    (numbers, lost)
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    paths
}

fn flip_byte(folder: &Path, mut offset: usize) {
    for path in segments(folder) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(byte) = bytes.get_mut(offset) {
            *byte ^= 0x10;
            return fs::write(path, bytes).unwrap();
        }
        offset -= bytes.len();
    }
}

#[test]
fn a_record_is_framed_as_documented() {
    let folder = tempdir().unwrap();
    let mut log = Log::open(folder.path(), 1, 1000, START).unwrap();
    log.append(&"hi", 3).unwrap();
    log.sync().unwrap();
    let bytes = fs::read(folder.path().join("0000000000000000-0000000000000000.v1.log")).unwrap();
    let fields = [&b"\xF7wmr"[..], &3u32.to_le_bytes(), &[0; 8], &3u32.to_le_bytes()].concat();
    let fields = [&fields[..], &crc32fast::hash(b"\x02hi").to_le_bytes()].concat();
    let seal = crc32fast::hash(&[&[0; 8], &fields[..]].concat());
    assert_eq!(bytes, [&fields[..], &seal.to_le_bytes(), b"\x02hi"].concat());
}

#[test]
fn any_damaged_byte_costs_only_its_record() {
    let folder = tempdir().unwrap();
    let mut log = Log::open(folder.path(), 1, 600, START).unwrap();
    let ends = fill(&mut log, 0..12);
    for offset in 0..log.end().offset {
        flip_byte(folder.path(), offset as usize);
        let hit = ends.partition_point(|end| end.offset <= offset) as u32;
        assert_eq!(read_all(&log), ((0..12).filter(|&number| number != hit).collect(), 10), "byte {offset}");
        flip_byte(folder.path(), offset as usize);
    }
}

#[test]
fn a_log_cut_anywhere_opens_and_goes_on() {
    for seed in 0..40 {
        let folder = tempdir().unwrap();
        let ends = fill(&mut Log::open(folder.path(), 1, 1 << 20, START).unwrap(), 0..6);
        let cut = fastrand::Rng::with_seed(seed).u64(..ends[5].offset);
        let file = fs::File::options().write(true).open(&segments(folder.path())[0]).unwrap();
        file.set_len(cut).unwrap();
        // A power cut may also leave zeros where the data never arrived.
        file.set_len(cut + seed % 2 * 4096).unwrap();

        let mut log = Log::open(folder.path(), 1, 1 << 20, START).unwrap();
        fill(&mut log, 6..8);
        let survivors = ends.partition_point(|end| end.offset <= cut) as u32;
        assert_eq!(read_all(&log), ((0..survivors).chain(6..8).collect(), 0), "seed {seed}");
    }
}

#[test]
fn places_are_not_reused_after_the_tail_is_lost() {
    let folder = tempdir().unwrap();
    let ends = fill(&mut Log::open(folder.path(), 1, 1 << 20, START).unwrap(), 0..4);
    flip_byte(folder.path(), ends[3].offset as usize - 1);
    let mut log = Log::open(folder.path(), 1, 1 << 20, ends[3]).unwrap();
    assert!(fill(&mut log, 4..5)[0] > ends[3]);
    assert_eq!(read_all(&log), (vec![0, 1, 2, 4], 10));
}

#[test]
fn a_missing_segment_is_counted() {
    let folder = tempdir().unwrap();
    let mut log = Log::open(folder.path(), 1, 300, START).unwrap();
    fill(&mut log, 0..20);
    fs::remove_file(&segments(folder.path())[2]).unwrap();
    let (numbers, lost) = read_all(&log);
    assert!(lost > 0 && numbers.contains(&19));
    assert_eq!(numbers.len() as u64 * 10 + lost, 200);
}

#[test]
fn another_version_is_refused_rather_than_taken_for_damage() {
    let folder = tempdir().unwrap();
    fill(&mut Log::open(folder.path(), 2, 300, START).unwrap(), 0..1);
    assert!(Log::open(folder.path(), 1, 300, START).err().unwrap().to_string().contains("newer release"));
    let path = folder.path().join("checkpoint");
    snapshot::save(&path, 2, &7u8).unwrap();
    assert!(snapshot::load::<u8>(&path, 1).unwrap_err().to_string().contains("newer release"));
}

#[test]
fn a_queue_resumes_after_what_was_released_and_frees_its_space() {
    let folder = tempdir().unwrap();
    let (mut producer, mut consumer) = Producer::open(folder.path(), 1, 300, START).unwrap();
    let ends = fill(&mut producer.log, 0..20);
    assert_eq!(consumer.try_next::<u32>().unwrap(), None);
    producer.offer().unwrap();
    assert_eq!(consumer.release(ends[11]), 120);
    consumer.save(0);
    let before = segments(folder.path()).len();
    producer.log.trim(producer.released()).unwrap();
    assert!(segments(folder.path()).len() < before);

    let (mut producer, mut consumer) = Producer::open(folder.path(), 1, 300, START).unwrap();
    assert_eq!(consumer.try_next::<u32>().unwrap().unwrap().record, Some(12));
    assert_eq!(producer.give_up(ends[14]), 30);
    assert_eq!(consumer.try_next::<u32>().unwrap().unwrap().record, Some(15));
}

#[test]
fn a_damaged_snapshot_reads_as_none() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    snapshot::save(&path, 1, &record(5)).unwrap();
    assert_eq!(snapshot::load(&path, 1).unwrap(), Some(record(5)));
    let intact = fs::read(&path).unwrap();
    for index in 0..intact.len() {
        let mut bytes = intact.clone();
        bytes[index] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert_eq!(snapshot::load::<(u32, Vec<u8>)>(&path, 1).unwrap(), None);
    }
}

#[test]
fn a_state_folder_has_one_user() {
    let folder = tempdir().unwrap();
    let _held = disk::lock(folder.path()).unwrap();
    assert!(disk::lock(folder.path()).unwrap_err().to_string().contains("another process"));
}

/// Records go to a queue whose disk comes and goes, with kills in between. Each must come out once, in order.
#[test]
fn a_hardy_queue_with_a_spare_file_loses_nothing_to_faults_and_kills() {
    for seed in 0..20 {
        let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let open = || Producer::open_hardy(folder.path(), 1, 600, START).unwrap();
        let (mut producer, mut consumer) = open();
        producer.log.mend().unwrap();
        producer.log.provide_spare();
        let (mut written, mut taken) = (0, 0);
        for step in 0..300 {
            match if step < 150 { random.u8(..12) } else { 11 } {
                0 => producer.log.hold(&"the disk is full"),
                1 => producer.log.mend().unwrap(),
                2 => (producer, consumer) = open(),
                3 => {
                    producer.log.forget(producer.released());
                    producer.log.trim(producer.released()).unwrap();
                }
                4..8 => {
                    fill(&mut producer.log, written..written + 1);
                    producer.offer().unwrap();
                    written += 1;
                }
                _ => {
                    let Some(entry) = consumer.try_next().unwrap() else { continue };
                    assert_eq!(
                        (entry.record, consumer.release(entry.end)),
                        (Some(record(taken)), 10),
                        "seed {seed}"
                    );
                    consumer.save(0);
                    taken += 1;
                }
            }
        }
        assert_eq!(taken, written, "seed {seed}");
    }
}

#[test]
fn a_hardy_log_never_writes_over_files_that_turn_up_later() {
    let (folder, other) = (tempdir().unwrap(), tempdir().unwrap());
    let mut log = Log::open_hardy(&folder.path().join("late"), 1, 600, START).unwrap();
    fill(&mut log, 5..7);
    fill(&mut Log::open(other.path(), 1, 600, START).unwrap(), 0..2);
    fs::rename(other.path(), folder.path().join("late")).unwrap();
    assert!(log.mend().is_err() && log.fault().unwrap().contains("restart"));
    assert_eq!(read_all(&log), (vec![5, 6], 0));
    assert_eq!(read_all(&Log::open(&folder.path().join("late"), 1, 600, START).unwrap()), (vec![0, 1], 0));
}
