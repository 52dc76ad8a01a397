//! Many files, settings and reports.

use std::collections::BTreeSet;
use std::fs;

use wattmesh_protocol::MINUTE;

use super::{FileSource, Rig, lines, table};

#[test]
fn files_with_equal_content_are_each_read_once_whatever_matches_them() {
    let mut rig = Rig::new(&["*.csv", "flat*"]);
    for name in ["flat1.csv", "flat10.csv", "flat1-2.csv", ".flat.csv"] {
        rig.write(name, &table(1..=1));
        rig.catch_up();
    }
    let names: Vec<_> = rig.readings.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["flat1/power", "flat10/power", "flat1-2/power"]);
}

#[test]
fn numbered_files_are_read_in_order_whichever_was_written_first() {
    let mut rig = Rig::new(&["*.csv*"]);
    rig.sources[0].meter = "b0".parse().ok();
    rig.restart();
    rig.write("2019-10.csv.1", &table(41..=50));
    rig.write("2019-10.csv", &table(51..=60));
    rig.write("2018-12.csv", &table(1..=20));
    rig.write("2019-9.csv", &table(21..=40));
    rig.expect("b0/power", 1..=60);
}

#[test]
fn a_backlog_holds_up_neither_a_live_file_nor_another_source() {
    let mut rig = Rig::new(&["*.csv", "other.txt"]);
    rig.write("2.csv", &table(1..=1));
    rig.catch_up();
    rig.write("1.csv", &table(100..=999));
    rig.append("2.csv", &lines(2..=2));
    rig.write("other.txt", &table(3..=3));
    let values = rig.catch_up();
    assert_eq!(values.len(), 903);
    assert!(values[..30].contains(&2) && values[..30].contains(&3));
}

#[test]
fn each_trouble_is_reported_once() {
    let mut rig = Rig::new(&["a.csv"]);
    for text in ["", "time,kw\n01/02/2024,1\n", "soon,9\n02/02/2024,2\n", "13/02/2024,3\n"] {
        if !text.is_empty() {
            rig.append("a.csv", text);
        }
        rig.catch_up();
        rig.now += MINUTE;
        rig.catch_up();
    }
    assert_eq!(rig.catch_up(), [1, 2, 3]);
    assert_eq!(
        rig.complaints,
        [
            "/a.csv: no such file; waiting for it",
            "/a.csv: line 2: \"01/02/2024\" may have the day or the month first; set date_order to dmy or mdy",
            "/a.csv:3: \"soon\" is not a time",
        ]
    );
}

#[test]
fn a_reload_applies_new_settings_and_reads_nothing_again() {
    let mut rig = Rig::new(&["a.csv"]);
    rig.write("a.csv", "time,kw\n01/01/2024,1\n01/02/2024,2\n");
    assert_eq!(rig.catch_up(), [1]);
    rig.follower.set_sources(Vec::new());
    assert_eq!(rig.catch_up(), [1]);
    let (date_order, meter) = ("dmy".parse().ok(), "b".parse().ok());
    rig.follower.set_sources(vec![FileSource { date_order, meter, ..rig.sources[0].clone() }]);
    rig.catch_up();
    assert_eq!(rig.readings, [("a/power".into(), 1), ("b/power".into(), 2)]);
    assert_eq!(rig.follower.bookmarks(), rig.bookmarks);
    assert!(rig.follower.take_moves().is_empty());
}

#[test]
fn directories_are_those_where_a_match_can_appear() {
    let mut rig = Rig::new(&["site [1]/*/*.csv", "later/a.csv"]);
    fs::create_dir_all(rig.path("site [1]/b0")).unwrap();
    rig.write("site [1]/b0/a.csv", &table(1..=1));
    rig.restart();
    assert_eq!(rig.catch_up(), [1]);
    assert!(rig.sources[0].is_present() && !rig.sources[1].is_present());
    assert_eq!(
        rig.follower.directories(),
        BTreeSet::from(["", "site [1]", "site [1]/b0"].map(|name| rig.path(name)))
    );
}

#[test]
fn a_wrong_setting_is_refused_at_its_line() {
    for setting in [
        "timezone = 'Mars/Base'",
        "time_zone = 'UTC'",
        "meter = ''",
        "date_order = 'ymd'",
        "labels = { '' = 'x' }",
    ] {
        let error = toml::from_str::<FileSource>(&format!("path = 'a.csv'\n{setting}")).unwrap_err();
        assert!(error.to_string().contains("line 2"), "{error}");
    }
    assert!(toml::from_str::<FileSource>("path = 'a[.csv'").is_err());
    assert!(
        toml::from_str::<FileSource>("path = '*.csv'\nseries_kind = 'counter'\ntimezone = '+01:00'").is_ok()
    );
}
