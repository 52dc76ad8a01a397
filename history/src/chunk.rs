//! Readings as the history gives them out.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use wattmesh_protocol::{BatchError, Block, Columns, Millis, Reading, Run, Series, SeriesId};

/// Runs of readings with their series. A series may have several runs, and go on in the next chunk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chunk {
    /// One for each run.
    pub series: Vec<Series>,
    pub columns: Columns,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn runs(&self) -> impl Iterator<Item = (&Series, Run<'_>)> {
        self.series.iter().zip(self.columns.runs())
    }

    /// Joins the run to the last one if that has the same series.
    pub fn push(&mut self, series: &Series, run: Run<'_>) {
        let series = self.enlist(series);
        self.columns.push(Run { series, ..run });
    }

    pub fn add(&mut self, series: &Series, reading: Reading) {
        let series = self.enlist(series);
        self.columns.add(reading);
        self.columns.end_run(series);
    }

    fn enlist(&mut self, series: &Series) -> SeriesId {
        if self.series.last() != Some(series) {
            self.series.push(series.clone());
        }
        SeriesId(self.series.len() as u32 - 1)
    }

    /// It must have no more readings than a block takes.
    pub fn pack(&self) -> Block {
        Block::of(&self.series.iter().collect::<Vec<_>>(), &self.columns)
    }

    pub fn unpack(block: &Block) -> Result<Chunk, BatchError> {
        let mut columns = Columns::default();
        Ok(Chunk { series: block.unpack(&mut columns)?, columns })
    }
}

/// Which readings are wanted. The default is all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub meter: Option<String>,
    pub channel: Option<String>,
    /// The series must have all of these.
    pub labels: Vec<(String, String)>,
    pub times: Range<Millis>,
}

impl Default for Selection {
    fn default() -> Self {
        Selection { meter: None, channel: None, labels: Vec::new(), times: Millis::MIN..Millis::MAX }
    }
}

impl Selection {
    pub fn takes(&self, series: &Series) -> bool {
        let is = |wanted: &Option<String>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
        is(&self.meter, &series.meter)
            && is(&self.channel, &series.channel)
            && self.labels.iter().all(|label| series.labels.contains(label))
    }
}
