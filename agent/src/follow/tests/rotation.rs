//! One file through all that can happen to it.

use wattmesh_protocol::{DAY, HOUR, MINUTE};

use super::{HEADER, Rig, lines, table};

/// Runs the story with the agent up and with it down, under a plain name and under a glob that also
/// matches rotated names. The first three readings are read before it starts.
fn in_every_setting(story: impl Fn(&mut Rig)) {
    for (pattern, is_down) in [("a.csv", false), ("a.csv", true), ("a.csv*", false), ("a.csv*", true)] {
        println!("{pattern}, down: {is_down}");
        let mut rig = Rig::new(&[pattern]);
        rig.write("a.csv", &table(1..=3));
        rig.expect("a/power", 1..=3);
        if is_down {
            rig.restart();
        }
        story(&mut rig);
        let given = rig.catch_up();
        rig.restart();
        assert_eq!(rig.catch_up(), given);
    }
}

#[test]
fn a_renamed_file_is_drained_first_and_never_read_again() {
    in_every_setting(|rig| {
        rig.rename("a.csv", "a.csv.1");
        rig.append("a.csv.1", &lines(4..=30));
        rig.write("a.csv", &table(31..=40));
        rig.expect("a/power", 1..=40);
        rig.append("a.csv.1", &lines(41..=42));
        rig.expect("a/power", 1..=42);
    });
}

#[test]
fn a_rotated_file_keeps_its_meter_and_gives_its_unended_line() {
    in_every_setting(|rig| {
        rig.append("a.csv", lines(4..=4).trim_end());
        rig.rename("a.csv", "old.csv");
        rig.expect("a/power", 1..=3);
        rig.write("a.csv", &table(5..=6));
        rig.expect("a/power", 1..=6);
    });
}

#[test]
fn after_truncation_the_new_header_is_a_header() {
    in_every_setting(|rig| {
        rig.write("a.csv", "kwh;time\n4;1700000004\n5;1700000005\n6;1700000006\n7;1700000007\n");
        assert_eq!(rig.catch_up(), [1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(rig.readings[3].0, "a/energy");
        assert_eq!(rig.complaints, [""; 0]);
    });
}

#[test]
fn copy_and_truncate_loses_neither_lines_nor_the_header() {
    in_every_setting(|rig| {
        rig.append("a.csv", &lines(4..=5));
        rig.copy("a.csv", "a.csv.1");
        rig.write("a.csv", &lines(6..=20));
        rig.expect("a/power", 1..=20);
    });
}

#[test]
fn a_copy_seen_before_the_truncation_is_not_read_again() {
    in_every_setting(|rig| {
        rig.copy("a.csv", "a.csv.1");
        rig.expect("a/power", 1..=3);
        rig.write("a.csv", &table(4..=5));
        rig.expect("a/power", 1..=5);
        rig.now += MINUTE;
        rig.expect("a/power", 1..=5);
    });
}

#[test]
fn a_replacement_with_more_lines_goes_on_from_the_offset() {
    in_every_setting(|rig| {
        rig.append("a.csv", "1700000004,");
        rig.write(".new", &table(1..=6));
        rig.rename(".new", "a.csv");
        rig.expect("a/power", 1..=6);
        rig.rename("a.csv", "a.csv~");
        rig.write("a.csv", &table(1..=8));
        rig.expect("a/power", 1..=8);
        rig.now += 2 * MINUTE;
        rig.expect("a/power", 1..=8);
    });
}

#[test]
fn a_slow_rewrite_with_more_lines_goes_on_from_the_offset() {
    in_every_setting(|rig| {
        rig.append("a.csv", &lines(4..=200));
        for text in [table(1..=200), String::new(), table(1..=100)] {
            rig.write("a.csv", &text);
            rig.expect("a/power", 1..=200);
        }
        rig.append("a.csv", &lines(101..=210));
        rig.expect("a/power", 1..=210);
    });
}

#[test]
fn a_new_file_on_a_freed_inode_is_a_new_file() {
    let mut rig = Rig::new(&["*.csv"]);
    rig.write("a.csv", &table(1..=2));
    rig.catch_up();
    rig.restart();
    rig.remove("a.csv");
    rig.write("b.csv", &table(3..=9));
    assert_eq!(rig.catch_up(), Vec::from_iter(1..=9));
    assert_eq!(rig.readings[2].0, "b/power");
}

#[test]
fn a_deleted_file_gives_its_last_lines_and_is_forgotten() {
    let mut rig = Rig::new(&["*.csv"]);
    rig.write("a.csv", &table(1..=2));
    rig.write("rotated.csv", HEADER);
    rig.catch_up();
    rig.append("a.csv", &lines(3..=4));
    rig.remove("a.csv");
    rig.rename("rotated.csv", "rotated.csv.1");
    rig.expect("a/power", 1..=4);
    for (wait, left) in [(2 * HOUR, 1), (DAY, 0)] {
        rig.now += wait;
        rig.catch_up();
        assert_eq!(rig.bookmarks.0.len(), left);
    }
}

#[test]
fn an_unended_line_waits_until_the_file_is_still() {
    in_every_setting(|rig| {
        rig.append("a.csv", "17000");
        rig.expect("a/power", 1..=3);
        rig.append("a.csv", "00004,4");
        rig.expect("a/power", 1..=3);
        rig.now += 2 * MINUTE;
        rig.expect("a/power", 1..=4);
        rig.append("a.csv", &format!("\n{}", lines(5..=5)));
        rig.expect("a/power", 1..=5);
    });
}
