//! `wattmesh detect` as its users run it.
#![cfg(test)]

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use wattmesh_tests::{Process, fails, program, succeeds};

/// 2024-01-01, a Monday.
const START: i64 = 1_704_067_200;
const THREE_DAY: [&str; 2] = ["--plan", "three_day.toml"];

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.write("three_day.toml", "[[stage]]\nkind = \"three_day\"\n");
        folder
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn detect(&self, arguments: &[&str]) -> Command {
        let mut command = program("wattmesh");
        command.current_dir(&self.0).arg("detect").args(arguments);
        command
    }

    /// The alerts, and standard error.
    fn alerts(&self, arguments: &[&str], plan: &[&str]) -> (Vec<Value>, String) {
        let mut process = Process::spawn(self.detect(arguments).args(plan).args(["--format", "jsonl"]));
        assert!(process.wait().success());
        (process.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect(), process.log())
    }
}

fn hourly(header: &str, hours: Range<i64>, cells: impl Fn(i64) -> String) -> String {
    let lines: String = hours.map(|hour| format!("{},{}\n", START + 3600 * hour, cells(hour))).collect();
    format!("time,{header}\n{lines}")
}

/// About 1 kW, and 20 kW in the hour `spike`.
fn load(hours: Range<i64>, spike: i64) -> String {
    hourly("kw", hours, |hour| if hour == spike { "20".into() } else { format!("1.{}", hour % 3) })
}

fn all<'a>(alerts: &'a [Value], key: &str) -> Vec<&'a str> {
    alerts.iter().map(|alert| alert[key].as_str().unwrap()).collect()
}

#[test]
fn each_format_has_one_line_for_an_alert() {
    let folder = Folder::new();
    folder.write("shed.csv", &load(0..240, 100));
    let print = |format| succeeds(folder.detect(&["shed.csv", "--format", format]).args(THREE_DAY));

    let (alerts, log) = folder.alerts(&["shed.csv"], &THREE_DAY);
    assert_eq!(
        (all(&alerts, "start"), all(&alerts, "state")),
        (vec!["2024-01-05T04:00:00Z"], vec!["resolved"])
    );
    let summary = "1 alert (1 warning) on 1 meter, in 240 readings of 1 meter, 2024-01-01 to 2024-01-10. \
                   72 readings had no threshold or forecast, and passed unjudged.\n";
    assert!(log.ends_with(summary), "{log}");

    let (table, csv) = (print("table"), print("csv"));
    assert!(table.lines().nth(1).unwrap().starts_with("2024-01-05 04:00") && table.ends_with(summary));
    assert!(csv.lines().nth(1).unwrap().contains(",resolved,warning,spike,shed,power,kW,20,"));
    assert_eq!((table.lines().count(), csv.lines().count()), (3, 2));
}

#[test]
fn finding_nothing_is_a_success_that_says_why_it_may_be() {
    let folder = Folder::new();
    folder.write("short.csv", &load(0..5, -1));
    folder.write("empty.csv", "time,kw\n");
    let short = succeeds(&mut folder.detect(&["short.csv"]));
    assert!(short.starts_with("No alerts in 5 readings of 1 meter, 2024-01-01. They cover 4 h, too short"));
    let empty = succeeds(&mut folder.detect(&["empty.csv", "--report", "report.html"]));
    assert_eq!(empty, "No alerts, since there are no readings.\n");
    assert!(folder.read("report.html").contains("There are no readings."));
}

#[test]
fn a_folder_names_the_meter_of_its_dated_files() {
    let folder = Folder::new();
    for (meter, spike) in [("b1", 80), ("b2", 90)] {
        folder.write(&format!("site/{meter}/2024-01-01.csv"), &load(0..72, spike));
        folder.write(&format!("site/{meter}/2024-01-04.csv"), &load(72..96, spike));
    }
    for other in
        ["site/README", "site/LICENSE.mit.txt", "site/photo.JPG", "site/.hidden.csv", "site/.git/index"]
    {
        folder.write(other, "not a table");
    }
    let (alerts, log) = folder.alerts(&["site", "site/b1/2024-01-01.csv"], &THREE_DAY);
    assert_eq!(all(&alerts, "meter"), ["b1", "b2"]);
    assert!(
        log.contains("site/b1/2024-01-01.csv is b1") && log.contains("192 readings of 2 meters"),
        "{log}"
    );
}

