//! Mutually authenticated QUIC between tiers, inside TLS over TCP where UDP does not pass.

mod address;
mod channel;
mod dialer;
mod endpoint;
mod listener;
mod metered;
mod rota;
mod seats;
mod tunnel;

use std::sync::Arc;
use std::time::Duration;

pub use address::{Address, source_for, try_each};
pub use channel::{Channel, Inlet, Outlet};
pub use dialer::{Choice, Dialer};
pub use endpoint::{close_endpoint, credential, endpoint, server};
pub use listener::{Listener, Peer};
pub use metered::bytes_used;
pub use quinn::Connection;
use quinn::{ConnectionError, TransportConfig, VarInt};
pub use rota::Rota;
pub use seats::{Seat, Seats};

const ALPN: &[u8] = b"wattmesh/1";
const REFUSED: VarInt = VarInt::from_u32(1);
/// From the first packet, for the slowest link that is worth having.
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(20);
/// The most agents behind one gateway: each is a stream on its link to the aggregator.
pub const AGENTS_PER_GATEWAY: u32 = 20_000;

/// An idle gateway sends its aggregator a packet this often.
pub const GATEWAY_PULSE: Duration = Duration::from_secs(2);

/// Which of the mesh's two links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// Often cellular and paid by the byte, with thousands at the far end: slow pulse, small buffers.
    AgentToGateway,
    GatewayToAggregator,
}

impl Hop {
    fn transport(self, is_client: bool, segmentation_offload: bool) -> Arc<TransportConfig> {
        let (pulse, idle_ms, streams, stream_window, window) = match self {
            Hop::AgentToGateway => (Duration::from_secs(25), 75_000, 4, 192 << 10, 256 << 10),
            Hop::GatewayToAggregator => (GATEWAY_PULSE, 10_000, AGENTS_PER_GATEWAY + 1, 1 << 20, 16 << 20),
        };
        let mut transport = TransportConfig::default();
        transport
            .keep_alive_interval(is_client.then_some(pulse))
            .max_idle_timeout(Some(VarInt::from_u32(idle_ms).into()))
            .max_concurrent_bidi_streams(VarInt::from_u32(if is_client { 0 } else { streams }))
            .max_concurrent_uni_streams(VarInt::from_u32(0))
            .datagram_receive_buffer_size(None)
            .stream_receive_window(VarInt::from_u32(stream_window))
            .receive_window(VarInt::from_u32(window))
            .send_window(window.into())
            .enable_segmentation_offload(segmentation_offload);
        Arc::new(transport)
    }
}

/// Closes the connection, and tells the peer why.
pub fn close(connection: &Connection, reason: &str) {
    connection.close(VarInt::from_u32(0), reason.as_bytes());
}

/// Closes it so that the peer waits long before it tries again.
pub fn refuse(connection: &Connection, reason: &str) {
    connection.close(REFUSED, reason.as_bytes());
}

/// Whether the error is a refusal, or a certificate that either end did not accept.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    let is_of_tls = |code: u64| (0x100..0x200).contains(&code);
    match error.downcast_ref() {
        Some(ConnectionError::ApplicationClosed(close)) => close.error_code == REFUSED,
        Some(ConnectionError::ConnectionClosed(close)) => is_of_tls(close.error_code.into()),
        Some(ConnectionError::TransportError(error)) => is_of_tls(error.code.into()),
        _ => {
            let inner = error.downcast_ref().and_then(std::io::Error::get_ref);
            inner.is_some_and(|inner| inner.is::<rustls::Error>())
        }
    }
}

/// The default of `segmentation_offload`, which some network drivers get wrong.
pub fn offload_by_default() -> bool {
    true
}
