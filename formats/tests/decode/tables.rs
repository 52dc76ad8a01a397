use wattmesh_formats::{MAX_LINE, Pipe};
use wattmesh_protocol::{Catalog, Rows, SeriesId, SeriesKind};

use crate::{clean, hints, read, utf16};

const PLAIN: &str = "meter,time,kw\nmühle,2024-01-15 08:00,1.5\nb,2024-01-15 08:30,1234.25\n";
const READINGS: [&str; 2] =
    ["mühle,power,2024-01-15T08:00:00Z,1.5,kW", "b,power,2024-01-15T08:30:00Z,1234.25,kW"];

#[test]
fn every_way_of_saving_a_table_reads_the_same() {
    let with_header = |header: &str| PLAIN.replace("meter,time,kw", header);
    for text in [
        PLAIN.into(),
        PLAIN.trim_end().into(),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', ",\n\n,,\n# a remark\n"),
        PLAIN.replace(',', " , "),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', "|"),
        PLAIN.replace(',', ";").replace('.', ",").replace("1234", "1.234"),
        PLAIN.replace("1234.25", "\"1,234.25\"").replace("\nb,", "\n\"b\","),
        PLAIN.replace("\nb,", "\n\u{feff}meter,time,kw\nb,"),
        PLAIN.replace("b,2024-01-15 08:30,1234.25", "kW;Time;Meter\n1234.25;2024-01-15 08:30;b"),
        PLAIN.replace("time", "Date,Time").replace(' ', ","),
        PLAIN.replace("5\n", "5,checked\n").replace("kw", "kw,Result"),
        with_header("\u{feff}METER ID,Timestamp,Power (KW)"),
        with_header("Site report\nExported,2024-02-01,\n\n# by hand\nmeter,time,kw"),
        with_header("meter,time,power\n,,kW"),
        with_header("meter,Zeitpunkt,kw"),
        with_header("meter,\"Local\ntime\",\"Power\n(kW)\""),
    ] {
        assert_eq!(clean(&text, ""), READINGS, "{text:?}");
    }
    let windows = PLAIN.chars().map(|c| c as u8).collect();
    for bytes in [windows, utf16(PLAIN, u16::to_le_bytes), utf16(PLAIN, u16::to_be_bytes)] {
        assert_eq!(clean(bytes, ""), READINGS);
    }
}

#[test]
fn a_table_without_a_header_is_read_by_place() {
    for (line, expected) in [
        ("1451606400,0.5", "file,value,2016-01-01T00:00:00Z,0.5,"),
        ("7,1451606400,2", "7,value,2016-01-01T00:00:00Z,2,"),
        ("1234567890,2016-01-01,2", "1234567890,value,2016-01-01T00:00:00Z,2,"),
        ("2016-01-01,00:00,a,2,ok", "a,value,2016-01-01T00:00:00Z,2,"),
        ("a,power,2016-01-01T00:00:00Z,2,kW", "a,power,2016-01-01T00:00:00Z,2,kW"),
    ] {
        assert_eq!(clean(line, ""), [expected]);
    }
}

#[test]
fn each_value_column_is_a_channel_and_missing_is_never_zero() {
    let text = "time,kwh,voltage,sky\n1451606400,?,,clear\n1451606460,NaN,230,rain\n1451606520,0,n/a,\n";
    assert_eq!(
        clean(text, ""),
        ["file,voltage,2016-01-01T00:01:00Z,230,", "file,energy,2016-01-01T00:02:00Z,0,kWh"]
    );
}

