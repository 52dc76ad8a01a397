//! The part of InfluxDB's HTTP API that writers use.

mod api;
mod lines;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};
use tokio_rustls::TlsAcceptor;
use wattmesh_formats::points::Field;
use wattmesh_formats::points::line_protocol::Rules;
use wattmesh_node::identity::public_server_tls;
use wattmesh_protocol::{Period, SECOND};

use self::api::Api;
use self::lines::Writer;
use super::{Outlet, Source, Surroundings, Task};

/// Further clients wait for their turn. Each connection carries one request, so none is held idle.
const CONNECTIONS: usize = 16;
const REQUEST_WITHIN: Duration = Duration::from_secs(30);
const MAX_HEAD: usize = 16 << 10;
const SHORTEST_TOKEN: usize = 16;

crate::live::with_common_keys! {
    pub struct Settings {
        listen: Option<SocketAddr>,
        token: Option<String>,
        token_file: Option<PathBuf>,
        cert_file: Option<PathBuf>,
        key_file: Option<PathBuf>,
        #[serde(default)]
        meter_tags: Vec<String>,
        #[serde(default)]
        fields: Vec<Field>,
        /// How long a small request waits for others to share its write to the disk.
        answer_within: Option<Period>,
        max_series: Option<usize>,
    }
}

impl Settings {
    fn address(&self) -> SocketAddr {
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, 8086).into())
    }

    fn token(&self) -> Result<String> {
        let token = match (&self.token, &self.token_file) {
            (Some(token), None) => token.clone(),
            (None, Some(path)) => wattmesh_node::config::read(path)?.trim().into(),
            _ => bail!("it needs either a `token` or a `token_file`"),
        };
        ensure!(token.len() >= SHORTEST_TOKEN, "the token must have at least {SHORTEST_TOKEN} characters");
        Ok(token)
    }

    fn tls(&self) -> Result<Option<TlsAcceptor>> {
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => Ok(Some(Arc::new(public_server_tls(cert, key)?).into())),
            (None, None) if self.address().ip().is_loopback() => Ok(None),
            (None, None) => bail!(
                "to listen beyond loopback it needs a `cert_file` and a `key_file`, or the token would travel in the clear"
            ),
            _ => bail!("it needs both `cert_file` and `key_file`"),
        }
    }

    fn rules(&self) -> Rules {
        Rules { meter_tags: self.meter_tags.clone(), fields: self.fields.clone() }
    }
}

impl Source for Settings {
    fn place(&self) -> String {
        format!("{}://{}", if self.cert_file.is_some() { "https" } else { "http" }, self.address())
    }

    fn check(&self, _: &Surroundings<'_>) -> Result<()> {
        ensure!(
            self.answer_within.is_none_or(|within| within.0 <= 20 * SECOND),
            "`answer_within` is at most 20s"
        );
        self.rules().check().map_err(|cause| anyhow!(cause))?;
        self.token().and(self.tls()).map(drop)
    }

    fn start(&self, mut outlet: Outlet, _: &Surroundings<'_>) -> Result<Task> {
        let listener = std::net::TcpListener::bind(self.address()).context("cannot listen")?;
        listener.set_nonblocking(true)?;
        let (listener, tls) = (TcpListener::from_std(listener)?, self.tls()?);
        outlet.catalog.set_limit(self.max_series.unwrap_or(super::USUAL_MAX_SERIES));
        let writer = Writer {
            outlet,
            rules: self.rules(),
            meter: self.meter.clone(),
            common_labels: self.labels.as_ref().map_or(0, |labels| labels.0.len()),
            answer_within: self.answer_within.unwrap_or(Period(250)).into(),
        };
        let api = Rc::new(Api { token: self.token()?, writer: Mutex::new(writer) });
        Ok(Box::pin(async move {
            let turns = Arc::new(Semaphore::new(CONNECTIONS));
            while let Ok(turn) = turns.clone().acquire_owned().await {
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                };
                let (api, tls) = (api.clone(), tls.clone());
                actix::spawn(tokio::time::timeout(REQUEST_WITHIN, async move {
                    let _turn = turn;
                    let socket: Box<dyn Socket> = match tls {
                        Some(tls) => Box::new(tls.accept(socket).await.ok()?),
                        None => Box::new(socket),
                    };
                    let service = hyper::service::service_fn(|request| api.answer(request));
                    let mut http = http1::Builder::new();
                    http.keep_alive(false).max_buf_size(MAX_HEAD);
                    http.serve_connection(TokioIo::new(socket), service).await.ok()
                }));
            }
        }))
    }
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket for S {}
