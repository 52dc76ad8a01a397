//! A file of readings, in any format that wattmesh reads.

use std::path::Path;

use wattmesh_formats::{Error, Hints, Reader, Sink, Untimed, meter_name};

use crate::Export;

pub enum Recording {
    Text(Box<Reader>),
    Export(Box<Export>),
}

impl Recording {
    /// Readings that name no meter get that of `name`, or else of the path. `-` is standard input.
    pub fn open(
        path: &Path,
        name: Option<&str>,
        hints: &Hints,
        untimed: Untimed,
    ) -> Result<Recording, Error> {
        if Export::is_at(path) {
            return Ok(Recording::Export(Box::new(Export::open(path)?)));
        }
        let mut reader = match name {
            Some(name) => Reader::open_as(path, &meter_name(Path::new(name)), hints)?,
            None => Reader::open(path, hints)?,
        };
        reader.set_untimed(untimed);
        Ok(Recording::Text(Box::new(reader)))
    }

    /// Does a little of the work, which may give no reading, and says whether there may be more.
    pub fn step(&mut self, sink: &mut Sink<'_>) -> Result<bool, Error> {
        match self {
            Recording::Text(reader) => reader.step(sink),
            Recording::Export(export) => export.step(sink),
        }
    }

    /// The bytes dealt with so far.
    pub fn progress(&self) -> u64 {
        match self {
            Recording::Text(reader) => reader.progress(),
            Recording::Export(export) => export.progress(),
        }
    }

    /// How it was understood, in one line. Ask once it has given readings.
    pub fn description(&self) -> String {
        match self {
            Recording::Text(reader) => reader.description(),
            Recording::Export(_) => Export::DESCRIPTION.into(),
        }
    }
}
