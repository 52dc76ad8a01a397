//! Reads the part of a log that the history does not have yet.

use std::ops::Range;

use anyhow::Result;
use wattmesh_history::{Selection, Sorted, Tail};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Columns, Key};

use crate::partition::bulletin::Logs;
use crate::partition::record::{Item, Record};

/// As much as is sorted in memory at once.
const MAX_READINGS: u64 = 1 << 22;
const MAX_BYTES: u64 = 64 << 20;

pub fn is_full(stretch: &Range<Cursor>) -> bool {
    let Range { start, end } = stretch;
    end.items.saturating_sub(start.items) >= MAX_READINGS
        || end.offset.saturating_sub(start.offset) >= MAX_BYTES
}

/// The wanted readings, and how far it got before it had enough. What is damaged is added to `gaps`.
pub fn read(
    logs: &Logs,
    mut tail: Tail,
    stretch: Range<Cursor>,
    wanted: &Selection,
    is_enough: impl Fn(&Range<Cursor>) -> bool,
    gaps: &mut Vec<Range<Cursor>>,
) -> Result<(Sorted, Cursor)> {
    let (mut reader, key) = (logs.readings.clone(), wanted.meter.as_deref().map(Key::of));
    let mut columns = Columns::default();
    reader.seek(stretch.start);
    while !is_enough(&(stretch.start..reader.position()))
        && let Some(entry) = reader.next::<Item<Record, ()>>(stretch.end)?
    {
        gaps.extend((entry.lost_items() > 0).then_some(entry.start..entry.end));
        let Some(Item::Batch(record)) = logs.damage.screen(entry) else { continue };
        if key.is_none_or(|key| key == record.summary.key) && record.summary.overlaps(&wanted.times) {
            for (mut series, run) in record.batch.block.unpack(&mut columns)?.into_iter().zip(columns.runs())
            {
                record.rename(&mut series.meter);
                tail.add(series, run, wanted);
            }
        }
    }
    Ok((tail.sort(), reader.position()))
}
