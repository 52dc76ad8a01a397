//! Streams a long answer from a blocking thread, at the pace of the client.

use anyhow::{Result, anyhow, ensure};
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::Failure;

const CHUNK: usize = 128 << 10;
/// Further queries wait their turn.
static QUERIES: Semaphore = Semaphore::const_new(32);

pub struct Out {
    pub buffer: Vec<u8>,
    chunks: mpsc::Sender<Result<Vec<u8>>>,
}

impl Out {
    /// An error means that the client has gone.
    pub fn send_if_full(&mut self) -> Result<()> {
        ensure!(!self.chunks.is_closed(), "the client has gone");
        if self.buffer.len() >= CHUNK { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let chunk = std::mem::replace(&mut self.buffer, Vec::with_capacity(2 * CHUNK));
        self.chunks.blocking_send(Ok(chunk)).or(Err(anyhow!("the client has gone")))
    }
}

/// If `write` fails the response is cut off, so that no client can take part of an answer for all of it.
pub async fn stream(
    content_type: &'static str,
    write: impl FnOnce(&mut Out) -> Result<()> + Send + 'static,
) -> Result<Response, Failure> {
    let turn = QUERIES.acquire().await?;
    let (chunks, body) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut out = Out { buffer: Vec::new(), chunks };
        if let Err(error) = write(&mut out).and_then(|()| out.send())
            && !out.chunks.is_closed()
        {
            log::error!("a query failed: {error:#}");
            let _ = out.chunks.blocking_send(Err(error));
        }
        drop(turn);
    });
    Ok(([(header::CONTENT_TYPE, content_type)], Body::from_stream(ReceiverStream::new(body))).into_response())
}
