//! Reads the wanted part of one row group.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{DataType, DoubleType, Int32Type, Int64Type};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use wattmesh_protocol::{Flags, Millis, Run, Series, SeriesId};
use zstd::bulk::Decompressor;
use zstd::zstd_safe::get_frame_content_size;

use super::runs::Runs;
use super::{Column, KINDS, SCHEMA};
use crate::Selection;
use crate::sheet::{Place, Round, Sheet, overlap};

/// Parquet's own limit.
const MAX_PAGE_BYTES: u64 = i32::MAX as u64;

pub struct Group {
    pub(super) start: u64,
    /// Of each column. They lie end to end.
    pub(super) sizes: Box<[u32]>,
    pub(super) checksum: u32,
    pub rows: usize,
    pub(super) low: Corner,
    pub(super) high: Corner,
}

/// The least or the greatest meter, channel, unit and time, each by itself.
pub(super) struct Corner {
    pub names: [Box<str>; 3],
    pub time: Millis,
}

#[derive(Clone)]
pub struct Want {
    pub selection: Selection,
    /// What later rounds added is left out.
    pub as_of: Round,
    /// Otherwise damage is an error.
    pub skips_damage: bool,
}

impl Default for Want {
    fn default() -> Self {
        Want { selection: Selection::default(), as_of: Round::MAX, skips_damage: true }
    }
}

impl Group {
    pub fn bytes(&self) -> Range<u64> {
        self.start..self.start + self.sizes.iter().map(|&size| u64::from(size)).sum::<u64>()
    }

    pub fn times(&self) -> Range<Millis> {
        self.low.time..self.high.time.saturating_add(1)
    }

    pub fn may_have(&self, wanted: &Selection, after: Option<&Place>) -> bool {
        let Group { low, high, .. } = self;
        let spans = |at: usize, name: &Option<String>| {
            name.as_deref().is_none_or(|name| (&*low.names[at]..=&*high.names[at]).contains(&name))
        };
        let last = (high.names.each_ref().map(|name| &**name), high.time);
        spans(0, &wanted.meter)
            && spans(1, &wanted.channel)
            && overlap(&self.times(), &wanted.times)
            && after.is_none_or(|place| last >= (place.series.identity(), place.time))
    }

    /// An error means that it is damaged.
    pub fn read(&self, bytes: Bytes, want: &Want) -> Result<Sheet> {
        ensure!(crc32fast::hash(&bytes) == self.checksum, "a row group has the wrong checksum");
        let (columns, mut sheet) =
            (Columns { group: self, bytes, zstd: Decompressor::new()?.into() }, Sheet::default());
        let spans = columns.series(&want.selection)?;
        let Some(((_, first), (_, last))) = spans.first().zip(spans.last()) else { return Ok(sheet) };
        let rows = first.start..last.end;

        let times = columns.numbers::<Int64Type>(Column::Time, &rows)?;
        let values = columns.numbers::<DoubleType>(Column::Value, &rows)?;
        let rounds = columns.numbers::<Int32Type>(Column::Round, &rows)?;
        let flags = columns
            .runs(Column::Flags, Some(4))?
            .spread(rows.clone(), |cell| Flags::from_bits_retain(cell[0]));
        let weights = match columns.runs(Column::Weight, Some(8))? {
            weights if weights.is_all(&1f64.to_le_bytes()) => Vec::new(),
            weights => {
                weights.spread(rows.clone(), |cell| f64::from_le_bytes(cell.try_into().unwrap_or_default()))
            }
        };
        let all =
            Run { series: SeriesId(0), times: &times, values: &values, flags: &flags, weights: &weights };
        let is_wanted =
            |at: &usize| want.selection.times.contains(&times[*at]) && rounds[*at] as Round <= want.as_of;
        for (series, span) in &spans {
            let (mut at, end) = (span.start - rows.start, span.end - rows.start);
            while let Some(start) = (at..end).find(is_wanted) {
                at = (start..end).find(|at| !is_wanted(at)).unwrap_or(end);
                sheet.push(
                    series,
                    all.part(start..at),
                    rounds[start..at].iter().map(|&round| round as Round),
                );
            }
        }
        Ok(sheet)
    }
}

