//! Reads several files as one stream, taking the earliest of their next readings each time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use wattmesh_protocol::{Catalog, Millis, Reading, Rows, SeriesId};

use crate::detect::sources::Source;
use crate::input::{Tour, Visit};

/// Each is open, and has a buffer.
pub const MAX_FILES: usize = 500;
/// Readings read ahead in each file. Few, so that a slow replay's progress shows.
const AHEAD: usize = 256;

struct Cursor<'a> {
    /// `None` once the file is read to its end.
    visit: Option<Visit<'a>>,
    rows: Rows,
    next: usize,
}

impl Cursor<'_> {
    fn next_time(&mut self, catalog: &mut Catalog, tour: &mut Tour) -> Option<Millis> {
        while self.next == self.rows.len() {
            self.visit = tour.step(self.visit.take()?, catalog, &mut self.rows, AHEAD);
            self.next = 0;
        }
        Some(self.rows.times[self.next])
    }

    fn pop(&mut self) -> (SeriesId, Reading) {
        let (Rows { series, times, values, flags }, at) = (&self.rows, self.next);
        self.next += 1;
        (series[at], Reading { time: times[at], value: values[at], flags: flags[at], weight: 1.0 })
    }
}

/// Each file's readings stay in their order.
pub fn read(
    sources: &[Source],
    catalog: &mut Catalog,
    tour: &mut Tour,
    mut take: impl FnMut(&Catalog, SeriesId, Reading) -> Result<()>,
) -> Result<()> {
    let (mut cursors, mut waiting) = (Vec::new(), BinaryHeap::new());
    for (place, source) in sources.iter().enumerate() {
        let visit = tour.open(&source.path, &source.hints);
        let cursor = cursors.push_mut(Cursor { visit, rows: Rows::default(), next: 0 });
        waiting.extend(cursor.next_time(catalog, tour).map(|time| Reverse((time, place))));
    }
    while let Some(Reverse((_, place))) = waiting.pop() {
        let cursor = &mut cursors[place];
        let until = waiting.peek().map_or(Millis::MAX, |Reverse((time, _))| *time);
        while let Some(time) = cursor.next_time(catalog, tour) {
            if time > until {
                waiting.push(Reverse((time, place)));
                break;
            }
            let (series, reading) = cursor.pop();
            take(catalog, series, reading)?;
        }
    }
    Ok(())
}