#[test]
fn hints_name_what_the_file_does_not() {
    let settings = "meter = 'house'\nchannel = 'import'\nunit = 'Wh'\nseries_kind = 'counter'\n\
                    labels = { floor = '2' }\ntime_column = 'B'\nvalue_column = '3'";
    let (mut catalog, mut rows) = (Catalog::default(), Rows::default());
    let mut pipe = Pipe::new(&hints(settings), "file");
    pipe.push(b"a,b,c,d\n2020-01-01,2016-01-01,5,6\n");
    assert!(!pipe.read(&mut catalog, &mut rows, 9, |bad| panic!("{bad}")).unwrap());
    assert_eq!(crate::printed(&catalog, &rows), ["house,import,2016-01-01T00:00:00Z,5,Wh"]);
    let series = &catalog[SeriesId(0)];
    assert_eq!((series.kind, &series.labels[..]), (SeriesKind::Counter, &[("floor".into(), "2".into())][..]));
    assert_eq!(
        pipe.decoder().description(),
        "a table with commas; meter house; values: import (Wh); times from \"b\", \
         taken as UTC (set timezone if they are local); running totals: import"
    );
    let error = read(PLAIN, "value_column = 'kwh'").unwrap_err();
    assert_eq!(error.to_string(), "value_column \"kwh\" is none of: meter, time, kw");
}

#[test]
fn a_bad_line_costs_itself_and_a_bad_cell_only_the_cell() {
    let long = "9".repeat(3 * MAX_LINE);
    let text = format!(
        "meter,time,kw,v\na,soon,1,1\na,1451606400,oops,2\n\"a,1451606400,9,9\na,1451606400,\"9,3\n\
         a,1451606400,9\na,1451606400,9,9,9\n{long}\n,1451606400,9,\na,1899-12-31,9,9\nstart,?,?,?\na,1451606400,4,\n"
    );
    let outcome = read(text, "").unwrap();
    let values: Vec<_> = outcome.readings.iter().map(|line| line.split(',').nth(3).unwrap()).collect();
    assert_eq!(values, ["2", "3", "4"]);
    assert_eq!(
        outcome.bad_lines,
        [
            "line 2: \"a,soon,1,1\" is not a time with a value",
            "line 3: kw: \"oops\" is not a number",
            "line 4: a name has a stray quote",
            "line 5: kw: \"\\\"9\" is not a number",
            "line 6: expected 4 cells and found 3",
            "line 7: expected 4 cells and found 5",
            "line 8: the line is longer than 65536 bytes",
            "line 9: the meter name is empty",
            "line 10: \"1899-12-31\" is outside the years 1900 to 2999",
            "line 11: \"?\" is not a time",
        ]
    );
}

#[test]
fn readings_may_come_long_after_the_header() {
    let outcome = read(format!("time,kw\n{}1451606400,1\n", "12,1\n".repeat(300)), "").unwrap();
    assert_eq!((outcome.readings.len(), outcome.bad_lines.len()), (1, 300));
}

#[test]
fn a_comma_that_may_group_thousands_needs_proof() {
    let first = "time\tkw\n1451606400\t1,234\n";
    let value = |text: &str, settings| clean(text, settings)[0].split(',').nth(3).unwrap().to_owned();
    assert!(read(first, "").unwrap_err().to_string().contains("set decimal"));
    assert_eq!(value(first, "decimal = 'comma'"), "1.234");
    assert_eq!(value(&format!("{first}1451606460\t0,5\n"), ""), "1.234");
    assert_eq!(value(&format!("{first}1451606460\t0.5\n"), ""), "1234");
}

#[test]
fn an_empty_table_is_no_error_but_another_kind_of_file_is() {
    for text in ["", "\n", "meter,time,kw\n"] {
        assert_eq!(clean(text, ""), [""; 0]);
    }
    for (text, cause) in [
        (&b"Dear customer,\nyour bill is 12.50\n"[..], "time_column"),
        (b"time,kw\n453.01,1\n", "time_column"),
        (b"day,00:00,00:07\n2024-01-15,1,2\n", "times of day"),
        (b"[\n{\n\"time\": 1451606400\n", "JSON lines"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"time;15.01.2024\n00:15;1\n", "no date"),
        (b"PK\x03\x04", "workbook"),
    ] {
        let error = read(text, "").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
