//! Which readings reach a plan's stages. Feeds and sites share it, so both see the same ones.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_analytics::Selection;
use wattmesh_protocol::{Columns, Flags, Millis, Run, Series, SeriesId};

use crate::detection::replays;
use crate::partition::record::Record;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sieve {
    pub source: Selection,
    pub takes_replayed: bool,
    /// The plan decides for itself which readings are outliers.
    pub clears_outliers: bool,
}

impl Sieve {
    pub fn takes(&self, meter: &str, channel: &str) -> bool {
        (self.takes_replayed || !meter.starts_with(replays::PREFIX)) && self.source.takes(meter, channel)
    }

    pub fn unflag(&self, flags: &mut [Flags]) {
        if self.clears_outliers {
            flags.iter_mut().for_each(|flags| flags.remove(Flags::OUTLIER));
        }
    }

    /// Adds to `out` what passes of a stored batch. `number` is shown each series that does, with its
    /// count of readings, and may turn it down.
    pub fn sift(
        &self,
        record: &Record,
        since: Millis,
        unpacked: &mut Columns,
        out: &mut Columns,
        number: impl FnMut(Series, usize) -> Option<SeriesId>,
    ) -> Result<()> {
        if !record.summary.overlaps(&(since..Millis::MAX)) {
            return Ok(());
        }
        let mut all_series = record.batch.block.unpack(unpacked)?;
        all_series.iter_mut().for_each(|series| record.rename(&mut series.meter));
        self.sift_runs(all_series, since, unpacked, out, number);
        Ok(())
    }

    /// The same for readings that are unpacked, with the series of each run.
    pub fn sift_runs(
        &self,
        all_series: Vec<Series>,
        since: Millis,
        unpacked: &mut Columns,
        out: &mut Columns,
        mut number: impl FnMut(Series, usize) -> Option<SeriesId>,
    ) {
        self.unflag(&mut unpacked.flags);
        for (series, run) in all_series.into_iter().zip(unpacked.runs()) {
            if !self.takes(&series.meter, &series.channel) {
                continue;
            }
            let Some(id) = number(series, run.times.len()) else { continue };
            if run.times.iter().all(|time| *time >= since) {
                out.push(Run { series: id, ..run });
            } else {
                run.readings().filter(|reading| reading.time >= since).for_each(|kept| out.add(kept));
                out.end_run(id);
            }
        }
    }
}
