//! Answers a query for readings from the log, in the order that they were stored.

use std::ops::Range;

use anyhow::Result;
use wattmesh_analytics::Timeline;
use wattmesh_formats::output::{CsvWriter, SeriesText};
use wattmesh_node::disk::Reader;
use wattmesh_protocol::{Catalog, Columns, Flags, Key, Millis};

use super::ReadingsFilter;
use super::body::Out;
use super::types::time_range;
use crate::index::Index;
use crate::record::{Item, Record};
use crate::store::Logs;

pub fn write(filter: &ReadingsFilter, index: &Index, logs: Logs, out: &mut Out) -> Result<()> {
    let Logs { readings: mut reader, damage, .. } = logs;
    let mut printer = Printer::new(filter);
    printer.csv.header(&mut out.buffer);
    let (times, end) = (printer.times.clone(), index.ends.readings);
    let mut print_next = |reader: &mut Reader| -> Result<bool> {
        let Some(entry) = reader.next::<Item<Record, ()>>(end)? else { return Ok(false) };
        if let Some(Item::Batch(record)) = damage.screen(entry)
            && record.summary.overlaps(&times)
        {
            printer.print(&record, &mut out.buffer)?;
        }
        out.send_if_full().map(|()| true)
    };
    // A meter that was renamed after a clash is under the key of the name that it was reported with.
    match filter.meter.as_deref().filter(|meter| !meter.contains('@')) {
        None => while print_next(&mut reader)? {},
        Some(meter) => {
            for places in index.places(Key::of(meter)) {
                for (start, _) in places?.into_iter().filter(|(_, summary)| summary.overlaps(&times)) {
                    reader.seek(start);
                    print_next(&mut reader)?;
                }
            }
        }
    }
    Ok(())
}

struct Printer<'a> {
    filter: &'a ReadingsFilter,
    times: Range<Millis>,
    csv: CsvWriter,
    columns: Columns,
    catalog: Catalog,
    /// By series. An agent flags the repeats that it knows of, but one with a wiped card knows of none.
    timelines: Vec<Timeline>,
}

impl<'a> Printer<'a> {
    fn new(filter: &'a ReadingsFilter) -> Self {
        Printer {
            filter,
            times: time_range(filter.from, filter.to),
            csv: CsvWriter::new(filter.flags).with_weights(filter.weights),
            columns: Columns::default(),
            catalog: Catalog::default(),
            timelines: Vec::new(),
        }
    }

    fn print(&mut self, record: &Record, out: &mut Vec<u8>) -> Result<()> {
        let is = |wanted: &Option<String>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
        let all_series = record.batch.block.unpack(&mut self.columns)?;
        for (mut series, run) in all_series.into_iter().zip(self.columns.runs()) {
            record.rename(&mut series.meter);
            if !is(&self.filter.meter, &series.meter) || !is(&self.filter.channel, &series.channel) {
                continue;
            }
            let text = SeriesText::new(&series);
            let mut timeline = None;
            if self.filter.flags {
                let id = self.catalog.intern(series)?;
                self.timelines.resize_with(self.catalog.len(), Timeline::default);
                timeline = Some(&mut self.timelines[id.index()]);
            }
            for mut reading in run.readings() {
                if let Some(timeline) = &mut timeline {
                    reading.flags |= timeline.place(reading.time) & Flags::REPEATED;
                }
                if self.times.contains(&reading.time)
                    && (!self.filter.outliers || reading.flags.contains(Flags::OUTLIER))
                {
                    self.csv.reading(out, &text, reading);
                }
            }
        }
        Ok(())
    }
}
