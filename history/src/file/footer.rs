//! What a file's footer says of its row groups.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};
use wattmesh_node::disk::Cursor;

use super::group::{Corner, Group};
use super::{Column, GROUP_ROWS, SCHEMA};
use crate::sheet::Round;

const KEY: &str = "wattmesh";
const VERSION: u8 = 1;

pub struct Footer {
    pub groups: Vec<Group>,
    pub origin: Option<Origin>,
}

/// What a file of the history says of itself, so that a lost manifest can be made again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub rounds: RangeInclusive<Round>,
    /// How much of the log was in the history once this file was.
    pub through: Cursor,
}

/// Our own entry in the footer, as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    version: u8,
    /// The CRC-32 of each row group.
    checksums: Vec<u32>,
    origin: Option<Origin>,
}

impl Note {
    pub fn new(checksums: Vec<u32>, origin: Option<Origin>) -> Note {
        Note { version: VERSION, checksums, origin }
    }

    pub fn encode(&self) -> Result<KeyValue> {
        Ok(KeyValue::new(KEY.into(), serde_json::to_string(self)?))
    }
}

impl Footer {
    /// Its length, and Parquet's magic number.
    pub const TRAILER: u64 = 8;

    /// From the bytes that follow the last row group.
    pub fn decode(bytes: &[u8]) -> Result<Footer> {
        Footer::of(&ParquetMetaDataReader::decode_metadata(bytes)?)
    }

    pub fn of(metadata: &ParquetMetaData) -> Result<Footer> {
        let entry =
            metadata.file_metadata().key_value_metadata().into_iter().flatten().find(|one| one.key == KEY);
        let Some(note) = entry.and_then(|entry| entry.value.as_ref()) else {
            bail!("this Parquet file is not one that wattmesh wrote; save it as CSV")
        };
        let Note { version, checksums, origin } = serde_json::from_str(note)?;
        ensure!(version <= VERSION, "it was written by a newer release of wattmesh");
        ensure!(checksums.len() == metadata.num_row_groups(), "its footer is damaged");
        let groups =
            metadata.row_groups().iter().zip(checksums).map(|(found, checksum)| group(found, checksum));
        Ok(Footer { groups: groups.collect::<Option<_>>().context("its footer is damaged")?, origin })
    }
}

fn group(metadata: &RowGroupMetaData, checksum: u32) -> Option<Group> {
    let columns = Some(metadata.columns()).filter(|columns| columns.len() == SCHEMA.num_columns())?;
    let statistics = |column: Column| columns[column as usize].statistics();
    let Statistics::Int64(times) = statistics(Column::Time)? else { return None };
    let corner = |name: fn(&Statistics) -> Option<&[u8]>, time: Option<&i64>| {
        let name = |column| Some(str::from_utf8(name(statistics(column)?)?).ok()?.into());
        Some(Corner {
            names: [name(Column::Meter)?, name(Column::Channel)?, name(Column::Unit)?],
            time: *time?,
        })
    };
    Some(Group {
        start: columns[0].dictionary_page_offset()?.try_into().ok()?,
        sizes: columns
            .iter()
            .map(|column| column.compressed_size().try_into().ok())
            .collect::<Option<_>>()?,
        checksum,
        rows: metadata.num_rows().try_into().ok().filter(|rows| (1..=4 * GROUP_ROWS).contains(rows))?,
        low: corner(Statistics::min_bytes_opt, times.min_opt())?,
        high: corner(Statistics::max_bytes_opt, times.max_opt())?,
    })
}
