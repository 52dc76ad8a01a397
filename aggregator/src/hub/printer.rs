//! Turns the log's batches into the rows that a query asks for.

use std::ops::Range;

use anyhow::Result;
use wattmesh_analytics::Timeline;
use wattmesh_formats::output::{CsvWriter, SeriesText};
use wattmesh_protocol::{Catalog, Columns, Flags, Millis};

use crate::api::ReadingsFilter;
use crate::partition::record::Record;

pub struct Printer<'a> {
    filter: &'a ReadingsFilter,
    times: Range<Millis>,
    csv: CsvWriter,
    columns: Columns,
    catalog: Catalog,
    /// By series. An agent flags the repeats that it knows of, but one with a wiped card knows of none.
    timelines: Vec<Timeline>,
}

impl<'a> Printer<'a> {
    pub fn new(filter: &'a ReadingsFilter) -> Self {
        Printer {
            filter,
            times: filter.times(),
            csv: filter.writer(),
            columns: Columns::default(),
            catalog: Catalog::default(),
            timelines: Vec::new(),
        }
    }

    pub fn print(&mut self, record: &Record, out: &mut Vec<u8>) -> Result<()> {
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
