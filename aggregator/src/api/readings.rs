//! The call for stored readings.

use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wattmesh_formats::output::{CsvWriter, SeriesText};
use wattmesh_history::{Chunk, Peaks, Selection};
use wattmesh_protocol::json::Time;
use wattmesh_protocol::{Flags, Period};

use super::routes::Routes;
use super::types::time_range;
use super::{Failure, Operation, Shared};
use crate::destinations::json::{self, ReadingJson};
use crate::hub::readings::encode;

/// In the order of [`ReadingsFormat`].
const MEDIA: &[&str] = &["text/csv; charset=utf-8", "application/jsonl", "application/octet-stream"];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReadingsFilter {
    pub meter: Option<String>,
    pub channel: Option<String>,
    /// Like `site=north,floor=2`, with a `\` before any `,`, `=` or `\` in a name or a value.
    #[schemars(with = "Option<String>")]
    pub labels: Option<Labels>,
    #[schemars(with = "Option<Time>")]
    pub from: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub to: Option<Timestamp>,
    pub outliers: bool,
    /// Keeps only each series' lowest and highest reading in each interval of this length.
    pub every: Option<Period>,
    pub format: ReadingsFormat,
    /// Adds a column to CSV.
    pub flags: bool,
    /// Adds a column to CSV.
    pub weights: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReadingsFormat {
    #[default]
    Csv,
    Jsonl,
    /// The compressed columns that `wattmesh export` of the same release reads.
    Blocks,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Labels(pub Vec<(String, String)>);

pub fn routes() -> Routes {
    let call = Operation::view("/readings", "Stored readings, with each series in order of time");
    Routes::default().with(call.streams(MEDIA, readings).of::<ReadingJson<'static>>())
}

async fn readings(
    State(hub): Shared,
    Query(filter): Query<ReadingsFilter>,
) -> Result<impl IntoResponse, Failure> {
    let ReadingsFilter { meter, channel, labels, from, to, outliers, every, format, flags, weights } = filter;
    let selection =
        Selection { meter, channel, labels: labels.unwrap_or_default().0, times: time_range(from, to) };
    let (mut peaks, mut csv) = (every.map(Peaks::new), CsvWriter::new(flags).with_weights(weights));
    let mut out = Vec::new();
    if format == ReadingsFormat::Csv {
        csv.header(&mut out);
    }
    let body = encode(hub.readings(selection).await?, move |chunk| {
        let chunk = if outliers { chunk.as_ref().map(only_outliers) } else { chunk };
        let chunk = match &mut peaks {
            Some(peaks) => match chunk {
                Some(chunk) => peaks.take(&chunk),
                None => peaks.finish(),
            },
            None => chunk.unwrap_or_default(),
        };
        write(&chunk, format, &mut csv, &mut out);
        std::mem::take(&mut out)
    });
    Ok(([(header::CONTENT_TYPE, MEDIA[format as usize])], body))
}

fn only_outliers(chunk: &Chunk) -> Chunk {
    let mut kept = Chunk::default();
    for (series, run) in chunk.runs() {
        let outliers = run.readings().filter(|reading| reading.flags.contains(Flags::OUTLIER));
        outliers.for_each(|reading| kept.add(series, reading));
    }
    kept
}

fn write(chunk: &Chunk, format: ReadingsFormat, csv: &mut CsvWriter, out: &mut Vec<u8>) {
    match format {
        ReadingsFormat::Csv => {
            for (series, run) in chunk.runs() {
                let text = SeriesText::new(series);
                run.readings().for_each(|reading| csv.reading(out, &text, reading));
            }
        }
        ReadingsFormat::Jsonl => {
            for (series, reading) in
                chunk.runs().flat_map(|(series, run)| run.readings().map(move |one| (series, one)))
            {
                json::write(out, series, reading);
                out.push(b'\n');
            }
        }
        ReadingsFormat::Blocks => chunk.write_frames(out),
    }
}

impl TryFrom<String> for Labels {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Labels, &'static str> {
        let (mut labels, mut letters) = (Vec::new(), text.chars().chain([',']));
        let (mut name, mut word) = (None, String::new());
        while let Some(letter) = letters.next() {
            match letter {
                '=' if name.is_none() => name = Some(std::mem::take(&mut word)),
                ',' => labels.push((name.take().ok_or(EXPECTED)?, std::mem::take(&mut word))),
                '\\' => word.extend(letters.next()),
                _ => word.push(letter),
            }
        }
        if name.is_none() && word.is_empty() { Ok(Labels(labels)) } else { Err(EXPECTED) }
    }
}

const EXPECTED: &str = "expected labels like site=north,floor=2";

impl From<Labels> for String {
    fn from(Labels(labels): Labels) -> String {
        let escape = |text: &str| text.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let pairs: Vec<_> =
            labels.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value))).collect();
        pairs.join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_labels_survive_the_query_string_and_half_of_one_is_refused() {
        let labels = Labels(vec![("a=,".into(), "\\".into()), ("site".into(), String::new())]);
        assert_eq!(Labels::try_from(String::from(labels.clone())), Ok(labels));
        for text in ["", "site", "a=b,", "a=b\\"] {
            assert!(Labels::try_from(text.to_string()).is_err(), "{text}");
        }
    }
}
