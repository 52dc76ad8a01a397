//! Readings as the history gives them out.

use anyhow::{Result, ensure};
use wattmesh_protocol::codec::MAX_READINGS;
use wattmesh_protocol::{BatchError, Block, Columns, Reading, Run, Series, SeriesId, to_bytes};

const FRAME_VERSION: u8 = 1;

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

    /// As many as it needs. Each is its length in four bytes, a version and a block.
    pub fn write_frames(&self, out: &mut Vec<u8>) {
        for piece in self.pieces() {
            let frame = to_bytes(&(FRAME_VERSION, piece.pack()));
            out.extend((frame.len() as u32).to_le_bytes());
            out.extend(frame);
        }
    }

    /// Each fits in a block.
    fn pieces(&self) -> Vec<Chunk> {
        let mut pieces = Vec::<Chunk>::new();
        for (series, run) in self.runs() {
            for start in (0..run.times.len()).step_by(MAX_READINGS) {
                let part = run.part(start..run.times.len().min(start + MAX_READINGS));
                if pieces.last().is_none_or(|last| last.len() + part.times.len() > MAX_READINGS) {
                    pieces.push(Chunk::default());
                }
                pieces.last_mut().into_iter().for_each(|last| last.push(series, part));
            }
        }
        pieces
    }

    /// `None` until the buffer has a whole one.
    pub fn take_frame(buffer: &mut Vec<u8>) -> Result<Option<Chunk>> {
        let Some((length, rest)) = buffer.split_first_chunk() else { return Ok(None) };
        let Some(frame) = rest.get(..u32::from_le_bytes(*length) as usize) else { return Ok(None) };
        ensure!(frame.first() == Some(&FRAME_VERSION), "the readings come from a newer release of wattmesh");
        let chunk = Chunk::unpack(&postcard::from_bytes(&frame[1..])?)?;
        buffer.drain(..length.len() + frame.len());
        Ok(Some(chunk))
    }

    pub fn unpack(block: &Block) -> Result<Chunk, BatchError> {
        let mut columns = Columns::default();
        Ok(Chunk { series: block.unpack(&mut columns)?, columns })
    }
}
