//! Tables as portals write them. Each is made up, in the manner of real ones.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use wattmesh_formats::{Error, MAX_LINE, Reader};
use wattmesh_protocol::{Catalog, HOUR, MINUTE, Millis, Rows, SeriesId, SeriesKind};

use crate::{hints, printed};

const BERLIN: &str = "timezone = 'Europe/Berlin'\nmeter = 'm'";

struct File {
    catalog: Catalog,
    rows: Rows,
    bad_lines: Vec<String>,
    description: String,
}

fn open(content: impl AsRef<[u8]>, settings: &str) -> Result<File, Error> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, content)?;
    let (mut catalog, mut rows, mut bad_lines) = (Catalog::default(), Rows::default(), Vec::new());
    let mut reader = Reader::open(&file, &hints(&format!("{BERLIN}\n{settings}")))?;
    reader.read(&mut catalog, &mut rows, usize::MAX, |bad| bad_lines.push(bad.to_string()))?;
    Ok(File { catalog, rows, bad_lines, description: reader.description() })
}

#[track_caller]
fn clean(text: &str, settings: &str) -> File {
    let file = open(text, settings).unwrap_or_else(|error| panic!("{error} in {text:?}"));
    assert_eq!(file.bad_lines, [""; 0], "{text:?}");
    file
}

fn utc(text: &str) -> Millis {
    text.parse::<jiff::Timestamp>().expect("a time").as_millisecond()
}

/// The values 1, 2, 3… follow each other by `step` from `start`.
#[track_caller]
fn assert_steady(file: &File, start: &str, step: Millis, count: i64) {
    let found: Vec<_> = file
        .rows
        .iter()
        .map(|(_, time, value, _)| ((time - utc(start)) as f64 / step as f64 + 1.0, value))
        .collect();
    assert_eq!(found, Vec::from_iter((1..=count).map(|at| (at as f64, at as f64))), "{}", file.description);
}

fn joined(numbers: impl Iterator<Item = i64>, spell: impl Fn(i64) -> String) -> String {
    numbers.map(|number| format!(";{}", spell(number))).collect()
}

fn counting(numbers: impl Iterator<Item = i64>) -> String {
    joined(numbers, |number| number.to_string())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(bytes).and_then(|()| gzip.finish()).expect("gzip in memory")
}

