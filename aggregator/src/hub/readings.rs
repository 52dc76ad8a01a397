//! Stored readings, from whichever partitions have them.

use std::sync::Arc;

use anyhow::Result;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use wattmesh_history::{Chunk, Selection};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Block, Key, Run};

use super::calls::Prepare;
use super::{Call, Hub};
use crate::partition::Partition;
use crate::partition::record::{Item, Record};

impl Hub {
    /// Each series comes in order of time. It fails at once if a partition is unavailable.
    pub async fn readings(
        self: &Arc<Hub>,
        selection: Selection,
    ) -> Result<BoxStream<'static, Result<Chunk>>> {
        let only = selection.meter.as_deref().map(|meter| self.layout.of_key(Key::of(meter)));
        let (partitions, hub) = (only.map_or(self.layout.with_readings(), |only| only..=only), self.clone());
        self.call_each(partitions.clone(), Prepare).await?;
        let chunks = stream::iter(partitions).then(move |partition| {
            let (hub, selection) = (hub.clone(), selection.clone());
            async move {
                let blocks = hub.call(partition, Select(selection)).await?;
                anyhow::Ok(stream::iter(blocks).map(|block| Ok(Chunk::unpack(&block)?)))
            }
        });
        Ok(chunks.try_flatten().boxed())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Select(Selection);

impl Call for Select {
    const NAME: &'static str = "select";
    type Reply = Vec<Block>;

    async fn serve(self, _: &Arc<Hub>, partition: &Partition) -> Result<Vec<Block>> {
        let read = partition.read(Cursor::default(), move |mut logs| {
            let (end, mut blocks) = (logs.ends().readings, Vec::new());
            while let Some(entry) = logs.readings.next::<Item<Record, ()>>(end)? {
                let Some(Item::Batch(record)) = logs.damage.screen(entry) else { continue };
                let (mut all, mut chunk) = (Chunk::unpack(&record.batch.block)?, Chunk::default());
                all.series.iter_mut().for_each(|series| record.rename(&mut series.meter));
                for (series, run) in all.runs().filter(|(series, _)| self.0.takes(series)) {
                    for at in (0..run.times.len()).filter(|&at| self.0.times.contains(&run.times[at])) {
                        chunk.push(series, Run::part(run, at..at + 1));
                    }
                }
                blocks.extend((!chunk.is_empty()).then(|| chunk.pack()));
            }
            Ok(blocks)
        });
        read.await
    }
}
