use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;

use flate2::Compression;
use flate2::write::GzEncoder;
use wattmesh_protocol::{MINUTE, SECOND};

use super::{HEADER, Progress, Rig, lines, table};

fn gzip(text: &str) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    gzip.finish().unwrap()
}

fn newest_first(values: RangeInclusive<u32>) -> String {
    HEADER.to_owned() + &values.rev().map(|value| lines(value..=value)).collect::<String>()
}

#[test]
fn gzip_and_newest_first_give_each_reading_once_and_in_order_across_restarts() {
    let (oldest, newest) = (table(1..=3000), newest_first(1..=3000));
    for (name, content) in
        [("a.csv.gz", gzip(&oldest)), ("a.csv", newest.clone().into()), ("a.csv.gz", gzip(&newest))]
    {
        let mut rig = Rig::new(&["*"]);
        fs::write(rig.path(name), content).unwrap();
        assert_eq!(rig.catch_up(), [0; 0], "it is read before it is at rest");
        rig.now += 20 * SECOND;
        for restart_at in [1, 400, 401, 2999, 3000] {
            while rig.readings.len() < restart_at {
                assert!(rig.poll(150) == Progress::More || rig.readings.len() == 3000);
            }
            rig.restart();
        }
        rig.expect("a/power", 1..=3000);
        rig.restart();
        rig.expect("a/power", 1..=3000);
    }
}

#[test]
fn lines_added_to_a_sorted_file_are_followed() {
    let mut rig = Rig::new(&["a.csv"]);
    rig.write("a.csv", &newest_first(1..=20));
    rig.now += 20 * SECOND;
    rig.poll(5);
    rig.append("a.csv", &lines(21..=22));
    rig.restart();
    rig.expect("a/power", 1..=22);
}

#[test]
fn gzip_that_is_cut_short_goes_on_when_the_rest_comes() {
    let (mut rig, whole) = (Rig::new(&["*"]), [gzip(&table(1..=9000)), gzip(&lines(9001..=9100))].concat());
    fs::write(rig.path("a.csv.gz"), &whole[..whole.len() / 2]).unwrap();
    rig.now += MINUTE;
    while rig.poll(1000) == Progress::More {}
    assert!((1..9000).contains(&rig.readings.len()));
    assert!(rig.complaints.pop().unwrap().contains("cut short"));
    fs::write(rig.path("a.csv.gz"), whole).unwrap();
    rig.expect("a/power", 1..=9100);
}

#[test]
fn a_rotated_file_that_is_then_packed_is_not_read_twice() {
    for is_down in [false, true] {
        let mut rig = Rig::new(&["a.csv*"]);
        rig.write("a.csv", &table(1..=50));
        rig.expect("a/power", 1..=50);
        rig.append("a.csv", &lines(51..=60));
        rig.rename("a.csv", "a.csv.1");
        if !is_down {
            rig.write("a.csv", &table(61..=70));
            rig.expect("a/power", 1..=70);
        }
        fs::write(rig.path("a.csv.2.gz"), gzip(&table(1..=60))).unwrap();
        rig.remove("a.csv.1");
        if is_down {
            rig.write("a.csv", &table(61..=70));
            rig.restart();
        }
        rig.catch_up();
        rig.now += 20 * SECOND;
        rig.catch_up();
        rig.restart();
        let mut values = rig.catch_up();
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(1..=70));
    }
}

#[test]
fn a_title_that_looks_like_a_table_waits_for_the_lines_after_it() {
    let mut rig = Rig::new(&["a.csv"]);
    rig.write("a.csv", "from,to,total\n2024-01-01,2024-01-31,99\n");
    assert_eq!(rig.catch_up(), [0; 0]);
    assert!(rig.complaints.pop().unwrap().contains("part of a title"));
    rig.append("a.csv", &table(1..=3));
    rig.expect("a/power", 1..=3);
}
