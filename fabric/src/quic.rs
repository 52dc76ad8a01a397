//! A link as a QUIC connection with one stream. The listener opens the stream, since it speaks first.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Result;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{
    ClientConfig, ConnectionError, Endpoint, RecvStream, SendStream, StoppedError, TransportConfig, VarInt,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use wattmesh_node::identity::{Identity, Role};
use wattmesh_node::link;

use crate::door::Caller;
use crate::greeting::Opening;
use crate::{ALPN, Transport};

/// Fills 25 Gbit/s at a round trip of 2.5 ms.
const WINDOW: u32 = 8 << 20;
const PULSE: Duration = Duration::from_secs(2);
const SILENT_FOR_MS: u32 = 10_000;
/// A lost first packet is sent again after three times this.
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Quic {
    endpoint: Endpoint,
    address: SocketAddr,
}

impl Quic {
    pub fn bind(listen: SocketAddr, identity: &Identity, segmentation_offload: bool) -> Result<Quic> {
        let server = link::server(identity.server_tls(ALPN)?, transport(false, segmentation_offload))?;
        let mut endpoint = link::endpoint(listen, identity, server)?;
        let mut client = ClientConfig::new(Arc::new(QuicClientConfig::try_from(identity.client_tls(ALPN)?)?));
        client.transport_config(transport(true, segmentation_offload));
        endpoint.set_default_client_config(client);
        Ok(Quic { address: endpoint.local_addr()?, endpoint })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn accept(&self) -> Option<Caller> {
        let incoming = self.endpoint.accept().await?;
        let from = incoming.remote_address();
        let handshake = async {
            let connection = incoming.await?;
            let peer = link::credential(Role::Aggregator, &connection)?;
            Ok(opening(connection.open_bi().await?, peer.name))
        };
        Some(Caller { from, handshake: Box::pin(handshake) })
    }

    pub async fn connect(&self, target: SocketAddr) -> Result<Opening> {
        let connection = self.endpoint.connect(target, &Role::Aggregator.domain())?.await?;
        let peer = link::credential(Role::Aggregator, &connection)?;
        Ok(opening(connection.accept_bi().await?, peer.name))
    }

    pub async fn close(&self) {
        link::close_endpoint(&self.endpoint).await;
    }
}

fn transport(is_caller: bool, segmentation_offload: bool) -> Arc<TransportConfig> {
    let mut transport = TransportConfig::default();
    transport
        .initial_rtt(FIRST_ROUND_TRIP)
        .keep_alive_interval(is_caller.then_some(PULSE))
        .max_idle_timeout(Some(VarInt::from_u32(SILENT_FOR_MS).into()))
        .max_concurrent_bidi_streams(VarInt::from_u32(is_caller.into()))
        .max_concurrent_uni_streams(VarInt::from_u32(0))
        .datagram_receive_buffer_size(None)
        .stream_receive_window(VarInt::from_u32(WINDOW))
        .receive_window(VarInt::from_u32(WINDOW))
        .send_window(WINDOW.into())
        .enable_segmentation_offload(segmentation_offload);
    Arc::new(transport)
}

fn opening((send, receive): (SendStream, RecvStream), peer: Arc<str>) -> Opening {
    let stream = Box::new(Halves { delivered: None, send, receive });
    Opening { peer, transport: Transport::Quic, stream }
}

type Delivery = Pin<Box<dyn Future<Output = Result<Option<VarInt>, StoppedError>> + Send + Sync>>;

/// The last handles of their connection, which therefore closes with them.
struct Halves {
    delivered: Option<Delivery>,
    send: SendStream,
    receive: RecvStream,
}

impl AsyncRead for Halves {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.receive).poll_read(cx, to)
    }
}

impl AsyncWrite for Halves {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        AsyncWrite::poll_write(Pin::new(&mut self.send), cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Waits until the peer has it all, since closing the connection discards the rest.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Halves { delivered, send, .. } = &mut *self;
        let delivery = delivered.get_or_insert_with(|| {
            let _ = send.finish();
            Box::pin(send.stopped())
        });
        let outcome = ready!(delivery.as_mut().poll(cx));
        *delivered = None;
        Poll::Ready(match outcome {
            Ok(_) | Err(StoppedError::ConnectionLost(ConnectionError::ApplicationClosed(_))) => Ok(()),
            Err(error) => Err(error.into()),
        })
    }
}
