use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use wattmesh_formats::output::CsvWriter;
use wattmesh_formats::{Decoder, Format, Hints, Pipe, Sink, State, Step};
use wattmesh_protocol::{Catalog, Flags, Rows, Series, SeriesKind, TIME_RANGE};

use crate::{Outcome, hints, printed, read, utf16};

const SETTINGS: &str = "timezone = 'America/New_York'";
const LINES: &[&str] = &[
    "meter,time,kw,extra",
    "time;kwh",
    "a,2015-11-01 01:00,1.5,x",
    "a,2015-11-01 01:30,2,7",
    "b😀,2015-11-01 01:00,,",
    "\"c,\"\"d\",1451606400,\"1,234\",",
    "a,01/02/2016,3,4",
    "a,13/02/2016 1:00 PM,0.5,4",
    "2016-01-01;0,5",
    r#"{"meter":"a","time":"2015-11-01 01:00","kw":1,"n":{"x":[2,"\u00e9"]}}"#,
    r#"{"time":"03/04/2016","extra":"x"}"#,
    r#"{"time":"14/04/2016","extra":5}"#,
    "day,00:00,08:00,16:00",
    "2015-11-01,1,,3",
    "2015-11-01;2015-11-02;1",
    "date,hour,kwh",
    "2015-03-08,24,1",
    "2015-03-09,1,1 kWh",
    "2015-11-01 01:00-01:30,2",
    "Total,,3",
    "# remark",
    "\"",
    "\0\0",
    "",
];

fn text() -> impl Strategy<Value = String> {
    let line = (select(LINES), select(&["\n", "\n", "\r\n", "\r", ""][..]));
    vec(line, 0..14).prop_map(|lines| lines.into_iter().flat_map(<[&str; 2]>::from).collect())
}

fn input() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![text().prop_map(String::into_bytes), text().prop_map(|text| utf16(&text, u16::to_le_bytes))]
}

/// Mostly lines that take the quick way, which a row at a time never does.
fn ordinary_table() -> impl Strategy<Value = String> {
    let often =
        |usual: &'static [&str], odd: &'static [&str]| prop_oneof![9 => select(usual), 1 => select(odd)];
    let meter = often(
        &["7", "flat 1"],
        &[
            "",
            " 7",
            "7 ",
            "\"7\"",
            "\x007",
            "a,b",
            "the longest name that fits in",
            "and one that is a little longer",
        ],
    );
    let time = often(
        &["1451606400", "2015-10-31 01:00"],
        &["2015-11-01 01:00", "02/01/2016", "0001-01-01", "x", ""],
    );
    let value = often(&["0.5", "12"], &["-1e3", "1234567.5", "", "nan", "1,5", "2 W", "\t3", "1234567"]);
    let end = often(&["\n", "\r\n"], &["\r", "\n\n", ",\n", ""]);
    (vec((meter, time, value, end), 0..30), select(&[",", ";", "\t"][..])).prop_map(|(lines, separator)| {
        let line = |(meter, time, value, end)| [meter, separator, time, separator, value, end].concat();
        [("meter", "time", "kw", "\n")].into_iter().chain(lines).map(line).collect()
    })
}

/// Reads an input that grows by the given steps, a row at a time, with restarts where they are asked for.
fn read_in_steps(input: &[u8], steps: &[(usize, bool)]) -> Option<Outcome> {
    let resume = |state| Decoder::new(Arc::new(hints(SETTINGS)), "file", state);
    let (mut catalog, mut rows, mut bad_lines) = (Catalog::default(), Rows::default(), Vec::new());
    let (mut decoder, mut end) = (resume(State::default()), 0);
    let mut steps = steps.iter().copied();
    loop {
        let step = steps.next();
        let (growth, restarts) = step.unwrap_or((input.len(), false));
        end = input.len().min(end + growth);
        if restarts {
            let saved = postcard::to_stdvec(&decoder.state()).expect("a state that can be saved");
            decoder = resume(postcard::from_bytes(&saved).expect("a state that can be restored"));
        }
        let on_bad_line = &mut |bad: wattmesh_formats::BadLine| bad_lines.push(bad.to_string());
        let mut sink = Sink { limit: rows.len() + 1, catalog: &mut catalog, rows: &mut rows, on_bad_line };
        let bytes = &input[decoder.wanted() as usize..end];
        if decoder.decode(bytes, step.is_none(), &mut sink).ok()? == Step::Drained && step.is_none() {
            return Some(Outcome { readings: printed(&catalog, &rows), bad_lines });
        }
    }
}

