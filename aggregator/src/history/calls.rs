//! What feeds and the trimming ask of a partition's history.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wattmesh_history::{Place, Round, Scan, Selection, Sorted};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Block, Millis};

use crate::hub::{Call, Hub};
use crate::partition::Partition;

/// Each call opens the files afresh, so it had better bring much.
const BLOCKS_PER_CALL: usize = 16;

/// Where the history ends and the log goes on.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Seam {
    pub round: Round,
    pub through: Cursor,
    /// The log lacks some of the history, or is long enough to be trimmed at any moment.
    pub is_trimmable: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ShowSeam;

impl Call for ShowSeam {
    const NAME: &'static str = "show-seam";
    type Reply = Seam;

    async fn serve(self, hub: &Arc<Hub>, partition: &Partition) -> Result<Seam> {
        let manifest = partition.keeper.as_ref().map(|keeper| keeper.history.manifest()).unwrap_or_default();
        let keep = hub.history.keep_log.0;
        let is_trimmable = partition.read(Cursor::default(), move |logs| {
            Ok(logs.ends().readings.offset > keep || logs.readings.start()?.offset > 0)
        });
        Ok(Seam {
            round: manifest.round,
            through: manifest.through,
            is_trimmable: is_trimmable.await? || manifest.predates_log,
        })
    }
}

/// Fetches the next of the readings that the history had at a round.
#[derive(Serialize, Deserialize)]
pub struct ReadHistory {
    pub as_of: Round,
    pub since: Millis,
    pub after: Option<Place>,
}

impl Call for ReadHistory {
    const NAME: &'static str = "read-history";
    /// Each with the place after it. There are none at the end.
    type Reply = Vec<(Block, Option<Place>)>;

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<Self::Reply> {
        let (ReadHistory { as_of, since, after }, history) = (self, partition.keeper()?.history.clone());
        let selection = Selection { times: since..Millis::MAX, ..Selection::default() };
        let mut scan = Scan::new(history, selection, as_of, Sorted::default()).after(after);
        let read = tokio::task::spawn_blocking(move || {
            let mut blocks = Vec::new();
            while blocks.len() < BLOCKS_PER_CALL
                && let Some(chunk) = scan.next_chunk()?
            {
                blocks.push((chunk.pack(), scan.place().cloned()));
            }
            Ok(blocks)
        });
        read.await?
    }
}

/// Lets the partition delete its log before a place.
#[derive(Serialize, Deserialize)]
pub struct Trim(pub Cursor);

impl Call for Trim {
    const NAME: &'static str = "trim";
    type Reply = ();

    async fn serve(self, hub: &Arc<Hub>, partition: &Partition) -> Result<()> {
        // A new owner may still be fetching it.
        partition.indexer().await?;
        let keep = hub.history.keep_log.0;
        partition.ask(move |writer| writer.store.trim(self.0, keep)).await
    }
}