#[test]
fn many_files_are_read_in_order_and_described_in_few_lines() {
    let folder = Folder::new();
    for part in 0..300 {
        folder.write(&format!("parts/part-{part}.csv"), &(load(3 * part..3 * part + 3, 500) + "soon,1\n"));
    }
    let (alerts, log) = folder.alerts(&["parts", "--meter", "shed"], &THREE_DAY);
    assert_eq!(all(&alerts, "meter"), ["shed"]);
    assert!(log.contains("part-0.csv and 299 more like it") && log.contains("300 bad lines of 300 files"));
    assert!(log.lines().count() < 40 && !log.contains("out of order"), "{log}");
}

#[test]
fn files_in_the_wrong_order_still_cover_their_whole_period() {
    let folder = Folder::new();
    folder.write("early.csv", &load(0..240, -1));
    folder.write("late.csv", &load(240..480, -1));
    let (alerts, log) = folder.alerts(&["late.csv", "early.csv", "--meter", "shed"], &[]);
    assert_eq!(alerts.len(), 0);
    assert!(log.contains("2024-01-01 to 2024-01-20") && log.contains("out of order"), "{log}");
}

#[test]
fn weather_in_fahrenheit_lowers_the_threshold_and_is_no_meter() {
    let folder = Folder::new();
    folder.write("site/hall.csv", &hourly("kw", 0..96, |hour| if hour == 80 { "16" } else { "10" }.into()));
    assert_eq!(folder.alerts(&["site"], &THREE_DAY).0.len(), 0);

    // 20 °C weighs 1, so the threshold stays 17 kW. 30 °C and 20 °F weigh 0.6, and make it 13 kW.
    let weather = |value: &'static str| hourly("dewPoint,temperature", 0..96, move |_| format!("5,{value}"));
    for (value, unit, count) in [("68", None, 0), ("86", None, 1), ("20", Some("F"), 1), ("20", Some("C"), 0)]
    {
        folder.write("site/weather_2024.csv", &weather(value));
        for given in [&[][..], &["--weather", "site/weather_2024.csv"]] {
            let unit = unit.map_or(vec![], |unit| vec!["--weather-unit", unit]);
            let (alerts, log) = folder.alerts(&[&["site"], given, &unit].concat(), &THREE_DAY);
            assert_eq!(alerts.len(), count, "{value} {unit:?}");
            assert!(log.contains("96 readings of 1 meter"), "{log}");
        }
    }
    folder.write("outside.csv", &weather("40"));
    assert!(fails(&mut folder.detect(&["site", "--weather", "outside.csv"])).contains("--weather-unit"));
    folder.write("outside.csv", &hourly("wind,rain", 0..9, |_| "1,2".into()));
    assert!(fails(&mut folder.detect(&["site", "--weather", "outside.csv"])).contains("--weather-column"));
}

#[test]
fn a_meter_is_silent_only_if_others_in_its_file_go_on() {
    let folder = Folder::new();
    folder.write("silence.toml", "[[stage]]\nkind = \"silence\"\n");
    let meter = |name: &'static str, hours| hourly("meter,kw", 0..hours, move |_| format!("{name},1"));
    folder.write("apart/early.csv", &meter("early", 100));
    folder.write("apart/late.csv", &meter("late", 200));
    folder.write("together.csv", &(meter("early", 100) + &meter("late", 200)));
    assert_eq!(folder.alerts(&["apart"], &["--plan", "silence.toml"]).0.len(), 0);
    let (alerts, _) = folder.alerts(&["together.csv"], &["--plan", "silence.toml"]);
    assert_eq!(["meter", "kind", "state"].map(|key| all(&alerts, key)), [["early"], ["silent"], ["firing"]]);
}