fn name() -> impl Strategy<Value = String> {
    let parts = &[
        "a",
        "é",
        " ",
        ",",
        ";",
        "|",
        "\"",
        "'",
        "=",
        "-",
        "#",
        "{",
        "1",
        ".5",
        "null",
        "time",
        "2016-01-01",
    ];
    vec(select(&parts[..]), 1..5).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn chunks_and_restarts_change_nothing(input in input(), steps in vec((0..30_usize, any::<bool>()), 0..60)) {
        prop_assert_eq!(read_in_steps(&input, &steps), read(&input, SETTINGS).ok());
    }

    #[test]
    fn the_quick_way_changes_nothing(table in ordinary_table()) {
        prop_assert_eq!(read_in_steps(table.as_bytes(), &[]), read(&table, SETTINGS).ok());
    }

    #[test]
    fn damage_never_panics(mut input in input(), damage in vec(any::<(prop::sample::Index, u8)>(), 0..30)) {
        for (place, byte) in damage {
            input.insert(place.index(input.len() + 1), byte);
        }
        prop_assert_eq!(read_in_steps(&input, &[(7, true); 40]), read(&input, SETTINGS).ok());
    }

    #[test]
    fn the_fuzz_targets_hold(input in input(), format in select(&[None, Some(Format::Csv), Some(Format::Json)][..])) {
        crate::fuzzed::check(format, &input);
    }

    #[test]
    fn a_survey_holds_for_any_file(text in text(), times in 1..30_usize) {
        crate::fuzzed_file::check(text.repeat(times * times / 60 + 1).as_bytes());
    }

    #[test]
    fn what_is_written_reads_back(
        readings in vec(([name(), name(), name()], TIME_RANGE, any::<f64>(), 0..16_u8), 0..8),
    ) {
        let (mut catalog, mut rows) = (Catalog::default(), Rows::default());
        for ([meter, channel, unit], time, value, flags) in readings {
            let series = catalog.intern(Series::new(&meter, &channel, &unit, SeriesKind::Gauge)).unwrap();
            rows.push(series, time, value, Flags::from_bits_retain(flags));
        }
        let (mut writer, mut text) = (CsvWriter::new(true), Vec::new());
        writer.header(&mut text);
        writer.rows(&mut text, &catalog, &rows);

        let (mut catalog_back, mut rows_back) = (Catalog::default(), Rows::default());
        let mut pipe = Pipe::new(&Hints::default(), "file");
        pipe.push(&text);
        pipe.read(&mut catalog_back, &mut rows_back, usize::MAX, |bad| panic!("{bad}"))?;
        prop_assert_eq!(printed(&catalog_back, &rows_back), printed(&catalog, &rows));
        prop_assert_eq!(rows_back, rows);
    }
}

#[test]
fn output_is_safe_in_a_spreadsheet() {
    let (mut catalog, mut rows, mut text) = (Catalog::default(), Rows::default(), Vec::new());
    let series = catalog.intern(Series::new("=1+1", "a,\"b\"", "", SeriesKind::Gauge)).unwrap();
    rows.push(series, -950, -2.0, Flags::OUTLIER | Flags::LATE);
    CsvWriter::new(true).rows(&mut text, &catalog, &rows);
    assert_eq!(
        str::from_utf8(&text),
        Ok("'=1+1,\"a,\"\"b\"\"\",1969-12-31T23:59:59.050Z,-2,,outlier|late\n")
    );
}

#[test]
fn a_restart_changes_nothing_about_a_cut_line_or_a_stray_unit_or_time() {
    let cut: String = (0..20)
        .map(|minute| format!("2024-01-01 00:{minute:02},1,\n2024-01-01 01:{minute:02},1\n"))
        .collect();
    crate::fuzzed::check(
        None,
        format!("time,a,b\n2024-01-01 00:00,1,\n2024-01-01 00:00,1,2\n{cut}").as_bytes(),
    );
    let bare = "{\"time\":1700000060,\"use\":2}\n".repeat(20);
    crate::fuzzed::check(None, format!("{{\"time\":1700000000,\"use\":\"1 kW\"}}\n{bare}").as_bytes());
    let strays = "{\"time\":34000,\"w\":3}\n".repeat(20);
    crate::fuzzed::check(None, format!("{{\"time\":1700000000,\"w\":2}}\n{strays}").as_bytes());
}

#[test]
fn a_line_that_is_both_doubtful_and_a_header_is_asked_about_once() {
    crate::fuzzed::check(None, b"5051.1 3,8,;Time");
}
