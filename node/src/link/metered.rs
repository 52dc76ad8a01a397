//! Counts what a link costs: each packet, with the headers of IPv4 and UDP.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Connection, UdpPoller};

use crate::metrics::Counter;

const HEADERS: u64 = 28;

/// Both ways, so far.
pub fn bytes_used(connection: &Connection) -> u64 {
    let stats = connection.stats();
    [stats.udp_rx, stats.udp_tx].iter().map(|way| way.bytes + HEADERS * way.datagrams).sum()
}

/// A socket that also counts the attempts that never became a connection.
#[derive(Debug)]
pub struct Metered(pub Arc<dyn AsyncUdpSocket>, pub Counter);

impl Metered {
    fn count(&self, bytes: usize, segment: usize) {
        self.1.inc_by(bytes as u64 + HEADERS * bytes.div_ceil(segment.max(1)) as u64);
    }
}

impl AsyncUdpSocket for Metered {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.0.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let bytes = transmit.contents.len();
        self.0.try_send(transmit).map(|()| self.count(bytes, transmit.segment_size.unwrap_or(bytes)))
    }

    fn poll_recv(
        &self,
        task: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.0.poll_recv(task, buffers, meta))?;
        meta[..count].iter().for_each(|received| self.count(received.len, received.stride));
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.0.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.0.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.0.may_fragment()
    }
}
