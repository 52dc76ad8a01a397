//! What makes a partition's commands durable and puts them in order: its own disk, or Kafka in a cluster.

use std::path::Path;

use anyhow::Result;
use wattmesh_node::disk::{self, Cursor};
use wattmesh_node::metrics::Metrics;

use super::command::Command;
use super::control::Control;
use super::store::Store;

const CONTROL_VERSION: u8 = 1;
const CONTROL_SEGMENT_BYTES: u64 = 16 << 20;

/// The writer calls `append`, applies the commands, and calls `secure` before anyone hears of them.
/// An error from `append` means "try again later". Any other ends the process.
pub trait Log: Send {
    /// Makes these the next commands. What the log had gained unknown to the store goes to `missed` first.
    fn append(&mut self, commands: &[Command], missed: &mut dyn FnMut(Vec<Command>)) -> Result<()>;

    fn secure(&mut self, store: &mut Store) -> Result<()>;

    /// Takes one if it is due, or if it is the last.
    fn checkpoint(&mut self, store: &mut Store, is_last: bool) -> Result<()>;
}

/// On a single node the store's own files are the log, with the decisions in a log of their own.
pub struct Embedded(disk::Log);

impl Embedded {
    pub fn open(folder: &Path, metrics: &Metrics) -> Result<(Embedded, Control)> {
        let log = disk::Log::open(folder, CONTROL_VERSION, CONTROL_SEGMENT_BYTES, Cursor::default())?;
        let (mut reader, damaged) = (log.reader(log.start()), metrics.dropped("decisions", "damaged"));
        let mut control = Control::default();
        while let Some(entry) = reader.next(log.end())? {
            match entry.record {
                Some(decision) => control.restore(decision),
                None => _ = damaged.inc_by(entry.lost_items()),
            }
        }
        Ok((Embedded(log), control))
    }
}

impl Log for Embedded {
    fn append(&mut self, _: &[Command], _: &mut dyn FnMut(Vec<Command>)) -> Result<()> {
        Ok(())
    }

    fn secure(&mut self, store: &mut Store) -> Result<()> {
        for decision in store.decisions.drain(..) {
            self.0.append(&decision, 1)?;
        }
        self.0.sync()?;
        store.sync()
    }

    fn checkpoint(&mut self, store: &mut Store, is_last: bool) -> Result<()> {
        if is_last || store.is_checkpoint_due() { store.checkpoint().map(drop) } else { Ok(()) }
    }
}
