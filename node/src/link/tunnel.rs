//! QUIC's packets inside TLS over TCP, each after its length as a big-endian `u16`.
//!
//! So everything above is the same on both transports: frames, streams, flow control, timeouts and certificates.

use std::convert::Infallible;
use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, ensure};
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Connection, UdpPoller};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_rustls::TlsStream;

/// Packets that may wait in each direction. More than an agent's window, so that only a gateway's are ever dropped.
const QUEUE: usize = 256;
/// What quinn's buffers take.
const LARGEST_PACKET: usize = 1472;
/// For the last packets, which say why a connection was closed.
const LINGER: Duration = Duration::from_millis(200);

/// It carries packets until it is dropped.
pub struct Tunnel(JoinHandle<anyhow::Error>);

impl Tunnel {
    /// With the socket for an endpoint of its own.
    pub fn open(stream: TlsStream<TcpStream>) -> Result<(Tunnel, Arc<dyn AsyncUdpSocket>)> {
        let tcp = stream.get_ref().0;
        tcp.set_nodelay(true)?;
        let ((outgoing, to_send), (received, incoming)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let socket =
            Socket { near: tcp.local_addr()?, far: tcp.peer_addr()?, outgoing, incoming: incoming.into() };
        let carrying = actix::spawn(async {
            let (reader, writer) = tokio::io::split(stream);
            let Err(error) = tokio::select! {
                ended = receive(reader, received) => ended,
                ended = send(writer, to_send) => ended,
            };
            error
        });
        Ok((Tunnel(carrying), Arc::new(socket)))
    }

    /// Carries the handshake, and then the connection. Each of the two ends with the other.
    pub async fn carry(mut self, handshake: impl Future<Output = Result<Connection>>) -> Result<Connection> {
        let connection = tokio::select! {
            connection = handshake => connection?,
            ended = &mut self.0 => return Err(ended?),
        };
        let carried = connection.clone();
        actix::spawn(async move {
            tokio::select! {
                _ = &mut self.0 => {}
                _ = carried.closed() => {}
            }
            sleep(LINGER).await;
            if carried.close_reason().is_none() {
                super::close(&carried, "its TCP connection has ended");
            }
            drop(self);
        });
        Ok(connection)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn receive(mut reader: impl AsyncRead + Unpin, packets: mpsc::Sender<Vec<u8>>) -> Result<Infallible> {
    loop {
        let length = usize::from(reader.read_u16().await?);
        ensure!(length <= LARGEST_PACKET, "a packet is too large");
        let mut packet = vec![0; length];
        reader.read_exact(&mut packet).await?;
        packets.send(packet).await?;
    }
}

async fn send(
    mut writer: impl AsyncWrite + Unpin,
    mut packets: mpsc::Receiver<Vec<u8>>,
) -> Result<Infallible> {
    let mut waiting = Vec::new();
    loop {
        ensure!(packets.recv_many(&mut waiting, 12).await > 0, "its endpoint is gone");
        writer.write_all(&waiting.concat()).await?;
        writer.flush().await?;
        waiting.clear();
    }
}

#[derive(Debug)]
struct Socket {
    near: SocketAddr,
    far: SocketAddr,
    outgoing: mpsc::Sender<Vec<u8>>,
    incoming: Mutex<mpsc::Receiver<Vec<u8>>>,
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    /// A full queue drops the packet as a router would, which slows QUIC down.
    fn try_send(&self, Transmit { contents, .. }: &Transmit) -> io::Result<()> {
        _ = self.outgoing.try_send([&(contents.len() as u16).to_be_bytes(), *contents].concat());
        Ok(())
    }

    fn poll_recv(
        &self,
        task: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let packet = self.incoming.lock().unwrap_or_else(PoisonError::into_inner).poll_recv(task);
        let Poll::Ready(Some(packet)) = packet else { return Poll::Pending };
        buffers[0][..packet.len()].copy_from_slice(&packet);
        meta[0] = RecvMeta { addr: self.far, len: packet.len(), stride: packet.len(), ..RecvMeta::default() };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.near)
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
