//! Reads the start of a dataset, to show how it is understood.

use std::time::{Duration, Instant};

use wattmesh_formats::{BadLine, Error, Sink};
use wattmesh_protocol::{Catalog, Reading, Rows, timestamp};
use wattmesh_replay::MAX_SERIES;

use super::Source;
use super::types::{Glimpse, SeriesGlimpse};
use crate::destinations::ReadingJson;

/// It ends at the first of these two.
const MAX_READINGS: u64 = 250_000;
const PATIENCE: Duration = Duration::from_secs(10);
const SERIES_SHOWN: usize = 100;
/// Of readings, and of bad lines.
const LINES_SHOWN: usize = 20;

pub fn take(source: &Source) -> Glimpse {
    let mut glimpse = Glimpse::default();
    glimpse.error = glimpse.read(source).err().map(|cause| cause.to_string());
    glimpse.first_series.retain(|series| series.readings > 0);
    glimpse
}

impl Glimpse {
    fn read(&mut self, source: &Source) -> Result<(), Error> {
        let (started, mut recording) = (Instant::now(), source.open()?);
        let (mut catalog, mut rows) = (Catalog::default(), Rows::default());
        catalog.set_limit(MAX_SERIES);
        while !self.whole && self.readings < MAX_READINGS && started.elapsed() < PATIENCE {
            rows.clear();
            let on_bad_line = &mut |bad: BadLine| {
                self.bad_lines += 1;
                if self.first_bad_lines.len() < LINES_SHOWN {
                    self.first_bad_lines.push(bad.to_string());
                }
            };
            let more = recording.step(&mut Sink {
                catalog: &mut catalog,
                rows: &mut rows,
                limit: 4096,
                on_bad_line,
            });
            self.add(&catalog, &rows);
            self.whole = !more?;
        }
        self.description = recording.description();
        Ok(())
    }

    fn add(&mut self, catalog: &Catalog, rows: &Rows) {
        (self.readings, self.series) = (self.readings + rows.len() as u64, catalog.len());
        let unseen = catalog.iter().take(SERIES_SHOWN).skip(self.first_series.len());
        self.first_series.extend(unseen.map(|(_, series)| SeriesGlimpse {
            meter: series.meter.clone(),
            channel: series.channel.clone(),
            unit: series.unit.clone(),
            kind: series.kind,
            readings: 0,
            from: jiff::Timestamp::MAX,
            to: jiff::Timestamp::MIN,
        }));
        for (id, time, value, flags) in rows.iter() {
            if let Some(shown) = self.first_series.get_mut(id.index()) {
                shown.readings += 1;
                (shown.from, shown.to) = (shown.from.min(timestamp(time)), shown.to.max(timestamp(time)));
            }
            if self.first_readings.len() < LINES_SHOWN {
                let reading = Reading { time, value, flags, weight: 1.0 };
                self.first_readings.push(ReadingJson::new(&catalog[id], reading).into_owned());
            }
        }
    }
}
