//! The partitions' logs as a feed reads them, a stretch at a time from whichever node has them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::runtime::Handle;
use wattmesh_node::disk::Cursor;

use super::book::FeedId;
use crate::hub::calls::{ReadItems, ReadPages, Stretch};
use crate::hub::{Hub, Unavailable};
use crate::layout::HOME;
use crate::partition::journal::Page;
use crate::partition::record::Item;

/// Its methods block, so it is for a feed's own thread.
pub struct Source {
    pub hub: Arc<Hub>,
    pub feed: FeedId,
    pub runtime: Handle,
    items: BTreeMap<u8, Ahead<Item>>,
    pages: Ahead<Page>,
}

/// Records that are fetched and not yet read.
struct Ahead<T> {
    start: Cursor,
    records: VecDeque<(Option<T>, Cursor)>,
}

impl<T> Default for Ahead<T> {
    fn default() -> Self {
        Ahead { start: Cursor::default(), records: VecDeque::new() }
    }
}

impl<T> Ahead<T> {
    fn next(
        &mut self,
        at: &mut Cursor,
        fetch: impl FnOnce(Cursor) -> Result<Stretch<T>, Unavailable>,
    ) -> Result<Option<T>, Unavailable> {
        // Sites may have read the first of them.
        while self.start < *at
            && let Some((_, end)) = self.records.pop_front()
        {
            self.start = end;
        }
        if self.records.is_empty() || self.start != *at {
            self.records = fetch(*at)?.into();
        }
        let (record, end) = self.records.pop_front().unwrap_or((None, *at));
        (self.start, *at) = (end, end);
        Ok(record)
    }
}

impl Source {
    pub fn new(hub: Arc<Hub>, feed: FeedId) -> Source {
        Source { hub, feed, runtime: Handle::current(), items: BTreeMap::new(), pages: Ahead::default() }
    }

    /// The record at a place before the log's end, which it moves on. `None` for a damaged stretch.
    pub fn item(&mut self, partition: u8, at: &mut Cursor) -> Result<Option<Item>, Unavailable> {
        let Source { hub, runtime, items, .. } = self;
        items
            .entry(partition)
            .or_default()
            .next(at, |from| runtime.block_on(hub.call(partition, ReadItems(from))))
    }

    /// Takes back the last record that [`item`](Self::item) gave, which starts here.
    pub fn put_back(&mut self, partition: u8, item: Option<Item>, start: Cursor) {
        let ahead = self.items.entry(partition).or_default();
        ahead.records.push_front((item, std::mem::replace(&mut ahead.start, start)));
    }

    /// Like `item`, for the history of alerts.
    pub fn page(&mut self, at: &mut Cursor) -> Result<Option<Page>, Unavailable> {
        let Source { hub, runtime, pages, .. } = self;
        pages.next(at, |from| runtime.block_on(hub.call(HOME, ReadPages(from))))
    }
}
