//! Where a meter's bytes come from.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_serial::SerialStream;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Port {
    Serial(PathBuf),
    /// `host:port`.
    Tcp(String),
}

/// An open port. Nothing is ever written to it.
pub struct Line {
    input: Box<dyn AsyncRead + Unpin>,
    port: Port,
    buffer: [u8; 1024],
}

impl Port {
    /// Always as 8N1: 7E1 looks the same on the wire, and the parser checks its parity.
    pub async fn open(&self, baud: u32) -> Result<Line> {
        let opening = async {
            anyhow::Ok::<Box<dyn AsyncRead + Unpin>>(match self {
                Port::Serial(path) => {
                    Box::new(open_serial(&tokio_serial::new(path.to_string_lossy(), baud))?)
                }
                Port::Tcp(address) => Box::new(
                    timeout(CONNECT_WITHIN, TcpStream::connect(address)).await.context("no answer")??,
                ),
            })
        };
        let input = opening.await.with_context(|| format!("cannot open {self}"))?;
        Ok(Line { input, port: self.clone(), buffer: [0; _] })
    }
}

/// With an error that says what to do.
pub fn open_serial(settings: &tokio_serial::SerialPortBuilder) -> Result<SerialStream> {
    use std::io::ErrorKind::{NotFound, PermissionDenied};

    use tokio_serial::ErrorKind::{Io, NoDevice};
    SerialStream::open(settings).map_err(|error| match error.kind {
        Io(NotFound) => anyhow!("there is no such port; is the cable plugged in?"),
        Io(PermissionDenied) => anyhow!("permission denied; is this user in the group `dialout`?"),
        NoDevice => anyhow!("{error}; does another program have it open?"),
        _ => error.into(),
    })
}

impl Line {
    /// Some bytes, and never none.
    pub async fn read(&mut self) -> Result<&[u8]> {
        match self.input.read(&mut self.buffer).await.with_context(|| format!("lost {}", self.port))? {
            0 => bail!("lost {}: it was closed or unplugged", self.port),
            length => Ok(&self.buffer[..length]),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Port::Serial(path) => path.display().fmt(f),
            Port::Tcp(address) => f.write_str(address),
        }
    }
}
