//! The first JSON line with each set of keys. Its values bear on the layout, so it must outlast a restart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Hints;
use crate::cells::Splitter;
use crate::error::Fault;
use crate::json::{self, Keys};
use crate::layout::Layout;
use crate::lines::Line;
use crate::time::not_a_time;
use crate::timing::Timing;

/// An agent saves them with every batch. Keys that come later are laid out anew after each start.
const MAX_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FirstObjects(BTreeMap<u64, Vec<u8>>);

impl FirstObjects {
    /// The layout of lines that have this one's keys.
    #[cold]
    pub fn layout(&mut self, line: Line<'_>, keys: &Keys, hints: &Hints) -> Result<Layout, Fault> {
        let (shape, mut splitter) = (xxh3_64(&keys.paths), Splitter::default());
        let first = self.0.get(&shape).map_or(line, |first| Line::new(first));
        let sample = json::split(first, &mut splitter, &mut Keys::default())?;
        // Another line may well have the key that this one lacks.
        let layout =
            Layout::new(Some(keys.names()), sample, hints).map_err(|fault| Fault::Bad(fault.into_cause()))?;
        // No spreadsheet writes JSON, and one such line must not decide how all later times are read.
        if matches!(layout.timing.as_deref(), Some(Timing::DayNumbers)) {
            return Err(not_a_time(sample.get(layout.time)));
        }
        if self.0.values().map(Vec::len).sum::<usize>() + line.bytes().len() <= MAX_BYTES {
            self.0.entry(shape).or_insert_with(|| line.bytes().into());
        }
        Ok(layout)
    }
}
