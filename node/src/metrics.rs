//! Counters and gauges, served to Prometheus.

use std::any::Any;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::{Response, header};
use hyper_util::rt::TokioIo;
pub use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
pub use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Scrapes are served one at a time, so none may linger.
const SCRAPE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    by_name: Arc<Mutex<BTreeMap<String, Box<dyn Any + Send>>>>,
    drops: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (mut registry, drops) = (Registry::with_prefix("wattmesh"), Family::default());
        registry.register("dropped", "What was left out or given up, and why", drops.clone());
        Metrics { registry: Arc::new(Mutex::new(registry)), by_name: Arc::default(), drops }
    }
}

impl Metrics {
    /// The [`Counter`] or [`Gauge`] of this name. Never name one after a meter: there may be millions.
    pub fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let mut by_name = self.by_name.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = by_name.get(name).and_then(|known| known.downcast_ref::<M>()) {
            return known.clone();
        }
        let metric = M::default();
        by_name.insert(name.into(), Box::new(metric.clone()));
        self.registry().register(name, help, metric.clone());
        metric
    }

    pub fn dropped(&self, what: &'static str, reason: &'static str) -> Counter {
        self.drops.get_or_create(&[("what", what), ("reason", reason)]).clone()
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn response(&self) -> Response<String> {
        let mut response = Response::new(String::new());
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(CONTENT_TYPE));
        prometheus_client::encoding::text::encode(response.body_mut(), &self.registry())
            .expect("writing to a string cannot fail");
        response
    }

    /// Starts answering on the address, if there is one.
    pub async fn serve(&self, address: Option<SocketAddr>) -> Result<()> {
        let Some(address) = address else { return Ok(()) };
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?;
        let metrics = self.clone();
        actix::spawn(async move {
            loop {
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(SCRAPE_WITHIN).await;
                    continue;
                };
                let service =
                    hyper::service::service_fn(|_| async { Ok::<_, Infallible>(metrics.response()) });
                let scrape =
                    http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
                let _ = tokio::time::timeout(SCRAPE_WITHIN, scrape).await;
            }
        });
        Ok(())
    }
}
