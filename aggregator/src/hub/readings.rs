//! Stored readings, from whichever partitions have them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use wattmesh_history::{Chunk, Selection};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Key, to_bytes};

use super::calls::Prepare;
use super::{Hub, Unavailable};
use crate::partition::Partition;

/// The name of the call between nodes.
pub const READINGS: &str = "readings";

/// A scan holds part of each file of a year. That is tens of megabytes, unless it is for one meter.
static BROAD_SCANS: Semaphore = Semaphore::const_new(8);
static METER_SCANS: Semaphore = Semaphore::const_new(64);
const TURN_WITHIN: Duration = Duration::from_secs(30);

pub type Chunks = BoxStream<'static, Result<Chunk>>;

impl Hub {
    /// By partition, then by year, series and time. It fails at once if a partition is unavailable.
    pub async fn readings(self: &Arc<Hub>, selection: Selection) -> Result<Chunks> {
        let only = selection.meter.as_deref().map(|meter| self.layout.of_key(Key::of(meter)));
        let (partitions, hub) = (only.map_or(self.layout.with_readings(), |only| only..=only), self.clone());
        if !self.layout.is_single() {
            self.call_each(partitions.clone(), Prepare).await?;
        }
        let chunks = stream::iter(partitions).then(move |partition| {
            let (hub, selection) = (hub.clone(), selection.clone());
            async move {
                let chunks = match hub.local(partition) {
                    Some(local) => scan(&local, selection).await,
                    None => hub.send(partition, READINGS, to_bytes(&selection)).await.map(decode),
                };
                anyhow::Ok(chunks.map_err(Unavailable::of(partition))?)
            }
        });
        // So that the first failure is a refusal, and not an answer that is cut off.
        let mut chunks = chunks.boxed();
        let first = chunks.try_next().await?;
        Ok(stream::iter(first.map(Ok)).chain(chunks).try_flatten().boxed())
    }
}

/// It stays one chunk ahead, and holds no thread while its reader is slow.
pub async fn scan(partition: &Partition, selection: Selection) -> Result<Chunks> {
    let turn = if selection.meter.is_some() { &METER_SCANS } else { &BROAD_SCANS }.acquire();
    let turn = timeout(TURN_WITHIN, turn).await.ok().context("too many queries are running")??;
    let keeper = partition.keeper()?;
    let mut scan = partition.read(Cursor::default(), move |_| keeper.scan(selection)).await?;
    let (sender, chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Ok(room) = sender.reserve().await {
            match spawn_blocking(move || Ok((scan.next_chunk()?, scan)))
                .await
                .unwrap_or_else(|error| Err(error.into()))
            {
                Ok((Some(chunk), rest)) => {
                    room.send(Ok(chunk));
                    scan = rest;
                }
                Ok((None, _)) => break,
                Err(error) => {
                    log::error!("a query failed: {error:#}");
                    room.send(Err(error));
                    break;
                }
            }
        }
        drop(turn);
    });
    Ok(ReceiverStream::new(chunks).boxed())
}

/// Turns each chunk into bytes, off the thread that serves the links. `write` is called last with none.
/// After an error the body is cut off, so that no client can take part of an answer for all of it.
pub fn encode(chunks: Chunks, write: impl FnMut(Option<Chunk>) -> Vec<u8> + Send + 'static) -> Body {
    Body::from_stream(stream::try_unfold(Some((chunks, write)), async |state| {
        let Some((mut chunks, mut write)) = state else { return anyhow::Ok(None) };
        let chunk = chunks.try_next().await?;
        let goes_on = chunk.is_some();
        let (bytes, write) = spawn_blocking(move || (write(chunk), write)).await?;
        Ok(Some((Bytes::from(bytes), goes_on.then_some((chunks, write)))))
    }))
}

/// As another node takes them.
#[cfg(feature = "kafka")]
pub fn frames(chunks: Chunks) -> Body {
    encode(chunks, |chunk| {
        let mut out = Vec::new();
        chunk.unwrap_or_default().write_frames(&mut out);
        out
    })
}

fn decode(body: Body) -> Chunks {
    let chunks = stream::try_unfold((body.into_data_stream(), Vec::new()), async |(mut body, mut buffer)| {
        loop {
            if let Some(chunk) = Chunk::take_frame(&mut buffer)? {
                return Ok(Some((chunk, (body, buffer))));
            }
            match body.try_next().await.context("another node's answer was cut off")? {
                Some(bytes) => buffer.extend_from_slice(&bytes),
                None => break,
            }
        }
        ensure!(buffer.is_empty(), "another node's answer was cut off");
        Ok(None)
    });
    chunks.boxed()
}