struct Columns<'a> {
    group: &'a Group,
    bytes: Bytes,
    zstd: RefCell<Decompressor<'static>>,
}

impl Columns<'_> {
    /// The wanted series, each with its rows.
    fn series(&self, wanted: &Selection) -> Result<Vec<(Series, Range<usize>)>> {
        let text = |column| self.runs(column, None);
        let (meters, mut spans) = (text(Column::Meter)?, Vec::new());
        let columns = [
            text(Column::Channel)?,
            text(Column::Unit)?,
            text(Column::Kind)?,
            text(Column::Labels)?,
            self.runs(Column::Thinned, Some(4))?,
        ];
        let is_wanted = |meter: &[u8]| wanted.meter.as_ref().is_none_or(|wanted| wanted.as_bytes() == meter);
        for (meter, mut rows) in meters.iter().filter(|(meter, _)| is_wanted(meter)) {
            let meter: Arc<str> = str::from_utf8(meter)?.into();
            while !rows.is_empty() {
                let cells = columns.each_ref().map(|column| column.at(rows.start));
                let end = cells.iter().fold(rows.end, |first, &(_, end)| first.min(end));
                let [channel, unit, kind, labels, thinned] = cells.map(|(cell, _)| cell);
                let series = Series {
                    meter: meter.clone(),
                    channel: str::from_utf8(channel)?.into(),
                    unit: str::from_utf8(unit)?.into(),
                    kind: KINDS
                        .iter()
                        .find(|(_, name)| name.as_bytes() == kind)
                        .context("a kind is unknown")?
                        .0,
                    labels: serde_json::from_slice::<BTreeMap<_, _>>(labels)?.into_iter().collect(),
                    thinned: thinned[0] != 0,
                };
                spans.extend(wanted.takes(&series).then_some((series, rows.start..end)));
                rows.start = end;
            }
        }
        Ok(spans)
    }

    fn pages(&self, column: Column, compression: Compression) -> Result<SerializedPageReader<Bytes>> {
        let (sizes, index) = (&self.group.sizes, column as usize);
        let (start, size) = (sizes[..index].iter().map(|&size| size as usize).sum::<usize>(), sizes[index]);
        let bytes = Some(start..start + size as usize).filter(|range| range.end <= self.bytes.len());
        let bytes = self.bytes.slice(bytes.context("a row group is cut short")?);
        let metadata = ColumnChunkMetaData::builder(SCHEMA.column(index))
            .set_compression(compression)
            .set_total_compressed_size(size.into());
        Ok(SerializedPageReader::new(Arc::new(bytes), &metadata.build()?, self.group.rows, None)?)
    }

    /// They share one decompressor, since making one takes longer than a short page does.
    fn runs(&self, column: Column, size: Option<usize>) -> Result<Runs> {
        let mut pages = self.pages(column, Compression::UNCOMPRESSED)?;
        let mut next = || {
            let page = pages.next().context("a column has too few pages")??;
            let size =
                get_frame_content_size(page.buffer()).ok().flatten().filter(|&size| size <= MAX_PAGE_BYTES);
            anyhow::Ok(
                self.zstd
                    .borrow_mut()
                    .decompress(page.buffer(), size.context("a page is malformed")? as usize)?,
            )
        };
        Runs::of(next()?, &next()?, size, self.group.rows)
    }

    fn numbers<T: DataType>(&self, column: Column, rows: &Range<usize>) -> Result<Vec<T::T>> {
        let mut reader = ColumnReaderImpl::<T>::new(
            SCHEMA.column(column as usize),
            Box::new(self.pages(column, Compression::ZSTD(ZstdLevel::default()))?),
        );
        let mut numbers = Vec::with_capacity(rows.len());
        reader.skip_records(rows.start)?;
        reader.read_records(rows.len(), None, None, &mut numbers)?;
        ensure!(numbers.len() == rows.len(), "a column is cut short");
        Ok(numbers)
    }
}
