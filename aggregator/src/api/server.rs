//! Takes connections, and keeps slow or idle ones from crowding out the rest.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use futures_util::{StreamExt, stream};
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use wattmesh_node::metrics::Counter;

const CONNECTIONS: usize = 256;
const MAX_HEAD: usize = 64 << 10;
/// For the handshake, and for each request's head, which also ends an idle connection.
const HEAD_WITHIN: Duration = Duration::from_secs(20);
/// The longest that a client may send nothing of a body, or take nothing of an answer.
const LONGEST_STALL: Duration = Duration::from_secs(60);

/// Whether a connection has shown a valid token.
#[derive(Clone, Default)]
pub struct Standing(Arc<AtomicBool>);

impl Standing {
    pub fn trust(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// When it is full, a new connection takes the place of the oldest that has shown no token, or else of the oldest.
pub async fn run(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, evicted: Counter) {
    let mut open: VecDeque<(Standing, JoinHandle<_>)> = VecDeque::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= CONNECTIONS {
            let stranger = open.iter().position(|(standing, _)| !standing.0.load(Ordering::Relaxed));
            open.remove(stranger.unwrap_or(0)).inspect(|(_, task)| task.abort());
            evicted.inc();
        }
        let standing = Standing::default();
        open.push_back((
            standing.clone(),
            actix::spawn(greet(socket, tls.clone(), router.clone(), standing)),
        ));
        // It gets to read its request before a flood can push it out.
        tokio::task::yield_now().await;
    }
}

async fn greet(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    standing: Standing,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_user_timeout(Some(LONGEST_STALL))?;
    match tls {
        Some(tls) => converse(timeout(HEAD_WITHIN, tls.accept(socket)).await??, router, standing).await,
        None => converse(socket, router, standing).await,
    }
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    standing: Standing,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(standing.clone());
        router.call(request.map(impatient))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_header_size(MAX_HEAD);
    http.serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
}

fn impatient(body: Incoming) -> Body {
    if body.is_end_stream() {
        return Body::empty();
    }
    let chunks = stream::try_unfold(Body::new(body).into_data_stream(), |mut chunks| async {
        let chunk = timeout(LONGEST_STALL, chunks.next()).await.map_err(axum::Error::new)?;
        Ok::<_, axum::Error>(chunk.transpose()?.map(|chunk| (chunk, chunks)))
    });
    Body::from_stream(chunks)
}
