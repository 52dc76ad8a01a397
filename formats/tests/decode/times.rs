use wattmesh_formats::{Error, Hints, Pipe, Reader};
use wattmesh_protocol::{Catalog, DAY, Rows};

use crate::{clean, read};

const NEW_YORK: &str = "timezone = 'America/New_York'";

fn times(text: &str, settings: &str) -> Vec<String> {
    clean(text, settings)
        .iter()
        .map(|line| line.split(',').nth(2).expect("a time")[5..16].to_owned())
        .collect()
}

#[test]
fn a_later_line_or_a_hint_settles_the_date_order() {
    let first = "time,kw\n01/02/2024 00:00,1\n";
    assert_eq!(times(&format!("{first}13/02/2024 00:00,1\n"), ""), ["02-01T00:00", "02-13T00:00"]);
    assert_eq!(times(&format!("{first}01/13/2024 00:00,1\n"), ""), ["01-02T00:00", "01-13T00:00"]);
    assert_eq!(times(first, "date_order = 'mdy'"), ["01-02T00:00"]);
    assert!(read(first, "").unwrap_err().to_string().contains("date_order"));
    let mixed = read(format!("{first}13/02/2024,1\n02/14/2024,1\n"), "").unwrap();
    assert_eq!(mixed.bad_lines, ["line 4: \"02/14/2024\" does not fit the date_order of the other lines"]);
}

#[test]
fn a_live_stream_looks_ahead_in_bounded_memory() {
    let (mut pipe, chunk) = (Pipe::new(&Hints::default(), "live"), "01/02/2024,1\n".repeat(5000));
    let error = (0..20).find_map(|_| {
        pipe.push(chunk.as_bytes());
        pipe.read(&mut Catalog::default(), &mut Rows::default(), 1, |_| {}).err()
    });
    assert!(matches!(error, Some(Error::Ambiguous(bad)) if bad.line == 1));
}

#[test]
fn the_repeated_hour_gives_each_series_distinct_instants() {
    for (clocks, expected) in [
        ("01:00 01:30 01:00 01:30 02:00", "05:00 05:30 06:00 06:30 07:00"),
        ("01:00 01:00 01:30 01:30 02:00", "05:00 06:00 05:30 06:30 07:00"),
        ("01:10 01:40 01:05 01:55", "05:10 05:40 06:05 06:55"),
    ] {
        let line = |clock| format!("a,2015-11-01 {clock},1,2\nb,2015-11-01 {clock},3,4\n");
        let text: String = clocks.split(' ').map(line).collect();
        let expected: Vec<_> =
            expected.split(' ').flat_map(|clock| vec![format!("11-01T{clock}"); 4]).collect();
        assert_eq!(times(&format!("meter,time,kw,v\n{text}"), NEW_YORK), expected);
    }
    assert_eq!(times("time,kw\n2015-11-01 01:00,\n2015-11-01 01:00,1\n", NEW_YORK), ["11-01T06:00"]);
    assert_eq!(times("time,kw,kw\n2015-11-01 01:00,1,2\n", NEW_YORK), ["11-01T05:00"; 2]);
}

#[test]
fn the_skipped_hour_is_kept() {
    let text = "2015-03-08 01:30,1\n2015-03-08 02:30,1\n2015-03-08 04:00,1\n";
    assert_eq!(times(text, NEW_YORK), ["03-08T06:30", "03-08T07:30", "03-08T08:00"]);
}

#[test]
fn what_the_file_says_of_its_zone_outranks_the_hint() {
    for text in ["time,kw\n2015-06-01T14:00+02:00,1", "Time (UTC),kw\n2015-06-01 12:00,1"] {
        assert_eq!(times(text, NEW_YORK), ["06-01T12:00"]);
    }
}

#[test]
fn a_file_is_read_again_after_a_long_look_ahead() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "01/02/2024,1\n".repeat(30_000) + "13/02/2024,1").unwrap();
    let (mut reader, mut rows) = (Reader::open(&file, &Hints::default()).unwrap(), Rows::default());
    assert!(!reader.read(&mut Catalog::default(), &mut rows, usize::MAX, |bad| panic!("{bad}")).unwrap());
    assert_eq!((rows.len(), rows.times[30_000] - rows.times[0]), (30_001, 12 * DAY));
}
