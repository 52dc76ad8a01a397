//! Leaves out a catalog that the session has just carried; it can outweigh a minute of readings.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::frame::FrameError;
use crate::{Batch, Key};

/// A larger one is sent each time, so that no session holds much.
const LARGEST: usize = 64 << 10;

/// One end's memory of each key's last catalog. Both ends must see a session's frames in order.
#[derive(Clone, Debug, Default)]
pub struct Catalogs(BTreeMap<Key, Bytes>);

impl Catalogs {
    pub fn shorten(&mut self, batch: &mut Batch) {
        let catalog = &mut batch.block.catalog;
        if self.remember(batch.key, catalog).as_ref() == Some(catalog) {
            catalog.clear();
        }
    }

    pub fn restore(&mut self, batch: &mut Batch) -> Result<(), FrameError> {
        let catalog = &mut batch.block.catalog;
        if catalog.is_empty() {
            *catalog = self.0.get(&batch.key).ok_or(FrameError::Malformed)?.clone();
        } else {
            self.remember(batch.key, catalog);
        }
        Ok(())
    }

    /// Returns the one before.
    fn remember(&mut self, key: Key, catalog: &Bytes) -> Option<Bytes> {
        if catalog.len() <= LARGEST { self.0.insert(key, catalog.clone()) } else { self.0.remove(&key) }
    }
}
