//! TLS for ureq. Its own would turn on the logging in rustls, and so in an agent that is built alongside.

use std::io::{self, Read, Write};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::Error;
use ureq::config::Config;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, TcpConnector, Transport,
    TransportAdapter,
};

/// A client whose every connection is encrypted.
pub fn client(http: Config, tls: ClientConfig) -> ureq::Agent {
    ureq::Agent::with_parts(http, Tls(Arc::new(tls)), DefaultResolver::default())
}

#[derive(Debug)]
struct Tls(Arc<ClientConfig>);

impl Connector for Tls {
    type Out = Session;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Session>, Error> {
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
        let connection = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        let socket = TcpConnector::default().connect(details, None::<()>)?.ok_or(Error::ConnectionFailed)?;
        let socket = TransportAdapter::new(socket.boxed(), details.current_time.clone());
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Session { stream: StreamOwned::new(connection, socket), buffers }))
    }
}

/// The first write shakes hands.
struct Session {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TLS session")
    }
}

impl Transport for Session {
    fn is_tls(&self) -> bool {
        true
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        Ok(self.stream.write_all(&self.buffers.output()[..amount]).and_then(|()| self.stream.flush())?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }
}
