//! Writes a file a row group at a time, in bounded memory.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{
    SerializedFileWriter, SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite,
};
use wattmesh_protocol::{Columns, Millis, Series};
use zstd::bulk::Compressor;

use super::footer::{Note, Origin};
use super::{Column, GROUP_ROWS, KINDS, PAGE_ROWS, SCHEMA, pages};
use crate::Chunk;
use crate::sheet::Sheet;

pub struct Writer<W> {
    out: W,
    parquet: SerializedFileWriter<Vec<u8>>,
    zstd: Compressor<'static>,
    /// For the next group. A few last rows join it, and need no group of their own.
    waiting: Vec<Sheet>,
    checksums: Vec<u32>,
    written: Written,
}

#[derive(Clone, Debug)]
pub struct Written {
    pub rows: u64,
    pub times: Range<Millis>,
    /// Where the footer is, at the end of the file.
    pub footer: Range<u64>,
    pub checksum: u32,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        let properties = Arc::new(WriterProperties::builder().set_offset_index_disabled(true).build());
        let parquet = SerializedFileWriter::new(Vec::new(), SCHEMA.root_schema_ptr(), properties)?;
        let times = Range { start: Millis::MAX, end: Millis::MIN };
        let mut writer = Writer {
            out,
            parquet,
            zstd: Compressor::new(1)?,
            waiting: Vec::new(),
            checksums: Vec::new(),
            written: Written { rows: 0, times, footer: 0..0, checksum: 0 },
        };
        writer.pass_on().map(|_| writer)
    }

    /// Each of its runs must be in order of time.
    pub fn write(&mut self, chunk: Chunk) -> Result<()> {
        self.add(Sheet { rounds: vec![0; chunk.len()], chunk })
    }

    pub(crate) fn add(&mut self, sheet: Sheet) -> Result<()> {
        let held: usize = self.waiting.iter().map(Sheet::len).sum();
        if held >= GROUP_ROWS && sheet.len() >= GROUP_ROWS / 8 || held >= 2 * GROUP_ROWS {
            self.write_group()?;
        }
        self.waiting.extend((sheet.len() > 0).then_some(sheet));
        Ok(())
    }

    pub fn finish(self) -> Result<W> {
        self.close(None).map(|(out, _)| out)
    }

    pub(crate) fn close(mut self, origin: Option<Origin>) -> Result<(W, Written)> {
        if !self.waiting.is_empty() {
            self.write_group()?;
        }
        let start = self.parquet.bytes_written() as u64;
        self.parquet
            .append_key_value_metadata(Note::new(std::mem::take(&mut self.checksums), origin).encode()?);
        self.parquet.finish()?;
        let checksum = self.pass_on()?;
        Ok((
            self.out,
            Written { footer: start..self.parquet.bytes_written() as u64, checksum, ..self.written },
        ))
    }

    /// Returns the checksum of what was new.
    fn pass_on(&mut self) -> Result<u32> {
        self.parquet.flush()?;
        let bytes = std::mem::take(self.parquet.inner_mut());
        self.out.write_all(&bytes)?;
        Ok(crc32fast::hash(&bytes))
    }

    fn write_group(&mut self) -> Result<()> {
        let sheets = &std::mem::take(&mut self.waiting)[..];
        let (rows, all) =
            (sheets.iter().map(Sheet::len).sum(), || sheets.iter().map(|sheet| &sheet.chunk.columns));
        // A run is in order of time.
        let ends =
            || all().flat_map(Columns::runs).flat_map(|run| [run.times[0], run.times[run.times.len() - 1]]);
        let (first, last) = (ends().min().unwrap_or_default(), ends().max().unwrap_or_default());
        let times = all().flat_map(|columns| columns.times.chunks(PAGE_ROWS)).map(pages::of_deltas);
        let values: Vec<_> = all().flat_map(|columns| columns.values.chunks(PAGE_ROWS)).collect();
        let labels = by_run(sheets, |series| &series.labels[..]);
        let flags = all().flat_map(|columns| columns.flags.chunk_by(|a, b| a == b));
        let flags = flags.map(|run| (run[0].bits().into(), run.len()));
        let weights = all().flat_map(|columns| {
            let each = columns.weights.iter().map(|weight| (weight.to_bits(), 1));
            each.chain(columns.weights.is_empty().then_some((1f64.to_bits(), columns.len())))
        });
        let thinned = by_run(sheets, |series| series.thinned.into());
        let rounds = sheets.iter().flat_map(|sheet| sheet.rounds.chunks(PAGE_ROWS)).map(pages::of_deltas);

        let mut group =
            GroupWriter { parquet: self.parquet.next_row_group()?, zstd: &mut self.zstd, sheets, rows };
        group.name(Column::Meter, |series| &series.meter)?;
        group.name(Column::Channel, |series| &series.channel)?;
        let extent = Statistics::int64(Some(first), Some(last), None, Some(0), false);
        group.pages(Column::Time, times.collect(), Some(extent))?;
        group.pages(Column::Value, pages::of_values(&values), None)?;
        group.name(Column::Unit, |series| &series.unit)?;
        group.name(Column::Kind, |series| KINDS[series.kind as usize].1)?;
        group.pages(Column::Labels, pages::of_runs(labels, write_labels), None)?;
        group.pages(Column::Flags, pages::of_runs(flags, write_integer), None)?;
        group.pages(
            Column::Weight,
            pages::of_runs(weights, |bits, out| out.extend(bits.to_le_bytes())),
            None,
        )?;
        group.pages(Column::Thinned, pages::of_runs(thinned, write_integer), None)?;
        group.pages(Column::Round, rounds.collect(), None)?;
        { group }.parquet.close()?;

        self.written.times = self.written.times.start.min(first)..self.written.times.end.max(last + 1);
        self.written.rows += rows as u64;
        self.pass_on().map(|checksum| self.checksums.push(checksum))
    }
}

