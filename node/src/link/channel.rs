//! Frames over one QUIC stream.

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use futures_util::{Stream, stream};
use quinn::{Connection, RecvStream, SendStream};
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::metrics::Counter;

pub struct Channel {
    pub outlet: Outlet,
    pub inlet: Inlet,
}

pub struct Outlet {
    stream: SendStream,
    /// Counts the bytes of its frames.
    pub sent: Counter,
}

pub struct Inlet {
    stream: RecvStream,
    buffer: BytesMut,
    /// How much of an unfinished frame it will hold.
    pub limit: usize,
    /// The size of the frame that was last received.
    pub last_size: usize,
}

impl Channel {
    /// The peer learns of the channel from its first frame.
    pub async fn open(connection: &Connection, first: &Frame) -> Result<Channel> {
        let mut channel = Channel::new(connection.open_bi().await?);
        channel.outlet.send(first).await?;
        Ok(channel)
    }

    pub async fn accept(connection: &Connection) -> Result<Channel> {
        Ok(Channel::new(connection.accept_bi().await?))
    }

    /// The channels that the peer opens, until the connection ends.
    pub fn incoming(connection: Connection) -> impl Stream<Item = Channel> {
        stream::unfold(connection, async |connection| {
            Some((Channel::accept(&connection).await.ok()?, connection))
        })
    }

    fn new((send, stream): (SendStream, RecvStream)) -> Channel {
        Channel {
            outlet: Outlet { stream: send, sent: Counter::default() },
            inlet: Inlet { stream, buffer: BytesMut::new(), limit: usize::MAX, last_size: 0 },
        }
    }
}

impl Outlet {
    /// Waits while the peer is not reading. Once cancelled, the channel is of no more use.
    pub async fn send(&mut self, frame: &Frame) -> Result<()> {
        let mut bytes = BytesMut::new();
        frame.encode(&mut bytes)?;
        self.sent.inc_by(bytes.len() as u64);
        Ok(self.stream.write_chunk(bytes.freeze()).await?)
    }
}

impl Inlet {
    /// The next frame; it is safe to cancel. A [`FrameError`] means that the peer is at fault.
    pub async fn receive(&mut self) -> Result<Frame> {
        loop {
            let held = self.buffer.len();
            if let Some(frame) = Frame::decode(&mut self.buffer)? {
                self.last_size = held - self.buffer.len();
                if self.buffer.is_empty() {
                    // Thousands of idle channels must not each hold on to their largest frame.
                    self.buffer = BytesMut::new();
                }
                return Ok(frame);
            }
            ensure!(held <= self.limit, FrameError::Malformed);
            let chunk =
                self.stream.read_chunk(usize::MAX, true).await?.context("the peer ended the session")?;
            self.buffer.extend_from_slice(&chunk.bytes);
        }
    }

    pub async fn expect(&mut self, frame: &Frame) -> Result<()> {
        ensure!(self.receive().await? == *frame, FrameError::OutOfTurn);
        Ok(())
    }
}
