//! A Parquet file that wattmesh wrote.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use wattmesh_formats::{Error, Sink};
use wattmesh_history::Chunk;
use wattmesh_history::file::Reader;
use wattmesh_protocol::{Run, Series};

pub struct Export {
    reader: Reader,
    chunk: Chunk,
    /// The next reading: its run in the chunk, and its place in that.
    run: usize,
    at: usize,
    damage: Option<Error>,
}

fn unreadable(cause: impl Into<anyhow::Error>) -> Error {
    Error::Unreadable(format!("{:#}", cause.into()))
}

impl Export {
    pub const DESCRIPTION: &str = "Parquet, as wattmesh writes it";

    /// It takes nothing from a pipe.
    pub fn is_at(path: &Path) -> bool {
        let mut start = [0; Reader::MAGIC.len()];
        path.is_file()
            && File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok()
            && start == Reader::MAGIC
    }

    pub fn open(path: &Path) -> Result<Export, Error> {
        let reader = Reader::new(File::open(path)?).map_err(unreadable)?;
        Ok(Export { reader, chunk: Chunk::default(), run: 0, at: 0, damage: None })
    }

    /// At `most` so many readings of one series. Damage costs only what it hit, and is told at the end.
    pub fn next(&mut self, most: usize) -> Result<Option<(&Series, Run<'_>)>, Error> {
        while self.run == self.chunk.series.len() {
            match self.reader.next() {
                Some(Ok(chunk)) => (self.chunk, self.run) = (chunk, 0),
                Some(Err(cause)) => _ = self.damage.get_or_insert(unreadable(cause)),
                None => return self.damage.take().map_or(Ok(None), Err),
            }
        }
        let (series, run) = (&self.chunk.series[self.run], self.chunk.columns.run(self.run));
        let part = self.at..self.at + most.clamp(1, run.times.len() - self.at);
        (self.run, self.at) =
            if part.end == run.times.len() { (self.run + 1, 0) } else { (self.run, part.end) };
        Ok(Some((series, run.part(part))))
    }

    /// Rows have no weights.
    pub(crate) fn step(&mut self, sink: &mut Sink<'_>) -> Result<bool, Error> {
        let Some((series, run)) = self.next(sink.limit.saturating_sub(sink.rows.len()))? else {
            return Ok(false);
        };
        let id = sink.catalog.intern(series.clone()).map_err(unreadable)?;
        run.iter().for_each(|(time, value, flags)| sink.rows.push(id, time, value, flags));
        Ok(true)
    }

    pub fn progress(&self) -> u64 {
        self.reader.progress
    }
}