#[test]
fn the_report_stands_alone_and_keeps_text_as_text() {
    let folder = Folder::new();
    folder.write("shed.csv", &load(0..240, 100));
    let names = ["--meter", "<script>alert('&')</script>", "--channel", "\"><img src=x>"];
    succeeds(folder.detect(&["shed.csv", "--report", "report.html"]).args(THREE_DAY).args(names));
    let page = folder.read("report.html");
    assert!(page.contains("&lt;script&gt;alert('&amp;')") && page.contains("&quot;&gt;&lt;img"));
    for outside in ["<script", "<img", "<link", "url(", "@import", "://"] {
        assert!(!page.contains(outside), "{outside}");
    }
    for drawn in [r#"class="readings" d="M"#, r#"class="expected" d="M"#, r#"class="stripe""#] {
        assert_eq!(page.matches(drawn).count(), 2, "an overview and a close-up of {drawn}");
    }
    for link in page.split("href=\"#").skip(1) {
        assert!(page.contains(&format!("id=\"{}\"", link.split('"').next().unwrap())));
    }
}

#[test]
fn the_report_charts_troubled_meters_first_and_states_its_limit() {
    let folder = Folder::new();
    for meter in 0..110 {
        folder.write(&format!("site/m{meter}.csv"), &load(0..80, if meter == 109 { 75 } else { -1 }));
    }
    succeeds(folder.detect(&["site", "--report", "report.html"]).args(THREE_DAY));
    let page = folder.read("report.html");
    let charted: Vec<_> = page.split("<h3>").skip(1).map(|rest| rest.split(' ').next().unwrap()).collect();
    assert_eq!((charted.len(), &charted[..3]), (100, &["m109", "m0", "m1"][..]));
    assert!(page.contains("100 of the 110 series"));
}

#[test]
fn a_pipe_gets_a_report_too() {
    let folder = Folder::new();
    let mut command = folder.detect(&["-", "--report", "report.html"]);
    command.args(THREE_DAY).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(load(0..240, 100).as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
    let page = folder.read("report.html");
    assert!(page.contains("<h3>stdin ") && page.contains(r#"class="readings" d="M"#));
}

#[test]
fn a_bad_file_is_an_error_that_hides_no_alert_of_the_others() {
    let folder = Folder::new();
    folder.write("shed.csv", &load(0..240, 100));
    folder.write("notes.txt", "call the electrician\n");
    let mut detect = Process::spawn(folder.detect(&["notes.txt", "gone.csv", "shed.csv"]).args(THREE_DAY));
    assert_eq!(detect.wait().code(), Some(1));
    assert!(detect.output().contains("shed draws 20 kW"));
    assert!(["notes.txt: ", "gone.csv: ", "2 of 3 files"].iter().all(|part| detect.log().contains(part)));
}

#[test]
fn wrong_arguments_are_named_and_overwrite_nothing() {
    let folder = Folder::new();
    folder.write("shed.csv", &load(0..5, -1));
    folder.write("papers/README.md", "");
    folder.write("wrong.toml", "[[stage]]\nkind = \"parx\"\nepsilon = 2\n");
    for (arguments, cause) in [
        (&["papers"][..], "papers holds no data files"),
        (&["shed.csv", "--plan", "wrong.toml"], "`epsilon`"),
        (&["shed.csv", "--weather", "shed.csv"], "only the weather"),
        (&["shed.csv", "--report", "nowhere/report.html"], "cannot write nowhere/report.html"),
        (&["--report", "shed.csv", "other.csv"], "no .html file"),
    ] {
        assert!(fails(&mut folder.detect(arguments)).contains(cause), "{arguments:?}");
    }
    assert_eq!(folder.read("shed.csv"), load(0..5, -1));
}