/// Its methods must be called in the order of the schema.
struct GroupWriter<'a> {
    parquet: SerializedRowGroupWriter<'a, Vec<u8>>,
    zstd: &'a mut Compressor<'static>,
    sheets: &'a [Sheet],
    rows: usize,
}

impl GroupWriter<'_> {
    fn name(&mut self, column: Column, name: impl Fn(&Series) -> &str) -> Result<()> {
        let names = || self.sheets.iter().flat_map(|sheet| &sheet.chunk.series).map(&name);
        let [low, high] = [names().min(), names().max()].map(|name| name.map(Into::into));
        let pages = pages::of_runs(by_run(self.sheets, &name), pages::write_text);
        self.pages(column, pages, Some(Statistics::byte_array(low, high, None, Some(0), false)))
    }

    fn pages(&mut self, column: Column, pages: Vec<Page>, statistics: Option<Statistics>) -> Result<()> {
        let (mut sink, rows) = (TrackedWrite::new(Vec::new()), self.rows);
        let (mut encodings, has_dictionary) = (Vec::new(), pages[0].is_dictionary_page());
        let (mut data_start, mut plain_size) = (None, 0);
        for mut page in pages {
            encodings.push(page.encoding());
            let is_data = page.is_data_page();
            let (Page::DataPage { buf, .. }
            | Page::DataPageV2 { buf, .. }
            | Page::DictionaryPage { buf, .. }) = &mut page;
            let size = buf.len();
            *buf = self.zstd.compress(buf)?.into();
            let spec = SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, size))?;
            data_start = data_start.or(is_data.then_some(spec.offset));
            plain_size += spec.uncompressed_size;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(SCHEMA.column(column as usize))
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_size as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(data_start.unwrap_or(0) as i64);
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: statistics.into_iter().fold(metadata, |all, some| all.set_statistics(some)).build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(self.parquet.append_column(&bytes, closed)?)
    }
}

fn by_run<'a, T>(sheets: &'a [Sheet], cell: impl Fn(&'a Series) -> T) -> impl Iterator<Item = (T, usize)> {
    sheets
        .iter()
        .flat_map(|sheet| sheet.chunk.runs())
        .map(move |(series, run)| (cell(series), run.times.len()))
}

fn write_integer(number: i32, out: &mut Vec<u8>) {
    out.extend(number.to_le_bytes());
}

fn write_labels(labels: &[(String, String)], out: &mut Vec<u8>) {
    let labels: BTreeMap<_, _> = labels.iter().map(|(name, value)| (name, value)).collect();
    pages::write_text(&serde_json::json!(labels).to_string(), out);
}
