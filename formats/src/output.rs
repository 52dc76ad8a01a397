//! Readings as CSV: `meter,channel,time,value,unit`, and `flags` and `weight` on request. It reads back unchanged.

use std::io::Write;

use jiff::tz::Offset;
use wattmesh_protocol::{
    Catalog, DAY, HOUR, MINUTE, Millis, Reading, Rows, SECOND, Series, SeriesId, timestamp,
};

use crate::text;

/// The parts of a line that are the same for every reading of a series.
#[derive(Clone, Debug)]
pub struct SeriesText {
    text: Box<[u8]>,
    unit_at: usize,
}

impl SeriesText {
    pub fn new(series: &Series) -> Self {
        let before = format!("{},{},", cell(&series.meter), cell(&series.channel));
        let text = format!("{before},{}", cell(&series.unit));
        SeriesText { text: text.into_bytes().into(), unit_at: before.len() }
    }
}

/// A name as a CSV cell that no spreadsheet runs as a formula.
pub fn cell(name: &str) -> String {
    let guard = if text::needs_guard(name) { "'" } else { "" };
    if name.contains([',', ';', '|', '\t', '"', '\n', '\r']) || name.trim() != name {
        format!("\"{guard}{}\"", name.replace('"', "\"\""))
    } else {
        format!("{guard}{name}")
    }
}

/// The shortest text that reads back as the same value.
#[inline]
pub fn number(out: &mut Vec<u8>, value: f64) {
    let mut digits = ryu::Buffer::new();
    let digits = digits.format(value);
    out.extend_from_slice(digits.strip_suffix(".0").unwrap_or(digits).as_bytes());
}

#[derive(Debug, Default)]
pub struct CsvWriter {
    with_flags: bool,
    with_weights: bool,
    /// The last day written, and its text.
    date: Option<(i64, String)>,
    /// By series, for `rows`.
    series: Vec<SeriesText>,
}

impl CsvWriter {
    pub fn new(with_flags: bool) -> Self {
        CsvWriter { with_flags, ..CsvWriter::default() }
    }

    pub fn with_weights(self, with_weights: bool) -> Self {
        CsvWriter { with_weights, ..self }
    }

    pub fn header(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"meter,channel,time,value,unit");
        out.extend_from_slice(if self.with_flags { b",flags" } else { b"" });
        out.extend_from_slice(if self.with_weights { b",weight\n" } else { b"\n" });
    }

    /// Appends every row. One writer must always be given the same catalog.
    pub fn rows(&mut self, out: &mut Vec<u8>, catalog: &Catalog, rows: &Rows) {
        let readings = rows
            .iter()
            .map(|(series, time, value, flags)| (series, Reading { time, value, flags, weight: 1.0 }));
        self.readings(out, catalog, readings);
    }

    /// The same for readings that may have weights.
    pub fn readings(
        &mut self,
        out: &mut Vec<u8>,
        catalog: &Catalog,
        readings: impl IntoIterator<Item = (SeriesId, Reading)>,
    ) {
        let mut known = std::mem::take(&mut self.series);
        known.extend(catalog.iter().skip(known.len()).map(|(_, series)| SeriesText::new(series)));
        for (series, reading) in readings {
            self.reading(out, &known[series.index()], reading);
        }
        self.series = known;
    }

    #[inline]
    pub fn reading(
        &mut self,
        out: &mut Vec<u8>,
        series: &SeriesText,
        Reading { time, value, flags, weight }: Reading,
    ) {
        let (names, unit) = series.text.split_at(series.unit_at);
        out.extend_from_slice(names);
        self.time(out, time);
        number(out, value);
        out.extend_from_slice(unit);
        if self.with_flags {
            out.push(b',');
            if !flags.is_empty() {
                // Writing to memory cannot fail.
                let _ = write!(out, "{flags}");
            }
        }
        if self.with_weights {
            out.push(b',');
            number(out, weight);
        }
        out.push(b'\n');
    }

    #[inline]
    fn time(&mut self, out: &mut Vec<u8>, time: Millis) {
        if time == crate::NO_TIME {
            return out.push(b',');
        }
        let (day, clock) = (time.div_euclid(DAY), time.rem_euclid(DAY));
        self.date.take_if(|(known, _)| *known != day);
        let spell = || (day, Offset::UTC.to_datetime(timestamp(time)).date().to_string());
        out.extend_from_slice(self.date.get_or_insert_with(spell).1.as_bytes());
        let digit = |number: Millis| b'0' + (number % 10) as u8;
        let (h, m, s, ms) = (clock / HOUR, clock / MINUTE % 60, clock / SECOND % 60, clock % SECOND);
        out.extend([
            b'T',
            digit(h / 10),
            digit(h),
            b':',
            digit(m / 10),
            digit(m),
            b':',
            digit(s / 10),
            digit(s),
        ]);
        if ms != 0 {
            out.extend([b'.', digit(ms / 100), digit(ms / 10), digit(ms)]);
        }
        out.extend_from_slice(b"Z,");
    }
}