#[test]
fn portals_in_many_languages_give_the_same_reading() {
    // Each has 1.5 at 08:00 on 15 January, Berlin time.
    let mut wrong = Vec::new();
    for (text, expected) in [
        ("Datum;Von;Bis;Verbrauch [kWh]\n15.01.2024;08:00;08:15;1,5\nSumme;;;1,5", "m,verbrauch,kWh"),
        (
            "Ende;Beginn;Zählpunkt;Wert;Einheit\n15.01.2024 08:15;15.01.2024 08:00;AT01;1,5;kWh",
            "AT01,wert,kWh",
        ),
        ("Zeitraum;Bezug (kWh)\n15.01.2024 08:00 - 15.01.2024 08:15;1,5", "m,bezug,kWh"),
        ("Tag;Uhrzeit;Bezug\n;;kWh\nMo, 15.01.2024;8:00 Uhr;1,5", "m,bezug,kWh"),
        ("Periode;Verbruik (m³)\n15-01-2024 08:00-09:00;1,5\nTotaal;1,5", "m,verbruik,m³"),
        ("Datum;Tijdvak;Levering kWh;Klantnummer\n15 jan. 2024;08:00-08:15;1,5;4711", "m,levering,kWh"),
        (
            "Compteur;Début;Fin;Unité;Pas\n12345678901234;01/01/2024;31/01/2024;W;30\nQuand;Valeur\n2024-01-15T08:00:00+01:00;1,5",
            "m,valeur,W",
        ),
        (
            "Période;01/01/2024;31/01/2024;345\n\nDate;Heure;Consommation (en kWh)\n15 janvier 2024;08h00;1,5",
            "m,consommation,kWh",
        ),
        ("POD;Data;Ora;Consumo kWh\nIT001E1;15/01/2024;08.00;1,5", "IT001E1,consumo,kWh"),
        (
            "Målepunkt id;Fra dato;Til dato;Mængde;Måleenhed\n571313100000000001;15-01-2024 08:00:00;15-01-2024 09:00:00;1,5;kWh",
            "571313100000000001,mængde,kWh",
        ),
        ("Enhet: kWh\nDatum;Timme;Förbrukning\n2024-01-15;08-09;1,5", "m,förbrukning,kWh"),
        (
            "Mittauspisteen tunnus;Tuotteen tyyppi;Yksikkötyyppi;Alkuaika;Määrä;Laatu\n643000000000000001;8716867000030;kWh;2024-01-15T07:00:00Z;1,500000;OK",
            "643000000000000001,määrä,kWh",
        ),
        (
            "Consumption (kWh), End, Start\n1.5, 2024-01-15T07:30:00+00:00, 2024-01-15T07:00:00+00:00",
            "m,consumption,kWh",
        ),
        (
            "MPRN,Meter Serial Number,Read Value,Read Type,Read Date and End Time\n10000000001,1234,1.5,Import (kW),15-01-2024 08:00",
            "10000000001,Import (kW),kW",
        ),
        (
            "Name,A B\nAccount Number,1234567890\nFrom,1/1/2024,to,1/31/2024\n\nTYPE,DATE,START TIME,END TIME,USAGE,UNITS,NOTES\nElectric usage,1/15/2024,8:00 AM,8:14 AM,1.5,kWh,",
            "m,usage,kWh",
        ),
        ("Date,Interval start,kWh\n2024-01-15,2024-01-15 08:00,1.5", "m,energy,kWh"),
        ("Date,Time,kWh\n2024-01-15 00:00:00,08:00:00,1.5", "m,energy,kWh"),
        ("date,hhmm time,kwh\n20240115,0800,1.5", "m,energy,kWh"),
        ("sep=;\nTime;Load\n45306,333333;1,5 kW", "m,load,kW"),
        ("date        time   kw\n2024-01-15  08:00  1.5", "m,power,kW"),
    ] {
        // Damage of any kind is survived.
        for at in (0..text.len()).step_by(11) {
            let mut damaged = format!("{text}\n{text}").into_bytes();
            damaged[at] = b"\n;,-:0 \"\xff"[at % 9];
            crate::fuzzed::check(None, &damaged);
        }
        let (names, unit) = expected.rsplit_once(',').unwrap();
        let found = open(text, "").map(|file| [printed(&file.catalog, &file.rows), file.bad_lines].concat());
        if found.as_ref().ok() != Some(&vec![format!("{names},2024-01-15T07:00:00Z,1.5,{unit}")]) {
            wrong.push(format!("{text:?}: {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_hint_names_a_column_of_the_table_and_not_of_its_title() {
    let text = "From;To;Total\n2024-01-01;2024-01-31;9\nwhen;a;b\n2024-01-15 08:00;1;2\n";
    assert_eq!(clean(text, "value_column = 'b'").rows.values, [2.0]);
}

#[test]
fn a_day_in_each_row_is_timed_by_the_start_of_each_interval() {
    for header in [
        joined(0..24, |hour| format!("{hour:02}:00")),
        joined(1..25, |hour| format!("{hour}:00")),
        joined(1..25, |hour| format!("kWh {:02}:00", hour % 24)),
        joined(1..25, |hour| format!("{hour:02}00")),
        joined(0..24, |hour| format!("{hour:02}:00 - {:02}:00", (hour + 1) % 24)),
        joined(0..24, |hour| format!("{hour:02}-{:02}", hour + 1)),
        joined(0..24, |hour| format!("{}:00 {}", (hour + 11) % 12 + 1, if hour < 12 { "AM" } else { "PM" })),
        joined(1..25, |hour| format!("Hour {hour}")),
        joined(0..24, |hour| format!("H{hour:02}")),
        counting(1..25),
    ] {
        let days =
            [format!("13/01/2024{};300\n", counting(1..25)), format!("14/01/2024{};876\n", counting(25..49))];
        for rows in [days.concat(), format!("{}{}", days[1], days[0])] {
            assert_steady(&clean(&format!("Date{header};Total\n{rows}"), ""), "2024-01-12T23:00Z", HOUR, 48);
        }
    }
    let backwards = format!(
        "{};Day\n{};45304\n",
        joined((0..24).rev(), |hour| format!("{hour}:00")),
        counting((1..25).rev())
    );
    assert_steady(&clean(&backwards, ""), "2024-01-12T23:00Z", HOUR, 24);
    let meters = format!("time{}\n2024-01-13 00:00{}\n", counting(1..25), counting(1..25));
    assert_eq!(clean(&meters, "").catalog.len(), 24);
    let flats =
        format!("Date{}\n2024-01-13{}\n", joined(1..25, |flat| format!("flat {flat}")), counting(1..25));
    assert_eq!(clean(&flats, "").catalog.len(), 24);
}

#[test]
fn part_of_a_day_needs_to_be_told_start_from_end() {
    let text = "day,06:00,06:30,07:00\n2024-01-15,1,2,3\n";
    assert!(open(text, "").err().unwrap().to_string().contains("set time_marks"));
    assert_steady(&clean(text, "time_marks = 'start'"), "2024-01-15T05:00Z", 30 * MINUTE, 3);
    assert_steady(&clean(text, "time_marks = 'end'"), "2024-01-15T04:30Z", 30 * MINUTE, 3);
}

#[test]
fn a_row_may_have_a_day_of_23_or_25_hours() {
    let clocks = |hours: &mut dyn Iterator<Item = i64>| joined(hours, |hour| format!("{hour:02}:00"));
    let (usual, twice) = (clocks(&mut (0..24)), clocks(&mut (0..3).chain(2..24)));
    for (header, values) in [
        (usual.clone(), counting(1..24)),
        (usual.clone(), counting(1..24) + ";"),
        (usual.clone(), format!(";1;2;{}", counting(3..24))),
        (usual.clone() + ";Total", counting(1..24) + ";276"),
        (twice.clone(), format!(";1;2;;{}", counting(3..24))),
        (counting(1..26), counting(1..24) + ";;"),
    ] {
        assert_steady(
            &clean(&format!("Date{header}\n2024-03-31{values}\n"), ""),
            "2024-03-30T23:00Z",
            HOUR,
            23,
        );
    }
    for (header, values) in [
        (usual.clone(), counting(1..26)),
        (usual.clone() + ";Total", counting(1..26) + ";325"),
        (twice, counting(1..26)),
        (usual.clone() + ";02:00", format!(";1;2;3{};4", counting(5..26))),
        (counting(1..26), counting(1..26)),
    ] {
        assert_steady(
            &clean(&format!("Date{header}\n2024-10-27{values}\n"), ""),
            "2024-10-26T22:00Z",
            HOUR,
            25,
        );
    }
    let long = open(format!("Date{usual}\n2024-10-20{}\n", counting(1..26)), "").unwrap();
    assert!(long.rows.is_empty() && long.bad_lines[0].contains("set timezone"));
}

#[test]
fn a_column_may_number_the_intervals_of_the_day() {
    let table = |name: &str, days: &[(&str, Vec<i64>)]| {
        let rows = days
            .iter()
            .flat_map(|(date, numbers)| numbers.iter().map(move |number| format!("ES1;{date};{number}")));
        format!("CUPS;Fecha;{name};kWh\n")
            + &rows.zip(1..).map(|(row, value)| format!("{row};{value}\n")).collect::<String>()
    };
    let to = |last: i64| Vec::from_iter(1..=last);
    let autumn = table("Hora", &[("26/10/2024", to(24)), ("27/10/2024", to(25)), ("28/10/2024", to(2))]);
    assert_steady(&clean(&autumn, ""), "2024-10-25T22:00Z", HOUR, 51);
    for short in [to(23), (1..3).chain(4..25).collect()] {
        assert_steady(
            &clean(&table("Hora", &[("30/03/2024", to(24)), ("31/03/2024", short)]), ""),
            "2024-03-29T23:00Z",
            HOUR,
            47,
        );
    }
    assert_steady(
        &clean(&table("Hour", &[("15/01/2024", (0..24).collect())]), ""),
        "2024-01-14T23:00Z",
        HOUR,
        24,
    );
    assert_steady(
        &clean(&table("Period", &[("15/01/2024", to(48))]), ""),
        "2024-01-14T23:00Z",
        30 * MINUTE,
        48,
    );
    let part = table("Period", &[("15/01/2024", to(5))]);
    assert!(open(&part, "").err().unwrap().to_string().contains("set interval"));
    assert_steady(&clean(&part, "interval = '15m'"), "2024-01-14T23:00Z", 15 * MINUTE, 5);
}

#[test]
fn midnight_may_end_the_day_that_it_is_listed_under() {
    let row = |at: i64| format!("{}.01.2024;{:02}:00;{}\n", 15 + at / 24, (at + 1) % 24, at + 1);
    let file = clean(&format!("Datum;Uhrzeit;kW\n{}", (0..72).map(row).collect::<String>()), "");
    assert_steady(&file, "2024-01-15T00:00Z", HOUR, 72);
}

/// Quarter hours from 20 October 2024, through the repeated hour, on the wall clock.
fn autumn(count: i64) -> Vec<String> {
    let zone = jiff::tz::TimeZone::get("Europe/Berlin").expect("a zone");
    let wall =
        |at: i64| zone.to_datetime(wattmesh_protocol::timestamp(utc("2024-10-20T00:00Z") + at * 15 * MINUTE));
    (0..count).map(|at| format!("{};{}\n", wall(at).strftime("%d/%m/%Y %H:%M"), at + 1)).collect()
}

#[test]
fn newest_first_and_shuffled_files_are_sorted_also_in_gzip() {
    let rows = autumn(20_000);
    let newest_first = format!("time;kw\n{}", rows.iter().rev().cloned().collect::<String>());
    let mut chunks: Vec<_> = rows.chunks(960).map(<[String]>::concat).collect();
    chunks.reverse();
    let newest_chunk_first = format!("time;kw\n{}", chunks.concat());
    for text in [&newest_first, &newest_chunk_first, &format!("time;kw\n{}", rows.concat())] {
        for content in [text.clone().into_bytes(), gzip(text.as_bytes())] {
            assert_steady(&open(content, "").unwrap(), "2024-10-20T00:00Z", 15 * MINUTE, 20_000);
        }
    }
    assert!(clean(&newest_first, "").description.ends_with("newest first, so sorted by time"));
    assert_eq!(clean(&newest_first, "order = 'file'").rows.values[0], 20_000.0);
}

#[test]
fn a_column_that_explains_repeated_times_is_the_register() {
    let rows = (0..9).flat_map(|hour| ["in", "out"].map(|way| format!("2024-01-15 0{hour}:00;ok;{way};1\n")));
    let text = format!("time;check;sorta;kwh\n{}", rows.collect::<String>());
    let file = clean(&text, "");
    assert_eq!(Vec::from_iter(file.catalog.iter().map(|(_, series)| &*series.channel)), ["in", "out"]);
    assert!(clean(&text.replace("out", "in"), "").description.contains("many times repeat"));
}

#[test]
fn values_show_what_is_a_running_total() {
    let kind = |name: &str, value: fn(i64) -> i64| {
        let rows: String =
            (0..40).map(|at| format!("{},{}\n", 1_700_000_000 + 900 * at, value(at))).collect();
        clean(&format!("time,{name}\n{rows}"), "").catalog[SeriesId(0)].kind
    };
    assert_eq!(kind("kWh", |at| 8000 + at * 3), SeriesKind::Counter);
    assert_eq!(kind("state", |at| 8000 + at / 2), SeriesKind::Counter);
    assert_eq!(kind("Zählerstand (kWh)", |_| 8000), SeriesKind::Counter);
    assert_eq!(kind("kWh", |at| at), SeriesKind::Amount);
    assert_eq!(kind("Total kWh", |at| 5 + at % 2), SeriesKind::Amount);
    assert_eq!(kind("kW", |at| 8000 + at), SeriesKind::Gauge);
}

#[test]
fn a_point_may_turn_out_to_group_thousands() {
    let first = "time;wh\n2024-01-15 08:00;1.234\n";
    assert_eq!(clean(&format!("{first}2024-01-15 09:00;987,5\n"), "").rows.values, [1234.0, 987.5]);
    assert!(clean(first, "").description.contains("set decimal"));
    assert!(!clean(&format!("{first}2024-01-15 09:00;0.5\n"), "").description.contains("set decimal"));
}

#[test]
fn a_gzip_bomb_is_one_long_line_and_damaged_gzip_says_so() {
    let megabyte = gzip(&vec![b'9'; 1 << 20]);
    let bomb = [gzip(b"time,kw\n1700000000,1\n"), megabyte.repeat(20), gzip(b"\n1700000060,2\n")].concat();
    let file = open(&bomb, "").unwrap();
    assert_eq!(file.rows.values, [1.0, 2.0]);
    assert_eq!(file.bad_lines, [format!("line 3: the line is longer than {MAX_LINE} bytes")]);
    assert!(open(&bomb[..99], "").err().unwrap().to_string().contains("cut short"));
}

#[test]
fn rows_with_two_dates_and_a_decimal_comma_are_no_titles() {
    let row =
        |minute| format!("13-10-2021;07:{minute}:00;13-10-2021;07:59:00;Digitale Meter;0,{minute};kWh\n");
    let file = format!(
        "Van datum;Van tijdstip;Tot datum;Tot tijdstip;Metertype;Volume;Eenheid\n{}",
        [15, 30, 45].map(row).concat()
    );
    let read = clean(&file, "");
    assert_eq!(read.rows.values, [0.15, 0.3, 0.45]);
    assert_eq!(read.rows, clean(&file.replace(',', "."), "").rows);
}
