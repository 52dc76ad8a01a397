//! Long answers, streamed from a blocking thread at the pace of the client.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::body::Body;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::json::AlertJson;

use crate::api::AlertsFilter;
use crate::partition::Partition;
use crate::partition::alert_index::AlertIndex;

const CHUNK: usize = 128 << 10;
/// Further queries wait their turn.
static QUERIES: Semaphore = Semaphore::const_new(32);

/// A request that a partition's owner answers with text.
pub trait Query: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;

    fn write(&self, index: &AlertIndex, out: &mut Out) -> Result<()>;
}

pub struct Out {
    buffer: Vec<u8>,
    chunks: mpsc::Sender<Result<Vec<u8>>>,
}

impl Out {
    /// An error means that the client has gone.
    fn send_if_full(&mut self) -> Result<()> {
        ensure!(!self.chunks.is_closed(), "the client has gone");
        if self.buffer.len() >= CHUNK { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let chunk = std::mem::replace(&mut self.buffer, Vec::with_capacity(2 * CHUNK));
        self.chunks.blocking_send(Ok(chunk)).or(Err(anyhow!("the client has gone")))
    }
}

/// If the query fails the body is cut off, so that no client can take part of an answer for all of it.
pub async fn answer(query: impl Query, partition: Arc<Partition>) -> Result<Body> {
    let (turn, index) = (QUERIES.acquire().await?, partition.index().await?);
    let (chunks, body) = mpsc::channel(4);
    let mut out = Out { buffer: Vec::new(), chunks: chunks.clone() };
    let write = move |_| query.write(&index, &mut out).and_then(|()| out.send());
    tokio::spawn(async move {
        if let Err(error) = partition.read(Cursor::default(), write).await
            && !chunks.is_closed()
        {
            log::error!("a query failed: {error:#}");
            _ = chunks.send(Err(error)).await;
        }
        drop(turn);
    });
    Ok(Body::from_stream(ReceiverStream::new(body)))
}

impl Query for AlertsFilter {
    const NAME: &'static str = "alerts";

    fn write(&self, index: &AlertIndex, out: &mut Out) -> Result<()> {
        for alert in index.started(self.times()) {
            let alert = alert?;
            if self.matches(&alert) {
                serde_json::to_writer(&mut out.buffer, &AlertJson::from(alert))?;
                out.buffer.push(b'\n');
            }
            out.send_if_full()?;
        }
        Ok(())
    }
}
