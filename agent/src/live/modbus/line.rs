//! One bus's connection: a request at a time, and never a reply to another.
//!
//! tokio-modbus takes the next frame for the reply, so after one late reply every later one would be off by
//! one. A connection is therefore kept only while its requests and replies pair up.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_modbus::client::{Client, Context, rtu, tcp};
use tokio_modbus::slave::SlaveContext;
use tokio_modbus::{ExceptionCode, Response};

use super::profile::{Function, MAX_REGISTERS, Request};
use crate::live::telegrams::open_serial;

/// Longer than any pause within a frame, even through a USB adapter.
const QUIET: Duration = Duration::from_millis(40);
/// Between a reply and the next request on a serial line. Many meters need more than the standard gives.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parity {
    #[default]
    None,
    Even,
    Odd,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Serial { port: PathBuf, baud: u32, parity: Parity, stop_bits: u8 },
    Tcp(String),
    RtuOverTcp(String),
}

impl Route {
    /// RTU keeps 0 for broadcasts, and reserves those above 247.
    pub fn takes(&self, id: u8) -> bool {
        matches!(self, Route::Tcp(_)) || (1..=247).contains(&id)
    }

    /// How long a request for so many registers and its reply are on the wire, where that is known.
    pub(super) fn transit(&self, count: u16) -> Duration {
        let Route::Serial { baud, .. } = self else { return Duration::ZERO };
        Duration::from_secs(11 * (8 + 5 + 2 * u64::from(count))) / *baud
    }

    pub(super) fn usual_pause(&self) -> Duration {
        let Route::Serial { baud, .. } = self else { return Duration::ZERO };
        // Frames are told apart by three and a half characters of silence.
        PAUSE.max(Duration::from_secs(39) / *baud)
    }

    async fn open(&self) -> anyhow::Result<Context> {
        let connect = async |address: &str| {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        Ok(match self {
            Route::Tcp(address) => tcp::attach(connect(address).await?),
            Route::RtuOverTcp(address) => rtu::attach(drained(connect(address).await?).await?),
            Route::Serial { port, baud, parity, stop_bits } => {
                let parity = match parity {
                    Parity::None => tokio_serial::Parity::None,
                    Parity::Even => tokio_serial::Parity::Even,
                    Parity::Odd => tokio_serial::Parity::Odd,
                };
                let stop_bits =
                    [tokio_serial::StopBits::One, tokio_serial::StopBits::Two][usize::from(*stop_bits == 2)];
                let port =
                    tokio_serial::new(port.to_string_lossy(), *baud).parity(parity).stop_bits(stop_bits);
                rtu::attach(drained(open_serial(&port)?).await?)
            }
        })
    }
}

/// Throws away what is still arriving from before.
async fn drained<S: AsyncRead + Unpin>(mut stream: S) -> io::Result<S> {
    while let Ok(read) = timeout(QUIET, stream.read(&mut [0; 256])).await {
        if read? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(stream)
}

#[derive(Debug)]
pub enum Failure {
    /// The fault is the bus's.
    Unreachable(anyhow::Error),
    Silent(Request),
    /// Something came that was not the reply.
    Garbled(Request),
    Refused(Request, ExceptionCode),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Unreachable(error) => write!(f, "cannot open it: {error:#}"),
            Failure::Silent(request) => write!(f, "no answer to a read of {request}"),
            Failure::Garbled(request) => write!(f, "a broken answer to a read of {request}"),
            Failure::Refused(request, code) => {
                write!(
                    f,
                    "exception {} ({}) to a read of {request}",
                    u8::from(*code),
                    code.to_string().to_lowercase()
                )
            }
        }
    }
}

pub struct Line {
    route: Route,
    timeout: Duration,
    pause: Duration,
    connection: Option<Context>,
}

impl Line {
    /// Opens nothing yet.
    pub fn new(route: Route, timeout: Duration, pause: Option<Duration>) -> Line {
        Line { pause: pause.unwrap_or(route.usual_pause()), route, timeout, connection: None }
    }

    /// What it costs to ask for so many registers in vain, and to connect again.
    pub fn patience(&self, count: u16) -> Duration {
        let drain = if matches!(self.route, Route::Tcp(_)) { Duration::ZERO } else { QUIET };
        self.pause + self.timeout + self.route.transit(count) + drain
    }

    pub async fn ask(&mut self, slave: u8, request: Request) -> Result<Vec<u16>, Failure> {
        match self.ask_once(slave, request).await {
            // Another slave's late reply, or a gateway that closed an idle connection, is not this one's fault.
            Err(Failure::Garbled(_)) => self.ask_once(slave, request).await,
            answer => answer,
        }
    }

    async fn ask_once(&mut self, slave: u8, request: Request) -> Result<Vec<u16>, Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let opened = timeout(self.patience(MAX_REGISTERS), self.route.open()).await;
                let stalled = |_| anyhow!("it did not connect and fall quiet in time");
                opened.map_err(stalled).flatten().map_err(Failure::Unreachable)?
            }
        };
        if !self.pause.is_zero() {
            sleep(self.pause).await;
        }
        let call = match request.function {
            Function::Holding => tokio_modbus::Request::ReadHoldingRegisters(request.address, request.count),
            Function::Input => tokio_modbus::Request::ReadInputRegisters(request.address, request.count),
        };
        connection.set_slave(slave.into());
        let deadline = Instant::now() + self.timeout + self.route.transit(request.count);
        let answer =
            match timeout_at(deadline, connection.call(call)).await.or(Err(Failure::Silent(request)))? {
                Ok(Ok(Response::ReadHoldingRegisters(words) | Response::ReadInputRegisters(words)))
                    if words.len() == usize::from(request.count) =>
                {
                    Ok(words)
                }
                Ok(Err(ExceptionCode::GatewayPathUnavailable | ExceptionCode::GatewayTargetDevice)) => {
                    Err(Failure::Silent(request))
                }
                Ok(Err(code)) => Err(Failure::Refused(request, code)),
                Err(tokio_modbus::Error::Transport(error)) if error.kind() != io::ErrorKind::InvalidData => {
                    return Err(Failure::Garbled(request));
                }
                _ => {
                    // The real reply may be on its way, and RTU has no number to tell it from the next one's.
                    if !matches!(self.route, Route::Tcp(_)) {
                        sleep_until(deadline).await;
                    }
                    return Err(Failure::Garbled(request));
                }
            };
        self.connection = Some(connection);
        answer
    }
}
