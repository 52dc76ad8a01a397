//! The byte stream. A task of its own takes completions and posts what is left over, and sleeps otherwise.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use rdma_sys::rdma_cm_event_type::*;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::AbortHandle;

use super::id::{Event, Id, off_device, poll_event, reach};
use super::queues::{Completion, Queues};
use crate::flow::Flow;

/// Dropping it closes the connection at once. A shutdown waits until the peer's device has every byte.
///
/// An idle channel sends nothing, so only a write finds out that the peer's machine has vanished.
pub struct Channel {
    state: Arc<Mutex<State>>,
    driver: AbortHandle,
}

struct State {
    queues: Queues,
    flow: Flow,
    failure: Option<io::Error>,
    reader: Option<Waker>,
    writer: Option<Waker>,
    driver: Option<Waker>,
}

impl Channel {
    /// An unspecified source leaves the device to the routing table. It has no time limit of its own.
    pub async fn connect(source: IpAddr, target: SocketAddr) -> io::Result<Channel> {
        let id = if source.is_unspecified() { Id::new()? } else { Id::bound(SocketAddr::new(source, 0))? };
        let mut id = id.watched()?;
        let resolved = async {
            id.get_ref().resolve_address(target)?;
            reach(&mut id, RDMA_CM_EVENT_ADDR_RESOLVED).await
        };
        resolved.await.map_err(|error| off_device(target.ip(), error))?;
        id.get_ref().limit_patience()?;
        id.get_ref().resolve_route()?;
        reach(&mut id, RDMA_CM_EVENT_ROUTE_RESOLVED).await?;
        Channel::establish(id, Id::connect).await
    }

    /// The receives are posted first, since the peer starts with a full window.
    pub(super) async fn establish(id: AsyncFd<Id>, start: fn(&Id) -> io::Result<()>) -> io::Result<Channel> {
        let (mut queues, mut flow) = (Queues::new(id)?, Flow::default());
        queues.post(flow.batch())?;
        start(queues.id.get_ref())?;
        reach(&mut queues.id, RDMA_CM_EVENT_ESTABLISHED).await?;
        let state = State { queues, flow, failure: None, reader: None, writer: None, driver: None };
        let state = Arc::new(Mutex::new(state));
        let driven = state.clone();
        let driver = tokio::spawn(poll_fn(move |cx| lock(&driven).drive(cx))).abort_handle();
        Ok(Channel { state, driver })
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("nothing panics under the lock")
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

fn wait<T>(waker: &mut Option<Waker>, cx: &Context<'_>) -> Poll<T> {
    *waker = Some(cx.waker().clone());
    Poll::Pending
}

impl State {
    fn drive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Completions are taken after the news of a hang-up, so what came before it can still be read.
        let (connected, flow) = (self.watch_connection(cx), &mut self.flow);
        let reaped = connected.and(self.queues.reap(cx, |completion| match completion {
            Completion::Received(message) => flow.received(message),
            Completion::Sent => {
                flow.sent();
                Ok(())
            }
        }));
        match reaped {
            Ok(()) => self.post(),
            Err(error) => self.fail(error),
        }
        if self.failure.is_some() {
            return Poll::Ready(());
        }
        if self.flow.readable().is_some() || self.flow.has_input_ended() {
            wake(&mut self.reader);
        }
        if !self.flow.room().is_empty() {
            wake(&mut self.writer);
        }
        wait(&mut self.driver, cx)
    }

    fn watch_connection(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while let Poll::Ready(event) = poll_event(&mut self.queues.id, cx)? {
            if let Event::Failure(error) = event {
                return Err(error);
            }
        }
        Ok(())
    }

    fn post(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.queues.post(self.flow.batch())
        {
            self.fail(error);
        }
    }

    fn fail(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
        self.queues.id.get_ref().disconnect();
        [&mut self.reader, &mut self.writer].into_iter().for_each(wake);
    }

    fn health(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }

    /// Copies as much as fits.
    fn stage(&mut self, mut bytes: &[u8]) -> usize {
        let offered = bytes.len();
        while !bytes.is_empty() && !self.flow.room().is_empty() {
            // SAFETY: the flow's room is in slots whose sends have completed.
            let room = unsafe { self.queues.memory.slice(self.flow.room()) };
            let (now, later) = bytes.split_at(bytes.len().min(room.len()));
            room[..now.len()].copy_from_slice(now);
            self.flow.wrote(now.len());
            bytes = later;
        }
        offered - bytes.len()
    }
}

impl AsyncRead for Channel {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = &mut *lock(&self.state);
        if state.flow.readable().is_none() && !state.flow.has_input_ended() {
            state.health()?;
            return wait(&mut state.reader, cx);
        }
        while let Some(range) = state.flow.readable().filter(|_| to.remaining() > 0) {
            let length = range.len().min(to.remaining());
            // SAFETY: its receive has completed, and the flow posts the slot again only once it is read.
            to.put_slice(&unsafe { state.queues.memory.slice(range) }[..length]);
            state.flow.read(length);
        }
        if state.flow.is_ripe() {
            state.post();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Channel {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *lock(&self.state);
        state.health()?;
        if !state.flow.is_open() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        if state.flow.room().is_empty() {
            return wait(&mut state.writer, cx);
        }
        let length = parts.iter().map(|part| state.stage(part)).sum();
        if state.flow.is_ripe() {
            state.post();
        } else {
            // It runs once the writer yields, so small writes share a message.
            wake(&mut state.driver);
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What has no credit yet follows by itself.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *lock(&self.state);
        state.post();
        Poll::Ready(state.health())
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *lock(&self.state);
        state.flow.finish();
        state.post();
        // A peer that has read all it wants may hang up before the end is acknowledged.
        let has_hung_up =
            state.failure.as_ref().is_some_and(|it| it.kind() == io::ErrorKind::ConnectionReset);
        if state.flow.is_delivered() || has_hung_up {
            return Poll::Ready(Ok(()));
        }
        state.health()?;
        wait(&mut state.writer, cx)
    }
}
