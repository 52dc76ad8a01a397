//! How a follower that starts in the past reads what the logs no longer have.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_history::Place;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Block, Millis};

use super::{Course, Follower};
use crate::history::calls::{ReadHistory, Seam, ShowSeam};
use crate::plans::source::Source;

#[derive(Default, Serialize, Deserialize)]
pub struct Past {
    stage: Stage,
    /// Empty while the logs had everything.
    seams: BTreeMap<u8, Seam>,
    /// How many readings have come from the history.
    pub read: u64,
    #[serde(skip)]
    fetched: VecDeque<(Block, Option<Place>)>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
enum Stage {
    Unasked,
    /// A partition's history, from a place on.
    Reading(u8, Option<Place>),
    #[default]
    Over,
}

impl Past {
    pub fn ahead() -> Past {
        Past { stage: Stage::Unasked, ..Past::default() }
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    /// Only a feed's first revision looks back.
    pub fn end(&mut self) {
        self.stage = Stage::Over;
    }

    /// Where the partition's log takes over from the history.
    pub fn seam(&self, partition: u8) -> Cursor {
        self.seams.get(&partition).map(|seam| seam.through).unwrap_or_default()
    }

    /// Leaves out what came from the history.
    pub fn clip(&self, mut stretches: Vec<(u8, Range<Cursor>)>) -> Vec<(u8, Range<Cursor>)> {
        stretches.retain_mut(|(partition, stretch)| {
            stretch.start = stretch.start.max(self.seam(*partition));
            !stretch.is_empty()
        });
        stretches
    }
}

impl Follower {
    /// Takes one block into the flow, or finds out where the next is.
    pub(super) fn read_past(&mut self, course: Course<'_>, source: &Source, now: Millis) -> Result<()> {
        let (terms, Follower { past, flow, .. }) = (course.terms(self.revision), self);
        let (Source { hub, runtime, .. }, layout) = (source, source.hub.layout);
        let Stage::Reading(partition, after) = &mut past.stage else {
            let seams = runtime.block_on(hub.call_each(layout.all(), ShowSeam))?;
            if seams.iter().any(|seam| seam.is_trimmable) {
                flow.pipeline.weather = runtime.block_on(hub.weather())?;
                past.seams = layout.all().zip(seams).collect();
                past.stage = Stage::Reading(*layout.with_readings().start(), None);
            } else {
                past.stage = Stage::Over;
            }
            return Ok(());
        };
        if past.fetched.is_empty() {
            let call =
                ReadHistory { as_of: past.seams[partition].round, since: flow.since, after: after.clone() };
            past.fetched = runtime.block_on(hub.call(*partition, call))?.into();
        }
        match past.fetched.pop_front() {
            Some((block, place)) => {
                past.read += flow.take_block(&block, terms)?;
                flow.end_delivery(terms, course.shed(Millis::MIN, now));
                *after = place;
            }
            None if *partition < layout.others => (*partition, *after) = (*partition + 1, None),
            None => past.stage = Stage::Over,
        }
        Ok(())
    }
}
