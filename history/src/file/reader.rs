//! Reads a file on this machine from start to end.

use std::fs::File;
use std::vec;

use anyhow::{Context, Result, ensure};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::ChunkReader;

use super::{Footer, Group, Want};
use crate::Chunk;

/// It gives one chunk for each row group, which may be too large for one block. It can go on after an error.
pub struct Reader {
    file: File,
    groups: vec::IntoIter<Group>,
    /// How many of the file's bytes it is past.
    pub progress: u64,
}

impl Reader {
    /// What every Parquet file starts with.
    pub const MAGIC: &[u8] = b"PAR1";

    /// The file must be an export, or one of the history's own.
    pub fn new(file: File) -> Result<Reader> {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&file);
        let Footer { groups, .. } =
            Footer::of(&metadata.context("this Parquet file is damaged or cut short")?)?;
        let size = file.metadata()?.len();
        ensure!(groups.iter().all(|group| group.bytes().end <= size), "its footer is damaged");
        Ok(Reader { file, groups: groups.into_iter(), progress: 0 })
    }

    fn read(&mut self, group: &Group) -> Result<Chunk> {
        let range = group.bytes();
        self.progress = range.end;
        let bytes = self.file.get_bytes(range.start, (range.end - range.start) as usize)?;
        Ok(group.read(bytes, &Want::default())?.chunk)
    }
}

impl Iterator for Reader {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let group = self.groups.next()?;
        Some(self.read(&group).with_context(|| format!("{} readings are damaged", group.rows)))
    }
}
