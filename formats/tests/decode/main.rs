//! The crate as its users drive it.

mod exports;
#[path = "../../../fuzz/checks/decode.rs"]
mod fuzzed;
#[path = "../../../fuzz/checks/file.rs"]
mod fuzzed_file;
#[path = "../../../fuzz/checks/telegrams.rs"]
mod fuzzed_telegrams;
mod json_lines;
mod nem12;
mod points;
mod properties;
mod real_data;
mod tables;
mod telegrams;
mod times;
mod weather;

use wattmesh_formats::output::CsvWriter;
use wattmesh_formats::{Error, Hints, Pipe};
use wattmesh_protocol::{Catalog, Rows};

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    /// As `output` prints them.
    readings: Vec<String>,
    bad_lines: Vec<String>,
}

fn hints(settings: &str) -> Hints {
    toml::from_str(settings).expect("valid hints")
}

fn printed(catalog: &Catalog, rows: &Rows) -> Vec<String> {
    let mut text = Vec::new();
    CsvWriter::new(false).rows(&mut text, catalog, rows);
    String::from_utf8(text).expect("UTF-8").lines().map(String::from).collect()
}

fn read(input: impl AsRef<[u8]>, settings: &str) -> Result<Outcome, Error> {
    let (mut catalog, mut rows, mut bad_lines) = (Catalog::default(), Rows::default(), Vec::new());
    let mut pipe = Pipe::new(&hints(settings), "file");
    pipe.push(input.as_ref());
    pipe.finish();
    pipe.read(&mut catalog, &mut rows, usize::MAX, |bad| bad_lines.push(bad.to_string()))?;
    Ok(Outcome { readings: printed(&catalog, &rows), bad_lines })
}

/// The readings of an input that has no bad line.
#[track_caller]
fn clean(input: impl AsRef<[u8]>, settings: &str) -> Vec<String> {
    let shown = String::from_utf8_lossy(input.as_ref()).into_owned();
    let outcome = read(input, settings).unwrap_or_else(|error| panic!("{error} in {shown:?}"));
    assert_eq!(outcome.bad_lines, [""; 0], "{shown:?}");
    outcome.readings
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}
