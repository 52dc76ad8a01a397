//! Stored alerts as JSON lines, streamed from a blocking thread at the pace of the client.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::body::Body;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::json::AlertJson;
use wattmesh_protocol::to_bytes;

use super::{Hub, Unavailable};
use crate::api::AlertsFilter;
use crate::layout::HOME;
use crate::partition::Partition;
use crate::partition::alert_index::AlertIndex;

/// The name of the call between nodes.
pub const ALERTS: &str = "alerts";
const CHUNK: usize = 128 << 10;
const GONE: &str = "the client has gone";
/// Further queries wait their turn.
static QUERIES: Semaphore = Semaphore::const_new(32);

impl Hub {
    pub async fn alerts(&self, filter: AlertsFilter) -> Result<Body, Unavailable> {
        let body = match self.local(HOME) {
            Some(home) => answer(filter, home).await,
            None => self.send(HOME, ALERTS, to_bytes(&filter)).await,
        };
        body.map_err(Unavailable::of(HOME))
    }
}

/// If the query fails the body is cut off, so that no client can take part of an answer for all of it.
pub async fn answer(filter: AlertsFilter, home: Arc<Partition>) -> Result<Body> {
    let (turn, index) = (QUERIES.acquire().await?, home.index().await?);
    let (chunks, body) = mpsc::channel(4);
    tokio::spawn(async move {
        let out = chunks.clone();
        if let Err(error) = home.read(Cursor::default(), move |_| write(&filter, &index, &out)).await
            && !chunks.is_closed()
        {
            log::error!("a query failed: {error:#}");
            _ = chunks.send(Err(error)).await;
        }
        drop(turn);
    });
    Ok(Body::from_stream(ReceiverStream::new(body)))
}

fn write(filter: &AlertsFilter, index: &AlertIndex, out: &mpsc::Sender<Result<Vec<u8>>>) -> Result<()> {
    let (send, mut chunk) = (|chunk| out.blocking_send(Ok(chunk)).or(Err(anyhow!(GONE))), Vec::new());
    for alert in index.started(filter.times()) {
        let alert = alert?;
        if filter.matches(&alert) {
            serde_json::to_writer(&mut chunk, &AlertJson::from(alert))?;
            chunk.push(b'\n');
        }
        ensure!(!out.is_closed(), GONE);
        if chunk.len() >= CHUNK {
            send(std::mem::take(&mut chunk))?;
        }
    }
    send(chunk)
}
